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


PRODUCTS = "einsum", "einsum's broadcast", "matrix and vector", "one output"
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
    "einsum": lambda x, b: ops.einsum("ij->j", x),
    "einsum's broadcast": lambda x, b: mc.grad(ops.einsum("ij,j->ij", x, b).sum(), [b])[0],
    "matrix and vector": lambda x, b: mc.grad((x @ b).sum(), [b])[0],
    "one output": lambda x, b: mc.grad(ops.linear(x, b[None]).sum(), [b])[0],
    "weight norm": lambda x, b: 0.1 / ops.weight_norm(x, b[None])[0] ** 2,
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", LONG_SUMS)
@pytest.mark.parametrize(
    "mode", [contextlib.nullcontext, mc.accel.without_numba, mc.accel.disabled]
)
def test_long_float32_sums_are_accurate(name, mode):
    if mode is mc.accel.disabled and name in PRODUCTS:
        pytest.skip("plain products are the BLAS's")
    x, b = leaves(np.full((500_000, 2), 0.1, np.float32), np.ones(2, np.float32))
    with mode():
        total = host(LONG_SUMS[name](x, b))
    assert total.dtype == np.float32  # term by term, they would be 0.4% off
    np.testing.assert_allclose(total, [50_000] * 2, rtol=2e-4 if name == "embedding" else 3e-5)


def test_narrow_integers_do_not_wrap():
    u = mc.tensor(np.uint8([200, 100]))
    results = u @ u, u[1] - u[0], ops.einsum("i->", u), ops.pad(u, 1, -1)[0], (u + u)[0]
    assert [x.item() for x in results] == [50_000, -100, 300, -1, 400]
    assert ops.mean(np.full(10, 17 * 10**17)).item() == pytest.approx(1.7e18)


@pytest.mark.parametrize("dtype", [">f4", "<f2"])
def test_other_byte_orders_and_float16_become_float32(dtype):
    x = np.zeros((2, 70_000), dtype)
    for y in ops.softmax(x), mc.tensor(x).softmax():
        assert y.dtype == np.float32
        assert_close(y * 70_000, np.ones(x.shape), atol=1e-5)
    for mistake in lambda: mc.tensor(x, dtype="f2"), lambda: mc.nn.Linear(1, 1).to(dtype="f2"):
        with pytest.raises(TypeError, match="float16"):
            mistake()


@pytest.mark.parametrize("rows", [1, 300])
def test_layer_norm_of_a_constant_is_its_bias(kernels, rows):
    x = np.full((rows, 768), 123.456, np.float32)
    assert_same(mc.nn.LayerNorm(768, np.float64(1e-12))(mc.tensor(x)), 0 * x)


def test_a_python_number_is_compared_in_the_tensors_precision():
    x = mc.tensor(np.float32([0.1, 0.2]))
    assert host(x == 0.1).tolist() == [True, False] and (x.clip(None, 0.1) <= 0.1).all()


@np.errstate(invalid="ignore")
def test_an_impossible_row_gets_no_gradient_from_logsumexp():
    (x,) = leaves([[-np.inf, -np.inf], [0, -np.inf]])
    assert_same(mc.grad(x.logsumexp(1)[1], [x])[0], [[0, 0], [1, 0]])
