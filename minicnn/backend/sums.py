"""Sums that stay accurate. Term by term in float32, ten million times 0.1 is 9% off."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .arrays import Array, ArrayModule, is_array
from .twins import tunable

Axis = int | tuple[int, ...] | None
WIDER = {"e": np.float64, "f": np.float64, "F": np.complex128}


def wide(dtype: Any) -> Any:
    """The dtype in which to add up many numbers of this one."""
    return WIDER.get(dtype.char, dtype)


def total(x: Array, axis: Axis = None) -> Array:
    """x.sum(axis, keepdims=True), added up in double precision."""
    sums = x.sum(axis, WIDER.get(x.dtype.char), keepdims=True)
    return sums.astype(x.dtype) if x.dtype.char in WIDER else sums


def add_at(xp: ArrayModule, shape: tuple[int, ...], key: tuple[Any, ...], terms: Array) -> Array:
    """Zeros of that shape, with the terms added at [key]. A repeated index adds up its terms."""
    if not any(is_array(part) or isinstance(part, (list, tuple, range)) for part in key):
        (out := xp.zeros(shape, terms.dtype))[key] = terms  # slices cannot repeat
        return out
    out = xp.zeros(shape, wide(terms.dtype))
    xp.add.at(out, key, terms.astype(out.dtype, copy=False))
    return out.astype(terms.dtype, copy=False)


@tunable
def sum_over(xp: ArrayModule, axis: Axis, terms: Callable[..., Array], *operands: Any) -> Array:
    """The `total` of an elementwise formula, whose terms a twin need never store."""
    return total(terms(xp, *operands), axis)


def itself(xp: ArrayModule, x: Array) -> Array:
    return x


def difference(xp: ArrayModule, a: Array, b: Array) -> Array:
    return a - b


def product(xp: ArrayModule, a: Array, b: Array) -> Array:
    return a * b


def dot_over(xp: ArrayModule, axis: Axis, a: Array, b: Array) -> Array:
    return sum_over(xp, axis, product, a, b)


def column_sums(xp: ArrayModule, x: Array) -> Array:
    """The sum over all axes but the last."""
    return sum_over(xp, tuple(range(x.ndim - 1)), itself, x).reshape(x.shape[-1])


@tunable
def joint_norm(xp: ArrayModule, arrays: Sequence[Array]) -> Array:
    """The length of all the arrays as one vector, in float64, where no float32 square overflows."""
    squares = (xp.square(x, dtype=np.float64).sum() for x in arrays)
    return xp.sqrt(sum(squares, xp.zeros(())))
