"""Ops that only move elements. Backward moves each gradient back to where its element came from."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import backend
from ..autograd import OpResult, Tensor, op
from ..backend import Array, ArrayModule, Numbers


@op
def reshape(xp: ArrayModule, x: Array, *, shape: int | tuple[int, ...]) -> OpResult:
    return x.reshape(shape), lambda g: (g.reshape(x.shape),)


@op
def transpose(xp: ArrayModule, x: Array, *, axes: tuple[int, ...]) -> OpResult:
    return x.transpose(axes), lambda g: (g.transpose(np.argsort(np.mod(axes, x.ndim)).tolist()),)


@op
def index(xp: ArrayModule, x: Array, *, key: tuple[object, ...]) -> OpResult:
    """y = x[key]. An element that is picked several times gets the sum of its gradients."""
    backend.check_index(x, key)
    return x[key], lambda g: (backend.add_at(xp, x.shape, key, g),)


@op
def transfer(xp: ArrayModule, x: Array, *, device: str) -> OpResult:
    return backend.to_device(x, device), lambda g: (backend.to_device(g, backend.device_of(x)),)


@op
def join(xp: ArrayModule, *parts: Numbers, axis: int) -> OpResult:
    """Concatenation. g is cut where the parts were joined."""
    cuts = np.cumsum([part.shape[axis] for part in parts[:-1]]).tolist()
    return xp.concatenate(parts, axis=axis), lambda g: xp.split(g, cuts, axis=axis)


def concatenate(parts: Sequence[Any], axis: int = 0) -> Tensor:
    """Join tensors along an axis that they have."""
    return join(*parts, axis=axis)


def stack(parts: Sequence[Any], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return join(*(index(x, _along(axis, None)) for x in parts), axis=axis)


def split(x: Any, sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """As in NumPy: that many equal parts, or the parts between the listed places."""
    places = np.split(np.arange(x.shape[axis]), sections)
    spans = (slice(part[0], part[-1] + 1) if len(part) else slice(0) for part in places)
    return [index(x, key=_along(axis, span)) for span in spans]


def _along(axis: int, part: slice | None) -> tuple[Any, ...]:
    before, after = (slice(None),) * axis, (slice(None),) * (-1 - axis)
    return (*before, part, ...) if axis >= 0 else (..., part, *after)


@op
def pad(xp: ArrayModule, x: Numbers, *, widths: Any, value: float = 0) -> OpResult:
    """Surround x with a constant: `widths` as in NumPy. x gets the middle of g."""
    pairs = np.broadcast_to(widths, (x.ndim, 2)).tolist()
    middle = tuple(slice(before, before + n) for (before, _), n in zip(pairs, x.shape))
    x = x.astype(float if x.dtype.kind in "biu" and value % 1 != 0 else x.dtype, copy=False)
    return xp.pad(x, pairs, constant_values=value), lambda g: (g[middle],)
