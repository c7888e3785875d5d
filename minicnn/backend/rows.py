"""The three kernels of a tree layer, which are to it what the matrix product is to a dense one.

Token t picks the rows ids[t, 0], ids[t, 1], ... of a table. If S is the sparse (tokens, rows)
matrix with weights[t, j] at [t, ids[t, j]], then

    gather_dot(x, table, ids)            is x @ table.T, at the picked places only
    gather_sum(weights, table, ids)      is S @ table
    scatter_sum(weights, x, ids, rows)   is S.T @ x

Each has an array definition here, which always works, and a compiled twin that takes over for
real numbers when Numba is installed.
"""

import functools
import importlib
import importlib.util
from typing import Any

import numpy as np

from .arrays import Array, array_module, check_ids
from .threads import parallel_map, pieces, thread_count


def dense_advantage(x: Array) -> int:
    """How many rows a matrix product handles in the time that gathering handles one."""
    return 4 if _twins(x) else 24


def gather_dot(x: Array, table: Array, ids: Array) -> Array:
    """out[t, j] = x[t] · table[ids[t, j]]"""
    xp = array_module(x)
    out = xp.empty(ids.shape, x.dtype)
    if twins := _twins(x):
        twins.gather_dot(*_contiguous(x, table, ids), out)
    else:
        check_ids(ids, len(table), "row indices")
        for piece in pieces(x, (1 << 19) // ids.shape[1]):
            out[piece] = (table[ids[piece]] @ x[piece, :, None])[:, :, 0]
    return out


def gather_sum(weights: Array, table: Array, ids: Array, out: Array) -> None:
    """out[t] = Σ_j weights[t, j] table[ids[t, j]]"""
    if twins := _twins(table):
        twins.gather_sum(*_contiguous(weights, table, ids), out)
    else:
        out[...] = _sparse(weights, ids, len(table)) @ table


def scatter_sum(weights: Array, x: Array, ids: Array, rows: int) -> Array:
    """out[i] = Σ weights[t, j] x[t] over all (t, j) with ids[t, j] = i, added in order of t."""
    if not (twins := _twins(x)):
        return _sparse(weights, ids, rows).T @ x
    out = np.zeros((rows, x.shape[1]), x.dtype)
    arrays = _contiguous(weights, x, ids)
    # Each row belongs to one thread, so the sums do not depend on how threads are scheduled.
    shares = thread_count() if ids.size * x.shape[1] > 1 << 23 else 1
    parallel_map(lambda share: twins.scatter_sum(*arrays, share, shares, out), range(shares))
    return out


def _sparse(weights: Array, ids: Array, rows: int) -> Any:
    from scipy.sparse import csr_array

    check_ids(ids, rows, "row indices")  # SciPy would read or write outside the table
    tokens, picks = ids.shape
    starts = np.arange(tokens + 1) * picks
    return csr_array((weights.ravel(), ids.ravel(), starts), shape=(tokens, rows))


def _contiguous(first: Array, second: Array, ids: Array) -> tuple[Array, Array, Array]:
    contiguous = np.ascontiguousarray
    return contiguous(first), contiguous(second), contiguous(ids, np.int64)


def _twins(array: Array) -> Any:
    return _numba_twins() if array.dtype.char in "fd" else None


@functools.cache
def _numba_twins() -> Any:
    if importlib.util.find_spec("numba"):
        return importlib.import_module(".rows_numba", __package__)
    return None
