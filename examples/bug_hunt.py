"""Three ops, each with one fault. Read the reports and mend them; `--solutions` shows how."""

import sys

import numpy as np

import minicnn as mc

MENDED = "--solutions" in sys.argv


@mc.op
def average(xp, a, b):
    def backward(g):
        return g / 2, g

    def solution(g):  # both inputs were halved
        return g / 2, g / 2

    return (a + b) / 2, solution if MENDED else backward


@mc.op
def delay(xp, x):
    """y[t] = x[t − 1]"""
    zero = xp.zeros_like(x[:1])

    def backward(g):
        return (xp.concatenate([zero, g[:-1]]),)

    def solution(g):  # values go forward in time, so gradients go back
        return (xp.concatenate([g[1:], zero]),)

    return xp.concatenate([zero, x[:-1]]), solution if MENDED else backward


@mc.op
def pick(xp, x, ids):
    def backward(g):
        dx = xp.zeros_like(x)
        dx[ids] = g
        return dx, None

    def solution(g):  # an element that was picked twice gets both gradients
        xp.add.at(dx := xp.zeros_like(x), ids, g)
        return dx, None

    return x[ids], solution if MENDED else backward


x = np.random.default_rng(0).normal(size=6)
for f in (
    lambda x: average(x.tanh(), x.exp()),
    lambda x: delay(x * x).tanh(),
    lambda x: pick(x.tanh(), [0, 4, 4]).exp(),
):
    print(mc.gradcheck(f, x), end="\n\n")
