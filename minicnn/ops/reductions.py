"""Ops that combine the elements along some axes."""

from typing import Any

from ..autograd import OpResult, Tensor, op, raw
from ..backend import Array, ArrayModule, Axis, Floats, Numbers, total, wide
from .arithmetic import subtract


@op
def sum(xp: ArrayModule, x: Numbers, *, axis: Axis = None, keepdims: bool = False) -> OpResult:
    """Every term has slope 1, so g is copied to each of them."""
    y = total(x, axis)
    squeezed = y if keepdims else y.squeeze(axis)
    return squeezed, lambda g: (xp.broadcast_to(g.reshape(y.shape), x.shape),)


@op
def mean(xp: ArrayModule, x: Floats, *, axis: Axis = None, keepdims: bool = False) -> OpResult:
    """The sum over the number n of its terms, so each of them gets g / n."""
    y, sum_backward = raw(sum)(xp, x, axis=axis, keepdims=keepdims)
    n = x.size // (y.size or 1)
    return y / n, lambda g: sum_backward(g / (n or 1))


def var(x: Any, axis: Axis = None, keepdims: bool = False, ddof: int = 0) -> Tensor:
    """Σ (x − mean)² / (n − ddof). As in NumPy, ddof=1 gives the unbiased estimate."""
    centred = subtract(x, mean(x, axis, keepdims=True))
    squares = sum(centred * centred, axis, keepdims)
    return squares / (centred.size // (squares.size or 1) - ddof)


@op
def cumsum(xp: ArrayModule, x: Numbers, *, axis: int | None = None) -> OpResult:
    """y[t] = x[0] + … + x[t]. x[s] is in each y[t] from s on, so dx[s] = g[s] + g[s + 1] + …"""

    def running(terms: Array) -> Array:
        sums = terms.cumsum(axis, wide(x.dtype) if x.dtype.kind in "fc" else None)
        return sums.astype(x.dtype) if x.dtype.kind in "fc" else sums

    return running(x), lambda g: (xp.flip(running(xp.flip(g, axis)), axis).reshape(x.shape),)


def chosen(x: Array, y: Array, axis: Axis, keepdims: bool) -> OpResult:
    """y is one of the elements, and that one gets g. Those that tie share it equally."""

    def backward(g: Array) -> tuple[Array]:
        winners = (x.real == y.real).astype(x.dtype)
        return (g.reshape(y.shape) * winners / total(winners, axis),)

    return y if keepdims else y.squeeze(axis), backward


@op
def max(xp: ArrayModule, x: Numbers, *, axis: Axis = None, keepdims: bool = False) -> OpResult:
    """The largest element. Complex numbers are ordered by their real part."""
    return chosen(x, x.max(axis, keepdims=True), axis, keepdims)


@op
def min(xp: ArrayModule, x: Numbers, *, axis: Axis = None, keepdims: bool = False) -> OpResult:
    """The smallest element."""
    return chosen(x, x.min(axis, keepdims=True), axis, keepdims)
