"""gradcheck beside PyTorch's and JAX's checkers, each at its default settings."""

import collections
import functools
import time

import jax
import numpy as np
import torch
from jax.test_util import check_grads

import minicnn as mc
from tests.checks.libraries import cases, in_jax, in_pytorch
from tests.checks.planted import awkward, bugs

from .harness import row


def value(f, arrays):
    return f(*(mc.tensor(np.asarray(x)) for x in arrays)).numpy().copy()


def gradients(f, arrays, g):
    tensors = [mc.tensor(np.asarray(x), requires_grad=True) for x in arrays]
    return [np.array(dx) for dx in mc.grad(f(*tensors), tensors, g)]


def torch_verdict(f, inputs):
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    return "pass" if torch.autograd.gradcheck(f, tensors, raise_exception=False) else "fail"


def jax_verdict(f, inputs):
    try:
        check_grads(f, inputs, order=1, modes=["rev"])  # a custom_vjp has no forward mode
    except AssertionError:
        return "fail"
    return "pass"


def by_torch(f, inputs):
    def forward(_, *tensors):
        return torch.from_numpy(value(f, [x.detach().numpy() for x in tensors]))

    def backward(_, g, *tensors):
        arrays = [x.detach().numpy() for x in tensors]
        return tuple(map(torch.from_numpy, gradients(f, arrays, g.numpy())))

    return torch_verdict(in_pytorch(forward, backward), inputs)


def by_jax(f, inputs):
    wrapped = jax.custom_vjp(lambda *arrays: value(f, arrays))
    wrapped.defvjp(lambda *a: (value(f, a), a), lambda a, g: tuple(gradients(f, a, np.asarray(g))))
    return jax_verdict(wrapped, inputs)


CHECKERS = {"minicnn": lambda f, x: mc.gradcheck(f, *x).verdict, "PyTorch": by_torch, "JAX": by_jax}


def on_pair(forward, backward, x):
    forward, backward = (functools.partial(f, np) for f in (forward, backward))
    return mc.gradcheck(forward, x, backward=backward).verdict


NATIVE = {  # each takes the two passes and x, and builds the function in one library
    "NumPy: minicnn": on_pair,
    "PyTorch: minicnn": lambda f, b, x: mc.gradcheck(in_pytorch(f, b), torch.tensor(x)).verdict,
    "PyTorch: its own": lambda f, b, x: torch_verdict(in_pytorch(f, b), [x]),
    "JAX: minicnn": lambda f, b, x: mc.gradcheck(in_jax(f, b), jax.numpy.asarray(x)).verdict,
    "JAX: its own": lambda f, b, x: jax_verdict(in_jax(f, b), [jax.numpy.asarray(x)]),
}


def in_each_library(seeds):
    print(f"\n{f'caught / false alarms, of {seeds} inputs':34}", *(f"{name:17}" for name in NATIVE))
    for bug in cases():
        drawn, cells = [cases(seed)[bug] for seed in range(seeds)], []
        for check in NATIVE.values():
            caught = sum(check(f, wrong, x) == "fail" for f, _, wrong, x in drawn)
            alarms = sum(check(f, right, x) == "fail" for f, right, _, x in drawn)
            cells.append(f"{f'{caught} / {alarms}':17}")
        print(f"{bug:34}", *cells)


def timed(check, *arguments):
    start = time.perf_counter()
    if (verdict := check(*arguments)) != "pass":
        raise SystemExit(f"a right gradient got the verdict {verdict}")
    return time.perf_counter() - start


def on_a_large_network(quick):
    """Two layers and a scalar loss, which is the cheapest case for PyTorch's whole Jacobian."""
    rng, width = np.random.default_rng(0), 50 if quick else 500
    x, *weights = (rng.normal(size=s) / s[0] ** 0.5 for s in [(2, 100), (100, width), (width, 100)])
    for xp, convert, theirs in (
        (torch, torch.tensor, torch_verdict),
        (jax.numpy, jax.numpy.asarray, jax_verdict),
    ):

        def loss(a, b, xp=xp, x=convert(x)):  # noqa: B008
            return (xp.tanh(x @ a) @ b).sum()

        def ours(f, arrays, convert=convert):
            return mc.gradcheck(f, *map(convert, arrays)).verdict

        timed(ours, loss, weights)  # JAX compiles each op on its first use
        peer = "its own", timed(theirs, loss, weights), 10 if xp is torch else None
        label = f"{xp.__name__}, {200 * width:,} parameters"
        row(label, timed(ours, loss, weights), peer, unit="s")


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

    in_each_library(2 if options.quick else 10)
    on_a_large_network(options.quick)
    layers = {"encoder_layers": ((96, 3),) * 4, "decoder_layers": ((96, 3),) * 3}
    model = mc.models.ConvS2S(1000, 1000, embed_dim=96, trees=(2, 5), **layers)
    start = time.perf_counter()
    mc.checks.assert_gradients(model, *np.random.default_rng(0).integers(4, 1000, (2, 4, 12)))
    size = sum(p.size for p in model.parameters())
    row(f"a ConvS2S with trees, {size:,} parameters", time.perf_counter() - start, unit="s")
