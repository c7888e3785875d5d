"""Ops that merge two tensors element by element, and one that changes only the gradient."""

import math
from typing import Any

from ..autograd import OpResult, Tensor, op
from ..backend import Array, ArrayModule, Floats, Mask, Numbers, kernel
from .arithmetic import unbroadcast

SQRT_HALF = math.sqrt(0.5)


@kernel
def scaled_sum(xp: ArrayModule, a: Array, b: Array) -> Array:
    return (a + b) * SQRT_HALF


@op
def residual(xp: ArrayModule, a: Floats, b: Floats) -> OpResult:
    """y = √0.5 (a + b), so da = db = √0.5 g.

    Adding two independent terms of equal variance doubles the variance; √0.5 halves it again.
    """
    a_shape, b_shape = a.shape, b.shape

    def backward(g: Array) -> tuple[Array, Array]:
        shared = g * SQRT_HALF
        return unbroadcast(shared, a_shape), unbroadcast(shared, b_shape)

    return scaled_sum(xp, a, b), backward


@op
def where(xp: ArrayModule, condition: Mask, a: Numbers, b: Numbers) -> OpResult:
    """a where the condition holds, b elsewhere. g goes to whichever was chosen."""

    def backward(g: Array) -> tuple[None, Array, Array]:
        da, db = xp.where(condition, g, 0), xp.where(condition, 0, g)
        return None, unbroadcast(da, a.shape), unbroadcast(db, b.shape)

    return xp.where(condition, a, b), backward


def one_of(a: Array, b: Array, y: Array) -> OpResult:
    """Each element of y is a's or b's, and that one gets g. In a tie each gets half."""

    def backward(g: Array) -> tuple[Array, Array]:
        share = ((a.real == y.real).astype(g.dtype) + (b.real != y.real)) / 2  # 1, ½ or 0
        return unbroadcast(g * share, a.shape), unbroadcast(g * (1 - share), b.shape)

    return y, backward


@op
def maximum(xp: ArrayModule, a: Numbers, b: Numbers) -> OpResult:
    """The larger of each pair of elements."""
    return one_of(a, b, xp.maximum(a, b))


@op
def minimum(xp: ArrayModule, a: Numbers, b: Numbers) -> OpResult:
    """The smaller of each pair of elements."""
    return one_of(a, b, xp.minimum(a, b))


def clip(x: Any, low: Any = None, high: Any = None) -> Tensor:
    """min(max(x, low), high): x gets no gradient outside the bounds."""
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


@op
def scale_gradient(xp: ArrayModule, x: Array, *, factor: float) -> OpResult:
    """y = x, but dx = factor · g. Unless the factor is 1 this is, on purpose, not a derivative."""
    return x, lambda g: (g * factor,)
