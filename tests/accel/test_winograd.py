import numpy as np
import pytest

from minicnn import ops
from minicnn.accel.winograd import saves_time
from minicnn.ops.conv import slide

from ..ops.test_conv import large_problem
from ..support import assert_close, assert_same, host, leaves

pytestmark = [pytest.mark.cpu_only, pytest.mark.filterwarnings("ignore:.* encountered in")]


@pytest.mark.parametrize("T, k", [(8, 3), (9, 3), (16, 3), (12, 4), (9, 5), (9, 6), (8, 7)])
def test_it_loses_little_to_float32_rounding(T, k):
    p, w, b = large_problem(T + k - 1, k, np.float32)
    assert saves_time(p, w, b, 1)
    u, backward = slide(np, p, w, b, 1)
    exact, exact_backward = slide(np, *(x.astype(float) for x in (p, w, b)), 1)
    for actual, expected in zip((u, *backward(u)), (exact, *exact_backward(exact))):
        assert actual.dtype == np.float32
        assert_close(actual, expected, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize("k", [3, 4, 5, 7])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("change", [1e6, 1e20, np.nan, np.inf, "the largest"])
def test_no_bit_changes_outside_a_window_in_either_pass(k, dtype, change):
    x, w, b = large_problem(11, k, dtype)
    changed, sentences = x.copy(), np.arange(40)[:, None]
    changed[range(11), range(11)] = np.finfo(dtype).max if change == "the largest" else change
    for conv, left in (ops.glu_conv, (k - 1) // 2), (ops.causal_conv, k - 1):
        moved = (conv(x, w, b) != conv(changed, w, b)).any(axis=2)
        offset = sentences - np.arange(11) + left
        assert_same(moved, (offset >= 0) & (offset < k) & (sentences < 11))
    backward = slide(np, np.pad(x, ((0, 0), (k - 1, 0), (0, 0))), w, b, 1)[1]
    offset = np.arange(11 + k - 1) - sentences
    moved = (backward(x)[0] != backward(changed)[0]).any(axis=2)
    assert_same(moved, (offset >= 0) & (offset < k) & (sentences < 11))


def test_a_nan_in_a_large_input_reaches_the_kernels_gradient():
    x, w, b = large_problem(8, 3, np.float32)
    x[7, 3, 1] = np.nan
    (w,) = leaves(w)
    ops.causal_conv(x, w, b).sum().backward()
    assert np.isnan(host(w.grad)[:, 1]).all()
