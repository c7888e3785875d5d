"""Twins of a tree's descent and of the three products on picked rows. The first that fits runs.

In order: a matrix product, where the forest is shallow; a compiled loop; NumPy and SciPy.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import Array, ArrayModule, gather_dot, gather_sum, parallel_map, pieces, scatter_sum
from ..backend.memory import aligned_empty
from ..backend.twins import twin
from ..ops.tree import route
from .elementwise import spans
from .switches import cupy_module, has_numba, numba_module, numba_twin

THREADED_WORK = 1 << 22  # multiplications; below this, waking a thread costs more than it saves
LONG_SUM = 1 << 14  # tokens that float32 may add up one by one
PIECE_BYTES = 1 << 21
INDEX = np.dtype(np.int64)
whole = np.ascontiguousarray


def is_real(x: Array, *_: Any) -> bool:
    return x.dtype.char in "fd"


def compiles(x: Array, *_: Any) -> bool:
    return is_real(x) and has_numba()


def is_long(weights: Array, x: Array, ids: Array, rows: int) -> bool:
    return len(ids) > LONG_SUM and x.dtype == np.float32


@twin(of=scatter_sum, device="cpu", when=is_long)
@twin(of=scatter_sum, device="gpu", when=is_long)
def scatter_in_parts(xp: ArrayModule, weights: Array, x: Array, ids: Array, rows: int) -> Array:
    out = xp.zeros((rows, x.shape[1]))
    for part in (slice(start, start + LONG_SUM) for start in range(0, len(ids), LONG_SUM)):
        out += scatter_sum(xp, weights[part], x[part], ids[part], rows)
    return out.astype(x.dtype)


# A token picks so many of the rows that the sparse matrix S is best stored whole.


def dense_advantage() -> int:
    """How many rows a matrix product handles, for each token, in the time of picking one."""
    return 3 if has_numba() else 12


def mostly_picked(ids: Array, rows: int, factor: Array) -> bool:
    """The factor must be finite: S has zeros, and 0 × ∞ would reach rows that were not picked."""
    if len(ids) < 32 or rows > dense_advantage() * ids.shape[1]:
        return False
    return bool(np.isfinite(factor).all())


def places(ids: Array, rows: int) -> Array:
    return ids + rows * np.arange(len(ids))[:, None]


def dense(weights: Array, ids: Array, rows: int) -> Array:
    matrix = np.zeros(len(ids) * rows, weights.dtype)
    np.add.at(matrix, places(ids, rows).ravel(), weights.ravel())
    return matrix.reshape(len(ids), rows)


def has_dense_top(x: Array, w: Array, bias: Array, K: int, D: int) -> bool:
    return len(x) >= 32 and (not compiles(x) or len(w) <= dense_advantage() * K * D)


@twin(of=route, device="cpu", when=has_dense_top)
def route_by_product(xp: ArrayModule, x: Array, w: Array, bias: Array, K: int, D: int) -> Any:
    """Near the root there are so few nodes that one matrix product over all of them is best."""
    levels, roots = min(D, 5), (2**D - 1) * np.arange(K)
    upper = w.reshape(K, 2**D - 1, -1)[:, : 2**levels - 1].reshape(-1, w.shape[1])
    found = np.empty((len(x), K, D), INDEX), np.empty((len(x), K, D), x.dtype)

    def descend(x: Array, rows: Array, logits: Array) -> None:
        top, node = (x @ upper.T).ravel(), np.zeros((len(x), K), INDEX)
        starts = np.arange(0, top.size, 2**levels - 1).reshape(node.shape)
        for level in range(D):
            row = rows[:, :, level] = roots + node
            dots = top.take(starts + node) if level < levels else gather_dot(np, x, w, row)
            logits[:, :, level] = logit = dots + bias.take(row)
            node += node + 1 + (logit.real > 0)

    if levels == D:
        descend(x, *found)  # the BLAS has threads of its own
    else:
        by_tokens(descend, x, *found)
    return tuple(array.reshape(len(x), K * D) for array in found)


@twin(of=gather_dot, device="cpu", when=lambda x, table, ids: mostly_picked(ids, len(table), table))
def dot_by_product(xp: ArrayModule, x: Array, table: Array, ids: Array) -> Array:
    return (x @ table.T).take(places(ids, len(table)))


@twin(of=gather_sum, device="cpu", when=lambda w, table, ids: mostly_picked(ids, len(table), table))
def sum_by_product(xp: ArrayModule, weights: Array, table: Array, ids: Array) -> Array:
    return dense(weights, ids, len(table)) @ table


@twin(
    of=scatter_sum,
    device="cpu",
    when=lambda w, x, ids, rows: x.shape[1] > 1 and mostly_picked(ids, rows, x),
)
def scatter_by_product(xp: ArrayModule, weights: Array, x: Array, ids: Array, rows: int) -> Array:
    return dense(weights, ids, rows).T @ x


# Numba's loops.


def share(loop: Callable[..., None], count: int, work: int, *arguments: Any) -> None:
    if work < THREADED_WORK:
        loop(0, count, *arguments)
    else:
        parallel_map(lambda span: loop(*span, *arguments), spans(count))


@numba_twin(of=route, when=compiles)
def route_compiled(xp: ArrayModule, x: Array, w: Array, bias: Array, K: int, D: int) -> Any:
    found = np.empty((len(x), K * D), INDEX), np.empty((len(x), K * D), x.dtype)
    loop = numba_module("rows").route
    share(loop, len(x), x.size * K * D, whole(x), whole(w), whole(bias), D, *found)
    return found


@numba_twin(of=gather_dot, when=compiles)
def dot_compiled(xp: ArrayModule, x: Array, table: Array, ids: Array) -> Array:
    out, loop = np.empty(ids.shape, x.dtype), numba_module("rows").gather_dot
    share(loop, len(x), x.size * ids.shape[1], whole(x), whole(table), ids, out)
    return out


@numba_twin(of=gather_sum, when=compiles)
def sum_compiled(xp: ArrayModule, weights: Array, table: Array, ids: Array) -> Array:
    out = aligned_empty((len(ids), table.shape[1]), table.dtype)
    loop = numba_module("rows").gather_sum
    share(loop, len(ids), out.size * ids.shape[1], weights, whole(table), ids, out)
    return out


@numba_twin(of=scatter_sum, when=lambda w, x, *_: x.size >= 1 << 11 and compiles(x))
def scatter_compiled(xp: ArrayModule, weights: Array, x: Array, ids: Array, rows: int) -> Array:
    out, loop = aligned_empty((rows, x.shape[1]), x.dtype), numba_module("rows").scatter_sum
    ends = [rows]
    if x.size * ids.shape[1] + out.size >= THREADED_WORK:
        # Each row must be fetched too.
        effort = np.cumsum(np.bincount(ids.ravel(), minlength=rows) + 4)
        ends = [*np.searchsorted(effort, [stop for _, stop in spans(effort[-1])[:-1]]), rows]
    parallel_map(lambda span: loop(*span, weights, whole(x), ids, out), [*zip([0, *ends], ends)])
    return out


# Without Numba.


def by_tokens(function: Callable[..., Any], x: Array, *more: Array) -> None:
    """Call it on parts of the tokens that stay in the cache, on all cores."""
    parallel_map(lambda part: function(x[part], *(a[part] for a in more)), pieces(x, PIECE_BYTES))


@twin(of=gather_dot, device="cpu", when=is_real)
def dot_in_pieces(xp: ArrayModule, x: Array, table: Array, ids: Array) -> Array:
    parts = pieces(x, PIECE_BYTES // 4 // ids.shape[1])
    return np.concatenate(
        parallel_map(lambda t: np.vecdot(table.take(ids[t], axis=0), x[t, None]), parts)
    )


def sparse(weights: Array, ids: Array, rows: int) -> Any:
    from scipy.sparse import csr_array

    starts = np.arange(len(ids) + 1) * ids.shape[1]
    return csr_array((weights.ravel(), ids.ravel(), starts), shape=(len(ids), rows))


@twin(of=gather_sum, device="cpu", when=lambda weights, table, ids: ids.size >= 32)
def sum_by_scipy(xp: ArrayModule, weights: Array, table: Array, ids: Array) -> Array:
    out = aligned_empty((len(ids), table.shape[1]), table.dtype)
    by_tokens(lambda y, *S: np.copyto(y, sparse(*S, len(table)) @ table), out, weights, ids)  # type: ignore[call-arg]
    return out


@twin(
    of=scatter_sum,
    device="cpu",
    when=lambda weights, x, ids, rows: x.size * ids.shape[1] >= 1 << 11,
)
def scatter_by_scipy(xp: ArrayModule, weights: Array, x: Array, ids: Array, rows: int) -> Array:
    return sparse(weights, ids, rows).T @ x


# The GPU.


@twin(of=route, device="gpu", when=is_real)
def route_on_gpu(xp: ArrayModule, x: Array, w: Array, bias: Array, K: int, D: int) -> Any:
    found = xp.empty((len(x), K * D), INDEX), xp.empty((len(x), K * D), x.dtype)
    gpu = cupy_module("rows")
    gpu.launch_teams(gpu.route, len(x) * K, x, w, bias, int(K), D, *found)
    return found


@twin(of=gather_dot, device="gpu", when=is_real)
def dot_on_gpu(xp: ArrayModule, x: Array, table: Array, ids: Array) -> Array:
    out, gpu = xp.empty(ids.shape, x.dtype), cupy_module("rows")
    gpu.launch_teams(gpu.gather_dot, ids.size, x, table, ids, ids.shape[1], out)
    return out


@twin(of=gather_sum, device="gpu", when=is_real)
def sum_on_gpu(xp: ArrayModule, weights: Array, table: Array, ids: Array) -> Array:
    out, gpu = xp.empty((len(ids), table.shape[1]), table.dtype), cupy_module("rows")
    gpu.launch(gpu.gather_sum, len(ids) * gpu.BLOCK, weights, table, ids, out)
    return out


@twin(of=scatter_sum, device="gpu", when=is_real)
def scatter_on_gpu(xp: ArrayModule, weights: Array, x: Array, ids: Array, rows: int) -> Array:
    out, gpu = xp.zeros((rows, x.shape[1]), x.dtype), cupy_module("rows")
    gpu.launch(gpu.scatter_sum, len(ids) * gpu.BLOCK, weights, x, ids, out)
    return out
