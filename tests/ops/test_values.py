"""Forward values of the smaller ops. test_gradients.py holds each backward pass to its forward."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import minicnn as mc
from minicnn import ops
from minicnn.checks.strategies import arrays, dtypes, shapes

from ..support import assert_close, assert_same, host, leaves

A, B = np.random.default_rng(0).normal(size=(2, 3, 4))


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: (1 - a) * b / (2 + b * b) - 3 / (a * a + 1) + -a,
        lambda a, b: abs(a) ** b + 2**a + a**3,
        lambda a, b: a @ b.T + a[0] @ b[1] + a @ b[0],
        lambda a, b: a.sum(0) + b.mean(axis=-1, keepdims=True) + a.max() + b.min(0),
        lambda a, b: a.reshape(2, 3, 2).transpose(2, 0, 1)[::-1, None, ..., 1],
        lambda a, b: a[a > b] * (a <= 5).sum().item(),
    ],
)
def test_operators_agree_with_numpy(f):
    assert_close(f(*leaves(A, B)), f(A, B))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ops.sigmoid, special.expit),
        (ops.softmax, lambda x: special.softmax(x, -1)),
        (lambda x: ops.log_softmax(x, axis=0), lambda x: special.log_softmax(x, 0)),
        (ops.gelu, lambda x: x * (1 + special.erf(x / np.sqrt(2))) / 2),
        (ops.glu, lambda x: x[:, :2] * special.expit(x[:, 2:])),
        (lambda x: x.relu() + x.tanh(), lambda x: np.maximum(x, 0) + np.tanh(x)),
        (lambda x: (x * x).sqrt().log().tanh().exp(), lambda x: np.exp(np.tanh(np.log(abs(x))))),
        (lambda x: ops.stack([x, B], 1), lambda x: np.stack([x, B], 1)),
        (lambda x: ops.stack([x, B], -2), lambda x: np.stack([x, B], -2)),
        (lambda x: ops.concatenate([x, B], -1), lambda x: np.concatenate([x, B], -1)),
        (lambda x: ops.where(B > 0, x, 0), lambda x: np.where(B > 0, x, 0)),
    ],
)
@pytest.mark.parametrize("scale", [1, 1000])
def test_functions_agree_with_scipy_even_when_saturated(ours, theirs, scale):
    assert_close(ours(mc.tensor(A * scale)), theirs(A * scale))


@given(st.tuples(shapes, dtypes).flatmap(lambda drawn: arrays(*drawn)))
def test_sigmoid_is_symmetric_in_any_shape_and_precision(x):
    total = ops.sigmoid(x) + ops.sigmoid(-x)
    assert total.dtype == x.dtype
    assert_close(total, np.ones(x.shape), atol=2 * np.finfo(x.dtype).eps)


def test_gradients_at_zero_and_at_ties():
    (x,) = leaves([0.0, 0.0])
    (x**0 + x**1 + x**2 + x.relu() + abs(x) + 10 * x.max()).sum().backward()
    assert_same(x.grad, [11, 11])


def test_dropout_keeps_the_mean_and_drops_its_share():
    y = host(ops.dropout(mc.tensor(np.ones(200_000, np.float32)), 0.2))
    assert set(y.tolist()) == {0, 1.25} and abs(y.mean() - 1) < 0.005


def test_cross_entropy_spreads_its_smoothing_over_the_wrong_classes():
    logits, targets = np.random.default_rng(0).normal(size=(200, 999)), np.arange(200)
    t = np.where(np.arange(999) == targets[:, None], 0.7, 0.3 / 998)
    real = (targets != 5)[:, None]
    (x,) = leaves(np.where(real, logits, np.nan))
    losses = ops.cross_entropy(x, targets, 0.3, ignore=5)
    losses.sum().backward()
    assert_close(losses, -(real * t * special.log_softmax(logits, 1)).sum(1))
    assert_close(x.grad, real * (special.softmax(logits, 1) - t))


@pytest.mark.parametrize("bad", [-1, 4])
def test_ids_out_of_range_are_errors(bad):
    with pytest.raises(IndexError, match=f"one is {bad}"):
        ops.embedding(mc.tensor(A.T), [0, bad])
    with pytest.raises(IndexError, match=f"one is {bad}"):
        ops.cross_entropy(mc.tensor(A), [0, 1, bad])
