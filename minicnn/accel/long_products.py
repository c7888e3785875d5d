"""Products that add up very many terms one by one, redone in float64.

A BLAS adds up a product of matrices in blocks, which is accurate. With a vector it does not.
"""

from typing import Any

import numpy as np

from .. import ops
from ..backend import Array, ArrayModule, tunable
from ..backend.twins import plain, twin

LONG = 1 << 14


def has_long_vector(a: Array, b: Array, *_: Array) -> bool:
    if (
        a.dtype != np.float32
        or max(a.size, b.size) <= LONG
        or not (inner := a.shape[-1] if a.ndim else 0)
    ):
        return False
    sizes = a.size // inner, inner, b.size // inner
    return 1 in sizes and max(sizes[:2]) > LONG


def is_long(*factors: Array) -> bool:
    return factors[0].dtype == np.float32 and max(x.size for x in factors) > LONG


def register(op: Any, when: Any) -> None:
    forward = op.contract.forward = tunable(op.contract.forward)

    @twin(of=forward, device="cpu", when=when)
    def in_float64(xp: ArrayModule, *arrays: Array, **options: Any) -> tuple[Any, ...]:
        wide = (x if x is None else x.astype(float) for x in arrays)
        y, backward = plain(forward)(xp, *wide, **options)
        return y.astype(np.float32), lambda g: backward(g.astype(float))


register(ops.matmul, has_long_vector)
register(ops.linear, has_long_vector)
register(ops.einstein.contract, is_long)
