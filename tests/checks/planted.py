"""Ops with planted bugs, and correct ones in awkward places. The benchmark uses them too."""

import math

import numpy as np
from scipy.special import expit

import minicnn as mc
from minicnn import ops
from minicnn.autograd import raw


def plant(op, damage, position=0):
    """`op`, with the gradient of one input passed through `damage`."""

    @mc.op
    def planted(xp, *arrays, **options):
        y, backward, *extras = raw(op)(xp, *arrays, **options)

        def damaged(g):
            gradients = list(backward(g))[: len(arrays)]
            gradients[position] = damage(gradients[position])
            return gradients

        return y, damaged, *extras

    return planted


def one_element(error):
    def damage(dx):
        dx = dx.copy()
        dx.flat[dx.size // 3] *= 1 + error
        return dx

    return damage


@mc.op
def stable_softplus(xp, x):
    """Correct, but `abs` spoils the complex step silently and `expit` refuses it."""
    return xp.maximum(x, 0) + xp.log1p(xp.exp(-abs(x))), lambda g: (g * expit(x),)


@mc.op
def standardise(xp, x):
    spread = xp.sqrt(x.var(-1, keepdims=True) + 1e-5)  # `var` of complex numbers is real
    y = (x - x.mean(-1, keepdims=True)) / spread
    return y, lambda g: (
        (g - g.mean(-1, keepdims=True) - y * (g * y).mean(-1, keepdims=True)) / spread,
    )


@mc.op
def logistic(xp, x):
    y = expit(x)
    return y, lambda g: (g * y * (1 - y),)


@mc.op
def buffered_cube(xp, x):
    y = xp.zeros(x.shape)  # a real buffer drops the imaginary part
    y[...] = x**3
    return y, lambda g: (3 * g * x * x,)


@mc.op
def magnitude(xp, x):
    return abs(x), lambda g: (g * xp.sign(x),)


@mc.op
def faint(xp, x, *, size=1e-12):
    return size * xp.sin(x), lambda g: (size * xp.cos(x) * g,)


@mc.op
def forgetful_lookup(xp, table):
    def backward(g):
        dtable = xp.zeros_like(table)
        dtable[[0, 2, 2]] += g  # a repeated index counts once
        return (dtable,)

    return table[[0, 2, 2]], backward


UNSAFE = [stable_softplus, standardise, logistic, buffered_cube, magnitude]


def bugs(seed=0):
    """{description: (a wrong op, its inputs)}"""
    rng = np.random.default_rng(seed)
    x, square, w, b = (rng.normal(size=size) for size in [(2, 6, 4), (4, 4), (3, 4, 4), 4])
    return {
        "flipped sign": (plant(ops.tanh, np.negative), [x]),
        "transpose": (plant(ops.matmul, np.transpose, 1), [x, square]),
        "shift in time": (plant(ops.causal_conv, lambda dx: np.roll(dx, 1, 1)), [x, w, b]),
        "lost repeats of an index": (forgetful_lookup, [square]),
        "missing √0.5": (plant(ops.residual, lambda dx: dx * math.sqrt(2)), [x, x]),
        "all zeros": (plant(ops.glu, np.zeros_like), [x]),
        "one element off by 1e-9": (plant(ops.glu_conv, one_element(1e-9), 1), [x, w, b]),
        "all off by 1e-12": (plant(ops.exp, lambda dx: dx * (1 + 1e-12)), [x]),
        "doubled gradient of size 1e-12": (plant(faint, lambda dx: 2 * dx), [x]),
        "off by 1e-6, not complex-safe": (plant(standardise, one_element(1e-6)), [x]),
    }


def awkward(seed):
    """A correct op and its inputs, with saturation, large values or a near-tie."""
    rng = np.random.default_rng(seed)
    scale, gap = 10.0 ** rng.integers(-2, 4), 10.0 ** rng.integers(-9, -4)
    B, T, C = rng.integers(1, 5, size=3)

    def draw(*shape):
        return rng.normal(size=shape)

    x, near = draw(B, T, 2 * C) * scale, draw(B, T, 2 * C)
    near.flat[0] = gap * rng.choice([-1, 1])
    tied = np.stack([near, near + gap * rng.choice([-1, 1])])
    token, w_in = draw(1, 4), draw(15, 4)
    on_the_edge = [token, w_in, draw(15, 4), gap - w_in @ token[0]]
    mask, targets = np.arange(T) <= rng.integers(T, size=(B, 1)), rng.integers(2 * C, size=(B, T))
    cases = [
        *((op, [x]) for op in (ops.softmax, ops.log_softmax, ops.tanh, ops.sigmoid, ops.gelu)),
        *((op, [x]) for op in (ops.glu, stable_softplus, standardise, logistic, buffered_cube)),
        (ops.glu_conv, [x, draw(3, 2 * C, 4), draw(4)]),
        (lambda *a: ops.conv_attention(*a, mask)[0], list(draw(4, B, T, C) * scale)),
        (lambda x: ops.cross_entropy(x, targets), [x]),
        (ops.weight_norm, [x, draw(1, 1, 2 * C)]),
        (ops.relu, [near]),
        (magnitude, [near]),
        (lambda x: x.max(0), [tied]),
        (ops.fast_feedforward, on_the_edge),
        (lambda x, w: ops.softmax(ops.glu(x @ w).tanh() * scale), [x, draw(2 * C, 6)]),
    ]
    return cases[seed % len(cases)]
