"""The two ways to apply a weight matrix: multiply by it, or look rows up in it."""

import math
from typing import Any

from ..autograd import OpResult, Tensor, op
from ..backend import Array, ArrayModule, Floats, check_ids, column_sums, scatter_sum


def as_rows(x: Array) -> Array:
    """Merge all axes but the last, so that one matrix product serves the whole batch."""
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


@op
def linear(xp: ArrayModule, x: Floats, w: Floats, b: Floats = None) -> OpResult:
    """y = x wᵀ + b, for x (..., in), w (out, in) and b (out,).

    y[n, o] = Σ_i x[n, i] w[o, i] + b[o], so dx = g w, dw = gᵀ x and db = Σ_n g[n].
    """
    if w.ndim != 2 or x.shape[-1:] != w.shape[1:] or (b is not None and b.shape != w.shape[:1]):
        shapes = ", ".join(str(array.shape) for array in (x, w, b) if array is not None)
        raise ValueError(f"a linear map needs x (..., in), w (out, in) and b (out,), not {shapes}")
    rows = as_rows(x)
    y = rows @ w.T
    if b is not None:
        y += b

    def backward(g: Array) -> tuple[Array, Array, Array | None]:
        g = as_rows(g)
        return (g @ w).reshape(x.shape), g.T @ rows, None if b is None else column_sums(xp, g)

    return y.reshape(*x.shape[:-1], len(w)), backward


@op
def lookup(xp: ArrayModule, table: Array, ids: Array) -> OpResult:
    """y[n] = table[ids[n]], so row i of dtable is the sum of g[n] over all n with ids[n] = i."""

    def backward(g: Array) -> tuple[Array, None]:
        # Row −1 is the last row, in the gradient as in table[ids].
        ones, rows = xp.ones((ids.size, 1), g.dtype), ids.reshape(-1, 1).astype(int) % len(table)
        return scatter_sum(xp, ones, as_rows(g), rows, len(table)), None

    return table[ids], backward


def embedding(table: Any, ids: Any) -> Tensor:
    """The rows of `table` (vocabulary, width) at `ids` (any shape)."""
    check_ids(ids, len(table), "token ids")
    return lookup(table, ids)
