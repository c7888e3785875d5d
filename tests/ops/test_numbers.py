"""Inputs on which float32, or NumPy's rules for integers, would give a wrong number."""

import contextlib

import numpy as np
import pytest
from scipy import special

import minicnn as mc
from minicnn import ops
from minicnn.selfcheck import Draw, op_cases

from ..support import assert_close, assert_same, host, leaves


@pytest.mark.parametrize("shape", [(2, 7), (300, 1000)])
@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize(("offset", "step"), [(1e8, 8), (-1e8, 8), (4096, 0.5), (3e38, 0)])
def test_a_constant_added_to_the_logits_changes_nothing(kernels, shape, smoothing, offset, step):
    logits, results = np.random.default_rng(0).integers(3, size=shape) * step, []
    for x in leaves(*np.float32([logits, logits + offset])):
        loss = ops.cross_entropy(x, np.arange(shape[0]), smoothing)
        results.append([loss, *mc.grad(loss.sum(), [x]), x.softmax(), x.log_softmax()])
    for a, b in zip(*results):
        assert_same(a, b)
    if not step:
        assert_close(results[1][0], np.full(shape[0], np.log(shape[1])), atol=1e-6)


@pytest.mark.parametrize("name", op_cases(Draw(0)))
@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_integers_give_what_the_same_floats_give(name, dtype):
    f, *inputs = op_cases(Draw(2))[name]
    first = next(i for i, x in enumerate(inputs) if np.asarray(x).dtype.kind == "f")
    inputs = [mc.tensor(x, dtype="f") if np.asarray(x).dtype.kind == "f" else x for x in inputs]
    whole, results = np.ceil(abs(inputs[first].numpy()) * 2), []
    for inputs[first] in mc.tensor(whole, dtype=dtype), mc.tensor(whole):
        with mc.seeded(0):
            y = f(*inputs)
        results.append(y if isinstance(y, mc.Tensor) else y[0])
    np.testing.assert_allclose(*map(host, results), rtol=1e-5, atol=1e-5)


def test_integers_follow_the_floats_beside_them_or_become_float64():
    ids, w = np.ones((2, 3), np.int64), mc.tensor(np.ones((3, 3), np.float32))
    assert ops.linear(ids, w).dtype == ops.concatenate([ids, w]).dtype == np.float32
    assert (mc.tensor(ids) * ids + 1).sum().dtype == np.int64
    assert_close(ops.sigmoid(np.uint8([0, 3, 200])), special.expit([0, 3, 200]), atol=1e-15)
    assert_same(ops.mean(np.uint8([200, 250])), 225)
    assert_same(mc.tensor(np.uint8([200, 0])).min(), 0)
    assert_same(ops.residual([True], [True]), [2 * 0.5**0.5])


def test_the_sigmoid_is_exact_far_into_its_tail(kernels):
    x = np.linspace(-80, -1, 300_000, dtype=np.float32)
    np.testing.assert_allclose(ops.sigmoid(x).numpy(), special.expit(x.astype(float)), rtol=4e-7)


LONG_SUMS = {  # of n rows of 0.1, given the rows and a parameter of two numbers
    "sum": lambda x, b: x.sum(0),
    "mean": lambda x, b: x.mean(0) * len(x),
    "transposed": lambda x, b: x.T.sum(1),
    "cumsum": lambda x, b: x.cumsum(0)[-1],
    "softmax": lambda x, b: 0.1 / (x * np.arange(len(x)).clip(0, 1)[:, None]).softmax(0)[-1],
    "broadcast": lambda x, b: mc.grad(x + b, [b], x)[0],
    "bias": lambda x, b: mc.grad(ops.linear(x, np.eye(2), b), [b], x)[0],
    "convolution": lambda x, b: mc.grad(ops.causal_conv(x[None], np.eye(2)[None], b)[0], [b], x)[0],
    "layer norm": lambda x, b: mc.grad(ops.layer_norm(x, np.ones(2), b), [b], x)[0],
    "index": lambda x, b: mc.grad(b[None][np.zeros(len(x), int)], [b], x)[0],
    "embedding": lambda x, b: mc.grad(ops.embedding(b[None], np.zeros(len(x), int)), [b], x)[0],
    "weight norm": lambda x, b: 0.1 / ops.weight_norm(x, b[None])[0] ** 2,
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", LONG_SUMS)
@pytest.mark.parametrize(
    "mode", [contextlib.nullcontext, mc.accel.without_numba, mc.accel.disabled]
)
def test_long_float32_sums_are_accurate(name, mode):
    x, b = leaves(np.full((500_000, 2), 0.1, np.float32), np.ones(2, np.float32))
    with mode():
        total = host(LONG_SUMS[name](x, b))
    assert total.dtype == np.float32  # term by term, they would be 0.4% off
    np.testing.assert_allclose(total, [50_000] * 2, rtol=2e-4 if name == "embedding" else 3e-5)
