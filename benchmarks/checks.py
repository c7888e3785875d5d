"""gradcheck beside PyTorch's and JAX's checkers, each at its default settings."""

import collections
import time

import jax
import numpy as np
import torch
from jax.test_util import check_grads

import minicnn as mc
from tests.checks.planted import awkward, bugs

from .harness import row


def value(f, arrays):
    return f(*map(mc.tensor, arrays)).numpy().copy()


def gradients(f, arrays, g):
    tensors = [mc.tensor(x, requires_grad=True) for x in arrays]
    return [np.array(dx) for dx in mc.grad(f(*tensors), tensors, g)]


def by_torch(f, inputs):
    class Wrapped(torch.autograd.Function):
        @staticmethod
        def forward(context, *tensors):
            context.arrays = [x.detach().numpy().copy() for x in tensors]
            return torch.from_numpy(value(f, context.arrays))

        @staticmethod
        def backward(context, g):
            return tuple(map(torch.from_numpy, gradients(f, context.arrays, g.numpy())))

    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    return (
        "pass"
        if torch.autograd.gradcheck(Wrapped.apply, tensors, raise_exception=False)
        else "fail"
    )


def by_jax(f, inputs):
    wrapped = jax.custom_vjp(lambda *arrays: value(f, arrays))
    wrapped.defvjp(lambda *a: (value(f, a), a), lambda a, g: tuple(gradients(f, a, np.asarray(g))))
    try:
        check_grads(wrapped, inputs, order=1, modes=["rev"])
    except AssertionError:
        return "fail"
    return "pass"


CHECKERS = {"minicnn": lambda f, x: mc.gradcheck(f, *x).verdict, "PyTorch": by_torch, "JAX": by_jax}


def run(options):
    jax.config.update("jax_enable_x64", True)
    print(f"{'planted bug':34}", *(f"{name:8}" for name in CHECKERS))
    for name, case in bugs().items():
        verdicts = (check(*case) for check in CHECKERS.values())
        print(f"{name:34}", *("caught  " if v == "fail" else "MISSED  " for v in verdicts))
    count = 100 if options.quick else 1000
    for name, check in CHECKERS.items():
        verdicts = collections.Counter(check(*awkward(seed)) for seed in range(count))
        print(f"{name} on {count} correct cases: {dict(verdicts)}")

    layers = {"encoder_layers": ((96, 3),) * 4, "decoder_layers": ((96, 3),) * 3}
    model = mc.models.ConvS2S(1000, 1000, embed_dim=96, trees=(2, 5), **layers)
    start = time.perf_counter()
    mc.checks.assert_gradients(model, *np.random.default_rng(0).integers(4, 1000, (2, 4, 12)))
    size = sum(p.size for p in model.parameters())
    row(f"a ConvS2S with trees, {size:,} parameters", time.perf_counter() - start, unit="s")
