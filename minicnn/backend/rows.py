"""The three kernels of a tree layer, which are to it what the matrix product is to a dense one.

Token t picks the rows ids[t, 0], ids[t, 1], ... of a table. If S is the sparse (tokens, rows)
matrix with weights[t, j] at [t, ids[t, j]], then

    gather_dot(x, table, ids)            is x @ table.T, at the picked places only
    gather_sum(weights, table, ids)      is S @ table
    scatter_sum(weights, x, ids, rows)   is S.T @ x

Each has an array definition here, for any dtype on the CPU. For real numbers a compiled twin takes
over: Numba's if it is installed, and CuPy's on a GPU.
"""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

from .arrays import Array, array_module, check_ids, device_of
from .memory import aligned_empty
from .threads import parallel_map, pieces, thread_count

PIECE_BYTES = 6 << 20  # of tokens: they stay in the last-level cache on their way down a tree
THREADED_WORK = 1 << 25  # multiplications; below this, starting threads costs more than it saves


def dense_advantage(x: Array) -> int:
    """How many rows a matrix product handles, for each token, in the time of gathering one."""
    return 6 if _twins(x) else 24


def by_tokens(function: Callable[..., None], x: Array, ids: Array, *more: Array) -> None:
    """Call function(x, ids, *more) on parts of the tokens: on all cores, if the work is large."""
    if ids.size * x.shape[1] <= THREADED_WORK:
        return function(x, ids, *more)
    parts = pieces(x, min(PIECE_BYTES, x.nbytes // thread_count() + x[0].nbytes))
    parallel_map(lambda part: function(*(array[part] for array in (x, ids, *more))), parts)


def gather_dot(x: Array, table: Array, ids: Array) -> Array:
    """out[t, j] = x[t] · table[ids[t, j]]"""
    x = (xp := array_module(x)).ascontiguousarray(x)

    def fill(x: Array, ids: Array, out: Array) -> None:
        if _mostly_picked(x, ids, len(table)):
            out[...] = (x @ table.T).take(_flat(ids, len(table)))
        elif twins := _twins(x):
            twins.gather_dot(x, table, ids, out)
        else:
            check_ids(ids, len(table), "row indices")
            for piece in pieces(x, (1 << 19) // ids.shape[1]):
                out[piece] = (table[ids[piece]] @ x[piece, :, None])[:, :, 0]

    by_tokens(fill, x, ids, out := xp.empty(ids.shape, x.dtype))
    return out


def gather_sum(weights: Array, table: Array, ids: Array) -> Array:
    """out[t] = Σ_j weights[t, j] table[ids[t, j]]"""
    out = aligned_empty(array_module(table), (len(ids), table.shape[1]), table.dtype)

    def fill(out: Array, ids: Array, weights: Array) -> None:
        if _mostly_picked(table, ids, len(table)):
            np.matmul(_dense(weights, ids, len(table)), table, out=out)
        elif twins := _twins(table):
            twins.gather_sum(weights, table, ids, out)
        else:
            out[...] = _sparse(weights, ids, len(table)) @ table

    by_tokens(fill, out, ids, weights)
    return out


def scatter_sum(weights: Array, x: Array, ids: Array, rows: int) -> Array:
    """out[i] = Σ weights[t, j] x[t] over all (t, j) with ids[t, j] = i"""
    if _mostly_picked(x, ids, rows) and x.shape[1] > 1:
        return _dense(weights, ids, rows).T @ x
    if not (twins := _twins(x)):
        return _sparse(weights, ids, rows).T @ x
    xp = array_module(x)
    x, out = xp.ascontiguousarray(x), aligned_empty(xp, (rows, x.shape[1]), x.dtype)
    out.fill(0)
    # On the CPU each row belongs to one thread, so the sums are the same on every run.
    n = thread_count() if xp is np and ids.size * x.shape[1] > THREADED_WORK else 1
    parallel_map(lambda share: twins.scatter_sum(weights, x, ids, out, share, n), range(n))
    return out


def _mostly_picked(like: Array, ids: Array, rows: int) -> bool:
    """In a shallow forest a token picks so many of the rows that S is best stored whole."""
    many = len(ids) >= 32 and rows <= dense_advantage(like) * ids.shape[1] // 2
    return many and device_of(like) == "cpu"


def _flat(ids: Array, rows: int) -> Array:
    check_ids(ids, rows, "row indices")
    return ids + rows * np.arange(len(ids))[:, None]


def _dense(weights: Array, ids: Array, rows: int) -> Array:
    matrix = np.zeros(len(ids) * rows, weights.dtype)
    np.add.at(matrix, _flat(ids, rows).ravel(), weights.ravel())
    return matrix.reshape(len(ids), rows)


def _sparse(weights: Array, ids: Array, rows: int) -> Any:
    from scipy.sparse import csr_array

    check_ids(ids, rows, "row indices")  # SciPy would read or write outside the table
    tokens, picks = ids.shape
    starts = np.arange(tokens + 1) * picks
    return csr_array((weights.ravel(), ids.ravel(), starts), shape=(tokens, rows))


def _twins(array: Array) -> Any:
    if device_of(array) == "gpu":
        return importlib.import_module(".rows_cupy", __package__)
    return _numba_twins() if array.dtype.char in "fd" else None


@functools.cache
def _numba_twins() -> Any:
    if importlib.util.find_spec("numba"):
        return importlib.import_module(".rows_numba", __package__)
    return None
