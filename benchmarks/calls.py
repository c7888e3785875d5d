"""What the host asks of a GPU. It needs the simulated driver, which counts but cannot time it."""

import contextlib
import time

import numpy as np
import simulated_gpu

import minicnn as mc

from . import training
from .harness import agree

CALLS = "kernels", "products", "copies", "uploads", "graphs"


def cost(function):
    """Calls, waits, and milliseconds of Python and CuPy on the host, once warm."""
    function(), function()
    before, start = simulated_gpu.counts(), time.perf_counter()
    function()
    elapsed, after = time.perf_counter() - start, simulated_gpu.counts()
    used = {key: after[key] - before[key] for key in after}
    host = 1e3 * (elapsed - used["simulator_seconds"])
    return np.array([sum(used[key] for key in CALLS), used["waits"], host])


def show(label, found):
    print("{:36}{:6.0f} calls{:4.0f} waits{:7.1f} ms on the host".format(label, *found))


def step(device):
    shape, (batch, *_) = training.random_workload(100, 32, 3, 4, 6)
    with mc.seeded(0):
        update = training.minicnn_step(model := mc.models.ConvS2S(**shape, dropout=0.2), device)
    return model, batch, update, [update(batch, False) for _ in range(3)]


def run(options):
    model, batch, update, answers = step("gpu")
    agree("step", answers, step("cpu")[-1])
    modes = {
        "a training step, 4 + 3 layers": contextlib.nullcontext,
        "  not replayed": lambda: mc.autograd.watch(lambda call: None),
        "  with no twins": mc.accel.disabled,
    }
    for label, mode in modes.items():
        with mode():
            show(label, cost(lambda: update(batch, True)))
    short, long = (
        cost(lambda n=n: mc.seq2seq.beam_search(model.eval(), batch.src, 5, n, n)) for n in (2, 12)
    )
    show("beam search, for each token", (long - short) / 10)
    layer = mc.nn.FastFeedForward(64, 12).to("gpu")
    x = mc.tensor(np.ones((8, 64), np.float32), device="gpu")
    show("a tree layer's forward pass", cost(lambda: layer(x)))
