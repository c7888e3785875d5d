"""The ops behind Tensor's operators and methods. In each, g is the gradient of the output."""

import numpy as np

from ..backend import Array, ArrayModule, check_index, device_of, is_array, to_device
from .decorator import OpResult, op

Axis = int | tuple[int, ...] | None


def unbroadcast(g: Array, shape: tuple[int, ...]) -> Array:
    """Broadcasting copies an input along some axes, so its gradient is the sum along them."""
    if g.shape == shape:
        return g
    added = g.ndim - len(shape)
    axes = [i for i in range(g.ndim) if i < added or shape[i - added] == 1]
    return g.sum(axis=tuple(axes)).reshape(shape)


def same_dtype(a: Array, b: Array) -> tuple[Array, Array]:
    """Let integers follow floats: NumPy alone makes float64 of float32 * int64."""
    if a.dtype is b.dtype:
        return a, b
    if a.dtype.kind in "fc":
        return a, b.astype(a.dtype, copy=False)
    return (a.astype(b.dtype), b) if b.dtype.kind in "fc" else (a, b)


def backward_to_both(g: Array) -> tuple[Array, Array]:
    """Not a lambda, since each new one is more work for Python's cycle collector."""
    return g, g


@op
def add(xp: ArrayModule, a: Array, b: Array) -> OpResult:
    a, b = same_dtype(a, b)
    if a.shape == b.shape:
        return a + b, backward_to_both
    shapes = a.shape, b.shape  # keeping a and b themselves would hold on to their memory
    return a + b, lambda g: (unbroadcast(g, shapes[0]), unbroadcast(g, shapes[1]))


@op
def subtract(xp: ArrayModule, a: Array, b: Array) -> OpResult:
    a, b = same_dtype(a, b)
    return a - b, lambda g: (unbroadcast(g, a.shape), -unbroadcast(g, b.shape))


@op
def multiply(xp: ArrayModule, a: Array, b: Array) -> OpResult:
    a, b = same_dtype(a, b)
    return a * b, lambda g: (unbroadcast(g * b, a.shape), unbroadcast(g * a, b.shape))


@op
def shift(xp: ArrayModule, x: Array, *, by: float) -> OpResult:
    """`add` for a Python number, which needs no array and no gradient."""
    return x + by, lambda g: (g,)


@op
def scale(xp: ArrayModule, x: Array, *, by: float) -> OpResult:
    """`multiply` for a Python number."""
    return x * by, lambda g: (g * by,)


@op
def divide(xp: ArrayModule, a: Array, b: Array) -> OpResult:
    a, b = same_dtype(a, b)
    y = a / b
    return y, lambda g: (unbroadcast(g / b, a.shape), -unbroadcast(g * y / b, b.shape))


@op
def power(xp: ArrayModule, a: Array, b: Array) -> OpResult:
    """y = a^b, so da = g b a^(b−1) and db = g y ln a. The `where`s give the limits at a = 0."""
    a, b = same_dtype(a, b)
    y = a**b

    def backward(g: Array) -> tuple[Array, Array]:
        da = g * b * a ** xp.where(b == 0, 1, b - 1)
        with np.errstate(invalid="ignore"):  # db is NaN for a < 0, where b is mostly a constant
            db = g * y * xp.log(xp.where(a == 0, 1, a))
        return unbroadcast(da, a.shape), unbroadcast(db, b.shape)

    return y, backward


@op
def matmul(xp: ArrayModule, a: Array, b: Array) -> OpResult:
    """y = a b, so da = g bᵀ and db = aᵀ g. A vector counts as a row of a or a column of b."""
    a, b = same_dtype(a, b)

    def backward(g: Array) -> tuple[Array, Array]:
        right, g = (b[:, None], g[..., None]) if b.ndim == 1 else (b, g)
        left, g = (a[None], g[..., None, :]) if a.ndim == 1 else (a, g)
        da = unbroadcast(g @ right.swapaxes(-1, -2), left.shape)
        db = unbroadcast(left.swapaxes(-1, -2) @ g, right.shape)
        return da.reshape(a.shape), db.reshape(b.shape)

    return a @ b, backward


@op
def exp(xp: ArrayModule, x: Array) -> OpResult:
    y = xp.exp(x)
    return y, lambda g: (g * y,)


@op
def log(xp: ArrayModule, x: Array) -> OpResult:
    return xp.log(x), lambda g: (g / x,)


@op
def tanh(xp: ArrayModule, x: Array) -> OpResult:
    y = xp.tanh(x)
    return y, lambda g: (g * (1 - y * y),)


@op
def relu(xp: ArrayModule, x: Array) -> OpResult:
    """max(x, 0). At the kink the gradient is taken to be 0."""
    off = x.real <= 0
    return xp.where(off, 0, x), lambda g: (xp.where(off, 0, g),)


@op
def absolute(xp: ArrayModule, x: Array) -> OpResult:
    sign = xp.sign(x.real)
    return x * sign, lambda g: (g * sign,)


@op
def sum(xp: ArrayModule, x: Array, *, axis: Axis = None, keepdims: bool = False) -> OpResult:
    """Every term has slope 1, so g is copied to each of them."""
    total = x.sum(axis=axis, keepdims=True)
    y = total if keepdims else total.squeeze(axis)
    return y, lambda g: (xp.broadcast_to(g.reshape(total.shape), x.shape),)


@op
def max(xp: ArrayModule, x: Array, *, axis: Axis = None, keepdims: bool = False) -> OpResult:
    """g goes to the largest element. Those that tie share it equally."""
    top = x.max(axis=axis, keepdims=True)  # complex numbers are ordered by their real part

    def backward(g: Array) -> tuple[Array]:
        winners = (x.real == top.real).astype(x.dtype)
        return (g.reshape(top.shape) * winners / winners.sum(axis=axis, keepdims=True),)

    return top if keepdims else top.squeeze(axis), backward


@op
def reshape(xp: ArrayModule, x: Array, *, shape: int | tuple[int, ...]) -> OpResult:
    return x.reshape(shape), lambda g: (g.reshape(x.shape),)


@op
def transpose(xp: ArrayModule, x: Array, *, axes: tuple[int, ...]) -> OpResult:
    return x.transpose(axes), lambda g: (g.transpose(np.argsort(np.mod(axes, x.ndim)).tolist()),)


@op
def index(xp: ArrayModule, x: Array, *, key: tuple[object, ...]) -> OpResult:
    """y = x[key]. An element that is picked several times gets the sum of its gradients."""
    check_index(x, key)

    def backward(g: Array) -> tuple[Array]:
        dx = xp.zeros(x.shape, g.dtype)
        if any(is_array(part) or isinstance(part, (list, tuple, range)) for part in key):
            xp.add.at(dx, key, g)
        else:
            dx[key] = g  # slices cannot repeat, and this is much faster
        return (dx,)

    return x[key], backward


@op
def transfer(xp: ArrayModule, x: Array, *, device: str) -> OpResult:
    return to_device(x, device), lambda g: (to_device(g, device_of(x)),)
