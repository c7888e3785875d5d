"""The functions of a first course, and the mistakes that people make with them."""

import numpy as np
import pytest
from scipy import special

import minicnn as mc
from minicnn import ops

from ..support import assert_close, assert_same, host, leaves

A, B = np.random.default_rng(0).normal(size=(2, 3, 4))
CUBE = np.random.default_rng(1).normal(size=(2, 4, 4))


@pytest.mark.parametrize(
    "f",
    [
        lambda m, x: m.sin(x) * m.cos(x) + m.sqrt(abs(x)),
        lambda m, x: m.maximum(x, B) - m.minimum(0.2, x),
        lambda m, x: m.clip(x, -0.5, 0.5) + x.clip(None, 0) + x.clip(B[0], None),
        lambda m, x: x.var() + m.var(x, 0) + x.var(axis=-1, keepdims=True, ddof=1),
        lambda m, x: m.pad(x, 1) + m.pad(x, (2, 0)) + m.pad(x, [(0, 2), (1, 1)]),
        lambda m, x: m.split(x, 2, axis=1)[1] + m.split(x, [1, 3], -1)[1],
        lambda m, x: m.split(x, [2, 9])[2],
        lambda m, x: x.cumsum(0) + m.cumsum(x, axis=-1) + x.cumsum().reshape(3, 4),
        lambda m, x: x.argmax() + x.argmax(1) + x.argmin(axis=-1),
        lambda m, x: m.sum(x, 0) + m.mean(x) + m.max(x, 0) + m.min(x, axis=1, keepdims=True),
    ],
)
def test_they_agree_with_numpy(f):
    assert_close(f(ops, mc.tensor(A)), f(np, A))


@pytest.mark.parametrize(
    ("subscripts", "factors"),
    [
        ("ij,kj->ik", [A, B]),
        ("ij, kj", [A, B]),
        ("ba", [A]),
        ("ij->", [A]),
        ("bii->bi", [CUBE]),
        ("...ii", [CUBE]),
        ("...j,...j->...", [CUBE[:, None, 0], A]),
        ("i...,ij,->j...", [CUBE.T, A.T, np.array(2.0)]),
        ("ij,ij->j", [A[:1], B]),
    ],
)
def test_einsum(subscripts, factors):
    assert_close(ops.einsum(subscripts, *factors), np.einsum(subscripts, *factors))
    mc.checks.assert_gradients(lambda *x: ops.einsum(subscripts, *x), *factors)


def test_the_usual_methods_and_positional_constants():
    x = mc.tensor(A * 300)
    for y in x.softmax(0), ops.softmax(x, 0), x.softmax(axis=0), x.log_softmax(0).exp():
        assert_close(y, special.softmax(A * 300, 0))
    assert_close(x.sigmoid(), special.expit(A * 300))
    for axis in None, 0, (0, 1):
        assert_close(x.logsumexp(axis), special.logsumexp(A * 300, axis))
    with pytest.raises(TypeError, match="axis"):
        ops.softmax(x, 0, axis=1)


@np.errstate(invalid="ignore")
def test_logsumexp_of_infinities():
    assert ops.logsumexp([[-np.inf] * 2, [0, np.inf]], 1).numpy().tolist() == [-np.inf, np.inf]


def test_a_tie_shares_the_gradient():
    a, b = leaves([1.0, 2, 3], [1.0, 0, 5])
    (ops.maximum(a, b) + 10 * ops.minimum(a, b)).sum().backward()
    assert_same([host(a.grad), host(b.grad)], [[5.5, 1, 10], [5.5, 10, 1]])


def test_a_loss_can_be_formatted():
    loss = leaves([1.0, 2.0])[0].mean() / 7
    assert f"{loss:.3f}" == "0.214" and f"{loss}" == repr(loss)


def test_sgd():
    (p,) = leaves([1.0, 2.0])
    optimizer = mc.nn.SGD([p], lr=0.25)
    for _ in range(2):
        optimizer.zero_grad()
        (p * p).sum().backward()
        optimizer.step()
    assert_same(p, [0.25, 0.5])


def test_grad_asks_for_a_list():
    (x,) = leaves([1.0, 2.0])
    with pytest.raises(TypeError, match=r"grad\(y, \[x\]\)"):
        mc.grad(x.sum(), x)


@pytest.mark.parametrize(("module", "name"), [("torch", "PyTorch"), ("jax.numpy", "JAX")])
def test_an_array_of_another_library_is_named(module, name):
    foreign = pytest.importorskip(module).ones(2)
    for mistake in mc.tensor, ops.exp, lambda x: mc.tensor([1.0, 2]) * x:
        with pytest.raises(TypeError, match=name):
            mistake(foreign)
