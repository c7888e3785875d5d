import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr

from minicnn import accel, backend, ops, tensor

from ..support import assert_close


def on_device(*arrays):
    return [backend.to_device(array, backend.default_device()) for array in arrays]


@pytest.mark.accel
@given(st.integers(0, 70), st.integers(1, 9), st.integers(1, 70), st.integers(1, 300))
def test_the_kernels_are_products_with_a_sparse_matrix(kernels, tokens, picks, rows, width):
    rng = np.random.default_rng(0)
    x, table = rng.normal(size=(width, tokens)).T, rng.normal(size=(rows, width))
    ids, weights = rng.integers(rows, size=(tokens, picks)), rng.normal(size=(tokens, picks))
    matrix = np.zeros((tokens, rows))
    np.add.at(matrix, (np.arange(tokens)[:, None], ids), weights)
    dots, sums, scattered = np.take_along_axis(x @ table.T, ids, 1), matrix @ table, matrix.T @ x

    x, table, ids, weights = on_device(x, table, ids, weights)
    xp = backend.array_module(x)
    for mode in contextlib.nullcontext, accel.disabled:
        with mode():
            assert_close(backend.gather_sum(xp, weights, table, ids), sums)
            assert_close(backend.gather_dot(xp, x, table, ids), dots)
            assert_close(backend.scatter_sum(xp, weights, x, ids, rows), scattered)


@pytest.mark.parametrize("bad", [-1, 50, 10**9])
def test_an_index_outside_the_table_is_an_error(kernels, bad):
    table, ids = tensor(np.ones((50, 3000)), requires_grad=True), np.array([[bad]])
    with pytest.raises(IndexError):
        ops.embedding(table, ids)
    if bad > 0 and table.device == "cpu":
        with pytest.raises(IndexError):
            ops.dense.lookup(table, ids)


def test_the_float32_normal_cdf_is_right_to_rounding():
    x = np.r_[np.linspace(-9, 9, 2_000_001), -1e30, 1e30].astype(np.float32)
    cdf = backend.normal_cdf(np, x)
    assert cdf.dtype == np.float32 and cdf[-2:].tolist() == [0, 1]
    assert_close(cdf, ndtr(x.astype(np.float64)), atol=1.2e-7)  # one ulp of 1
