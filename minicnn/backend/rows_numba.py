"""The kernels of rows.py as loops, which Numba compiles on first use and caches on disk."""

import numba

from .arrays import Array

# Reordering a sum lets it use vector instructions; NaN and infinity keep their meaning.
kernel = numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})


@kernel
def check(ids: Array, table: Array) -> None:
    for i in ids.flat:
        if not 0 <= i < len(table):
            raise IndexError("a row index lies outside the table")


@kernel
def gather_dot(x: Array, table: Array, ids: Array, out: Array) -> None:
    check(ids, table)
    for t in range(ids.shape[0]):
        for j in range(ids.shape[1]):
            i, total = ids[t, j], x.dtype.type(0)
            for h in range(x.shape[1]):
                total += x[t, h] * table[i, h]
            out[t, j] = total


@kernel
def gather_sum(weights: Array, table: Array, ids: Array, out: Array) -> None:
    check(ids, table)
    for t in range(ids.shape[0]):
        out[t] = 0
        for j in range(0, ids.shape[1] - 1, 2):  # two rows at a time halves the stores
            a, b, u, v = ids[t, j], ids[t, j + 1], weights[t, j], weights[t, j + 1]
            for h in range(out.shape[1]):
                out[t, h] += u * table[a, h] + v * table[b, h]
        if ids.shape[1] % 2:
            a, u = ids[t, -1], weights[t, -1]
            for h in range(out.shape[1]):
                out[t, h] += u * table[a, h]


@kernel
def scatter_sum(weights: Array, x: Array, ids: Array, out: Array, share: int, shares: int) -> None:
    check(ids, out)
    for t in range(ids.shape[0]):
        for j in range(ids.shape[1]):
            i, weight = ids[t, j], weights[t, j]
            if i % shares == share:
                for h in range(out.shape[1]):
                    out[i, h] += weight * x[t, h]
