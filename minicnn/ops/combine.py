"""Ops that join tensors, and one that changes only the gradient."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from ..autograd import OpResult, Tensor, op, tensor
from ..autograd.primitives import same_dtype, unbroadcast
from ..backend import Array, ArrayModule

SQRT_HALF = math.sqrt(0.5)


@op
def residual(xp: ArrayModule, a: Array, b: Array) -> OpResult:
    """y = √0.5 (a + b), so da = db = √0.5 g.

    Adding two independent terms of equal variance doubles the variance; √0.5 halves it again.
    """
    y, shapes = a + b, (a.shape, b.shape)
    y *= SQRT_HALF

    def backward(g: Array) -> tuple[Array, Array]:
        shared = g * SQRT_HALF
        return unbroadcast(shared, shapes[0]), unbroadcast(shared, shapes[1])

    return y, backward


@op
def where(xp: ArrayModule, condition: Array, a: Array, b: Array) -> OpResult:
    """a where the boolean condition holds, b elsewhere. g goes to whichever was chosen."""

    def backward(g: Array) -> tuple[None, Array, Array]:
        da, db = xp.where(condition, g, 0), xp.where(condition, 0, g)
        return None, unbroadcast(da, a.shape), unbroadcast(db, b.shape)

    return xp.where(condition, *same_dtype(a, b)), backward


@op
def join(xp: ArrayModule, *parts: Array, axis: int) -> OpResult:
    """Concatenation. g is cut where the parts were joined."""
    cuts = list(itertools.accumulate(part.shape[axis] for part in parts[:-1]))
    return xp.concatenate(parts, axis=axis), lambda g: xp.split(g, cuts, axis=axis)


def concatenate(parts: Sequence[Any], axis: int = 0) -> Tensor:
    """Join tensors along an axis that they have."""
    return join(*parts, axis=axis)


def stack(parts: Sequence[Any], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    before, after = (slice(None),) * axis, (slice(None),) * (-1 - axis)
    key = (*before, None, ..., *after) if axis >= 0 else (..., None, *after)
    return join(*((x if isinstance(x, Tensor) else tensor(x))[key] for x in parts), axis=axis)


@op
def scale_gradient(xp: ArrayModule, x: Array, *, factor: float) -> OpResult:
    """y = x, but dx = factor · g. Unless the factor is 1 this is, on purpose, not a derivative."""
    return x, lambda g: (g * factor,)
