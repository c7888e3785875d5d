"""The ops behind +, −, ×, ÷, ** and @."""

import numpy as np

from ..autograd import OpResult, op
from ..backend import Array, ArrayModule, Floats, Numbers, total


def unbroadcast(g: Array, shape: tuple[int, ...]) -> Array:
    """Broadcasting copies an input along some axes, so its gradient is the sum along them."""
    if g.shape == shape:
        return g
    added = g.ndim - len(shape)
    axes = tuple(i for i in range(g.ndim) if i < added or shape[i - added] == 1)
    return total(g, axes).reshape(shape)


@op
def add(xp: ArrayModule, a: Numbers, b: Numbers) -> OpResult:
    """y = a + b, so da = db = g."""
    a_shape, b_shape = a.shape, b.shape  # keeping a and b would hold on to their memory
    return a + b, lambda g: (unbroadcast(g, a_shape), unbroadcast(g, b_shape))


@op
def subtract(xp: ArrayModule, a: Numbers, b: Numbers) -> OpResult:
    """y = a − b, so da = g and db = −g."""
    return a - b, lambda g: (unbroadcast(g, a.shape), -unbroadcast(g, b.shape))


@op
def multiply(xp: ArrayModule, a: Numbers, b: Numbers) -> OpResult:
    """y = a b, so da = g b and db = g a."""
    return a * b, lambda g: (unbroadcast(g * b, a.shape), unbroadcast(g * a, b.shape))


@op
def shift(xp: ArrayModule, x: Floats, *, by: float) -> OpResult:
    """`add` for a Python number, which needs no gradient."""
    return x + by, lambda g: (g,)


@op
def scale(xp: ArrayModule, x: Floats, *, by: float) -> OpResult:
    """`multiply` for a Python number."""
    return x * by, lambda g: (g * by,)


@op
def divide(xp: ArrayModule, a: Floats, b: Floats) -> OpResult:
    """y = a / b, so da = g / b and db = −g a / b² = −g y / b."""
    y = a / b
    return y, lambda g: (unbroadcast(g / b, a.shape), -unbroadcast(g * y / b, b.shape))


@op
def power(xp: ArrayModule, a: Numbers, b: Numbers) -> OpResult:
    """y = a^b, so da = g b a^(b−1) and db = g y ln a. The `where`s give the limits at a = 0."""
    y = a**b

    def backward(g: Array) -> tuple[Array, Array]:
        da = g * b * a ** xp.where(b == 0, 1, b - 1)
        with np.errstate(invalid="ignore"):  # db is NaN for a < 0, where b is mostly a constant
            db = g * y * xp.log(xp.where(a == 0, 1, a))
        return unbroadcast(da, a.shape), unbroadcast(db, b.shape)

    return y, backward


@op
def matmul(xp: ArrayModule, a: Numbers, b: Numbers) -> OpResult:
    """y = a b, so da = g bᵀ and db = aᵀ g. A vector counts as a row of a or a column of b."""

    def backward(g: Array) -> tuple[Array, Array]:
        right, g = (b[:, None], g[..., None]) if b.ndim == 1 else (b, g)
        left, g = (a[None], g[..., None, :]) if a.ndim == 1 else (a, g)
        da, db = unbroadcast(g @ right.mT, left.shape), unbroadcast(left.mT @ g, right.shape)
        return da.reshape(a.shape), db.reshape(b.shape)

    return a @ b, backward
