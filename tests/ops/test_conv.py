import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minicnn import ops
from minicnn.checks import assert_gradients
from minicnn.checks.strategies import convolutions
from minicnn.ops.conv import slide
from minicnn.ops.winograd import best_tile, slide_in_tiles

from ..support import assert_close, assert_same, host, leaves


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


@given(convolutions(max_kernel=7).filter(lambda arrays: len(arrays[1]) > 1), st.integers(2, 4))
def test_winograd_equals_the_plain_product(problem, tile):
    x, w, b = problem
    p = np.pad(x, ((0, 0), (len(w) - 1, 0), (0, 0)), constant_values=0.5)
    u, backward = slide(np, p, w, b)
    fast, fast_backward = slide_in_tiles(p, w, b, min(tile, 9 - len(w)))
    for actual, expected in zip((fast, *fast_backward(u)), (u, *backward(u))):
        assert_close(actual, expected)


def large_problem(T, k, dtype):
    rng = np.random.default_rng(0)
    return [rng.normal(size=size).astype(dtype) for size in [(40, T, 64), (k, 64, 64), 64]]


@pytest.mark.parametrize("T, k", [(8, 3), (9, 3), (9, 4), (9, 5), (8, 7)])
def test_winograd_is_differentiable(T, k):
    x, w, b = large_problem(T, k, np.float64)
    assert best_tile(np.empty((40, T + k - 1, 64)), w, causal=True) == 2
    assert_gradients(ops.causal_conv, x, w, b)


@pytest.mark.parametrize("k", [3, 4, 5, 7])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("later", [1e20, np.nan, np.inf, "the largest"])
@pytest.mark.filterwarnings("ignore:.* encountered in")
def test_winograd_is_exactly_causal(k, dtype, later):
    x, w, b = large_problem(11, k, dtype)
    y = ops.causal_conv(x, w, b)
    for t in reversed(range(1, 11)):
        x[:, t] = np.finfo(dtype).max if later == "the largest" else later
        assert_same(ops.causal_conv(x, w, b)[:, :t], y[:, :t])


@pytest.mark.parametrize("k", [3, 4, 5])
@pytest.mark.parametrize("dtype, change", [(np.float64, 1e6), (np.float32, np.nan)])
def test_winograd_keeps_a_change_inside_its_windows(k, dtype, change):
    x, w, b = large_problem(12, k, dtype)
    y = ops.glu_conv(x, w, b).numpy()
    x[np.arange(12), np.arange(12), 5] = change
    after = ops.glu_conv(x, w, b).numpy()
    moved = (np.isnan(after) if np.isnan(change) else after != y).any(axis=2)
    offset = np.arange(40)[:, None] - np.arange(12) + (k - 1) // 2
    assert_same(moved, (offset >= 0) & (offset < k) & (np.arange(40) < 12)[:, None])


@pytest.mark.parametrize("T, k, tile", [(12, 4, 4), (9, 3, 3), (16, 3, 4), (16, 5, 4), (9, 6, 3)])
def test_winograd_loses_little_to_float32_rounding(T, k, tile):
    p, w, b = large_problem(T + k - 1, k, np.float32)
    assert best_tile(p, w, causal=False) == tile
    u, backward = slide(np, p, w, b)
    exact, exact_backward = slide(np, *(x.astype(float) for x in (p, w, b)))
    for actual, expected in zip((u, *backward(u)), (exact, *exact_backward(exact))):
        assert actual.dtype == np.float32
        assert_close(actual, expected, atol=1e-5 * abs(expected).max())


def test_a_nan_in_a_large_input_reaches_the_kernels_gradient():
    x, w, b = large_problem(8, 3, np.float32)
    x[7, 3, 1] = np.nan
    (w,) = leaves(w)
    ops.causal_conv(x, w, b).sum().backward()
    assert np.isnan(host(w.grad)[:, 1]).all()


def test_a_large_input_of_integers_is_convolved_as_floats_are():
    x, w, b = large_problem(8, 5, np.float64)
    assert_close(ops.causal_conv(x.astype(int), w, b), slow_conv(np.trunc(x), w, b, reach=4))


def test_shapes_that_do_not_fit_are_named():
    with pytest.raises(ValueError, match=r"\(1, 4, 3\)"):
        ops.causal_conv(np.ones((1, 4, 3)), np.ones((3, 2, 2)), np.ones(2))
    with pytest.raises(ValueError, match="even number"):
        ops.glu_conv(np.ones((1, 4, 2)), np.ones((3, 2, 3)), np.ones(3))
