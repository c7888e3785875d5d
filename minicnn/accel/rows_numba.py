"""A tree's descent and the three products on picked rows, as loops that Numba compiles.

Each works on the tokens, or the rows, from `start` to `stop`, so that threads can share a call.
"""

from typing import Any

import numba

from ..backend import Array
from .loops_numba import OPTIONS

# Reordering a sum lets it use vector instructions; NaN and infinity keep their meaning.
loop = numba.njit(fastmath={"reassoc", "contract"}, **OPTIONS)
BLOCK = 192  # tokens that stay in the cache while one tree after another passes
PICKS = 12  # rows of a token that are taken together: about one tree's


@numba.njit(inline="always")
def four_dots(x: Array, table: Array, t: tuple[int, ...], i: tuple[int, ...]) -> Array:
    """Four at once, so that none waits for its row alone."""
    a = b = c = d = x.dtype.type(0)
    for h in range(x.shape[1]):
        a += x[t[0], h] * table[i[0], h]
        b += x[t[1], h] * table[i[1], h]
        c += x[t[2], h] * table[i[2], h]
        d += x[t[3], h] * table[i[3], h]
    return a, b, c, d


@loop
def route(
    start: int, stop: int, x: Array, w: Array, bias: Array, D: int, rows: Array, logits: Array
) -> None:
    for block in range(start, stop, BLOCK):
        last = min(block + BLOCK, stop) - 1
        for tree in range(rows.shape[1] // D):
            root = tree * ((1 << D) - 1)
            for first in range(block, last + 1, 4):
                t = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
                for n in range(4):
                    rows[t[n], tree * D] = root
                for j in range(tree * D, (tree + 1) * D):
                    i = rows[t[0], j], rows[t[1], j], rows[t[2], j], rows[t[3], j]
                    dots = four_dots(x, w, t, i)
                    for n in range(4):
                        logit = logits[t[n], j] = dots[n] + bias[i[n]]
                        if j + 1 < (tree + 1) * D:
                            rows[t[n], j + 1] = 2 * i[n] - root + 1 + (logit > 0)


@loop
def gather_dot(start: int, stop: int, x: Array, table: Array, ids: Array, out: Array) -> None:
    for block in range(start, stop, BLOCK):
        for part in range(0, ids.shape[1], PICKS):
            last = min(part + PICKS, ids.shape[1]) - 1
            for t in range(block, min(block + BLOCK, stop)):
                for first in range(part, last + 1, 4):
                    j = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
                    i = ids[t, j[0]], ids[t, j[1]], ids[t, j[2]], ids[t, j[3]]
                    dots = four_dots(x, table, (t, t, t, t), i)
                    for n in range(4):
                        out[t, j[n]] = dots[n]


@numba.njit(inline="always")
def four(x: Array, t: int, j: int) -> Any:
    return x[t, j], x[t, j + 1], x[t, j + 2], x[t, j + 3]


@numba.njit(fastmath={"contract"}, forceinline=True)
def terms(table: Array, i: Any, w: Any, h: int) -> Any:
    return (
        w[0] * table[i[0], h]
        + w[1] * table[i[1], h]
        + w[2] * table[i[2], h]
        + w[3] * table[i[3], h]
    )


@loop
def gather_sum(start: int, stop: int, weights: Array, table: Array, ids: Array, out: Array) -> None:
    """It adds twelve, four or one of a token's rows for each store."""
    columns = range(out.shape[1])
    for block in range(start, stop, BLOCK):
        for part in range(0, ids.shape[1], PICKS):
            end = min(part + PICKS, ids.shape[1])
            for t in range(block, min(block + BLOCK, stop)):
                for h in range(0 if part else out.shape[1]):
                    out[t, h] = 0
                if end - part == 12:
                    a, b, c = four(ids, t, part), four(ids, t, part + 4), four(ids, t, part + 8)
                    u, v, w = (
                        four(weights, t, part),
                        four(weights, t, part + 4),
                        four(weights, t, part + 8),
                    )
                    for h in columns:
                        out[t, h] += (
                            terms(table, a, u, h) + terms(table, b, v, h) + terms(table, c, w, h)
                        )
                    continue
                for j in range(part, end - 3, 4):
                    a, u = four(ids, t, j), four(weights, t, j)
                    for h in columns:
                        out[t, h] += terms(table, a, u, h)
                for j in range(end - (end - part) % 4, end):
                    i, weight = ids[t, j], weights[t, j]
                    for h in columns:
                        out[t, h] += weight * table[i, h]


@loop
def scatter_sum(start: int, stop: int, weights: Array, x: Array, ids: Array, out: Array) -> None:
    """Each row belongs to one thread, so its sum has the same order on every run."""
    for i in range(start, stop):
        for h in range(out.shape[1]):
            out[i, h] = 0
    for block in range(0, len(ids), BLOCK):
        for part in range(0, ids.shape[1], PICKS):
            for t in range(block, min(block + BLOCK, len(ids))):
                for j in range(part, min(part + PICKS, ids.shape[1])):
                    i, weight = ids[t, j], weights[t, j]
                    if start <= i < stop:
                        for h in range(out.shape[1]):
                            out[i, h] += weight * x[t, h]
