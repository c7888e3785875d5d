"""Three products on picked rows, which are to a tree layer what `@` is to a dense one.

Token t picks the rows ids[t, 0], ids[t, 1], ... of a table. If S is the sparse (tokens, rows)
matrix with weights[t, j] at [t, ids[t, j]], then

    gather_dot     is x @ table.T, at the picked places only
    gather_sum     is S @ table
    scatter_sum    is S.T @ x

The caller sees to it that the ids lie in the table.
"""

from .arrays import Array, ArrayModule
from .sums import wide
from .twins import tunable


@tunable
def gather_dot(xp: ArrayModule, x: Array, table: Array, ids: Array) -> Array:
    """out[t, j] = x[t] · table[ids[t, j]]"""
    return xp.stack([(x * table[picked]).sum(axis=1) for picked in ids.T], axis=1)


@tunable
def gather_sum(xp: ArrayModule, weights: Array, table: Array, ids: Array) -> Array:
    """out[t] = Σ_j weights[t, j] table[ids[t, j]]"""
    return sum(weight[:, None] * table[picked] for weight, picked in zip(weights.T, ids.T))


@tunable
def scatter_sum(xp: ArrayModule, weights: Array, x: Array, ids: Array, rows: int) -> Array:
    """out[i] = Σ weights[t, j] x[t] over all (t, j) with ids[t, j] = i"""
    out = xp.zeros((rows, x.shape[1]), wide(x.dtype))
    for weight, picked in zip(weights.T, ids.T):
        xp.add.at(out, picked, weight[:, None] * x)
    return out.astype(x.dtype, copy=False)
