import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minicnn import ops
from minicnn.checks import assert_gradients
from minicnn.checks.strategies import convolutions
from minicnn.ops.conv import slide
from minicnn.ops.winograd import slide_in_pairs

from ..support import assert_close, assert_same


def slow_conv(x, w, b, reach):
    y = np.zeros((*x.shape[:2], len(b))) + b
    for t in range(x.shape[1]):
        for j in range(len(w)):
            if 0 <= t + j - reach < x.shape[1]:
                y[:, t] += x[:, t + j - reach] @ w[j]
    return y


@given(convolutions())
def test_glu_conv_equals_its_slow_twin(problem):
    a, b = np.split(slow_conv(*problem, reach=(len(problem[1]) - 1) // 2), 2, axis=-1)
    assert_close(ops.glu_conv(*problem), a / (1 + np.exp(-b)))


@given(convolutions())
def test_causal_conv_equals_its_slow_twin(problem):
    assert_close(ops.causal_conv(*problem), slow_conv(*problem, reach=len(problem[1]) - 1))


@given(convolutions(), st.integers(1, 9))
def test_a_masked_sentence_gets_what_it_gets_alone(problem, length):
    x, w, b = problem
    mask = np.broadcast_to(np.arange(x.shape[1]) < length, x.shape[:2])
    padded = ops.glu_conv(np.where(mask[..., None], x, np.nan), w, b, mask)
    assert_close(padded[:, :length], ops.glu_conv(x[:, :length], w, b))


@given(convolutions(), st.integers(0, 8))
def test_the_future_changes_nothing(problem, t):
    x, w, b = problem
    changed = x.copy()
    changed[:, t + 1 :] += 1
    before, after = ops.causal_conv(x, w, b), ops.causal_conv(changed, w, b)
    assert_close(before[:, : t + 1], after[:, : t + 1], atol=1e-13)


@given(st.integers(1, 4), st.integers(1, 5))
def test_the_receptive_field_of_a_stack(layers, k):
    y = np.zeros((1, 30, 1))
    y[0, 3] = 1
    for _ in range(layers):
        y = ops.causal_conv(y, np.ones((k, 1, 1)), np.zeros(1))
    assert_same(np.flatnonzero(y.numpy()), 3 + np.arange(1 + layers * (k - 1)))


@given(convolutions(max_kernel=3).filter(lambda arrays: len(arrays[1]) == 3))
def test_winograd_equals_the_plain_product(problem):
    x, w, b = problem
    p = np.pad(x, ((0, 0), (1, 1), (0, 0)), constant_values=0.5)
    (u, backward), (fast, fast_backward) = (f(np, p, w, b) for f in (slide, slide_in_pairs))
    for actual, expected in zip((fast, *fast_backward(u)), (u, *backward(u))):
        assert_close(actual, expected)


@pytest.mark.parametrize("T", [8, 9])
def test_winograd_is_exactly_causal_and_differentiable(T):
    rng = np.random.default_rng(0)
    x, w, b = (rng.normal(size=size) for size in [(30, T, 64), (3, 64, 64), 64])
    assert ops.winograd.pays_off(np.empty((30, T + 2, 64)), w)
    assert_gradients(ops.causal_conv, x, w, b)
    y = ops.causal_conv(x, w, b)
    for t in reversed(range(1, T)):
        x[:, t] = np.nan
        assert_same(ops.causal_conv(x, w, b)[:, :t], y[:, :t])


def test_shapes_that_do_not_fit_are_named():
    with pytest.raises(ValueError, match=r"\(1, 4, 3\)"):
        ops.causal_conv(np.ones((1, 4, 3)), np.ones((3, 2, 2)), np.ones(2))
    with pytest.raises(ValueError, match="even number"):
        ops.glu_conv(np.ones((1, 4, 2)), np.ones((3, 2, 3)), np.ones(3))
