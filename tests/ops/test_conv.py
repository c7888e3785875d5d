import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minicnn import ops
from minicnn.checks.strategies import convolutions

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


@given(convolutions(), st.integers(1, 3))
def test_a_dilated_kernel_is_one_with_zeros_between_its_taps(problem, dilation):
    x, w, b = problem
    spread = np.zeros(((len(w) - 1) * dilation + 1, *w.shape[1:]))
    spread[::dilation] = w
    for conv in ops.glu_conv, ops.causal_conv:
        assert_close(conv(x, w, dilation=dilation), conv(x, spread, 0 * b))


def large_problem(T, k, dtype):
    rng = np.random.default_rng(0)
    return [rng.normal(size=size).astype(dtype) for size in [(40, T, 64), (k, 64, 64), 64]]


def test_a_large_input_of_integers_is_convolved_as_floats_are():
    x, w, b = large_problem(8, 5, np.float64)
    assert_close(ops.causal_conv(x.astype(int), w, b), slow_conv(np.trunc(x), w, b, reach=4))


def test_shapes_that_do_not_fit_are_named():
    with pytest.raises(ValueError, match=r"\(1, 4, 3\)"):
        ops.causal_conv(np.ones((1, 4, 3)), np.ones((3, 2, 2)), np.ones(2))
    with pytest.raises(ValueError, match="even number"):
        ops.glu_conv(np.ones((1, 4, 2)), np.ones((3, 2, 3)), np.ones(3))
