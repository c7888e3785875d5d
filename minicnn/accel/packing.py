"""Many arrays end to end in one, so that one call handles many of a model's weights."""

import functools
import itertools
import math
from collections.abc import Sequence

from ..autograd import Tensor
from ..backend import Array, ArrayModule, array_module, device_of, joint_norm
from ..backend.twins import twin
from ..nn.optimizers import SGD, Adam, Nesterov, Optimizer, move_all

Shapes = tuple[tuple[int, ...], ...]


@functools.lru_cache(64)
def places(shapes: Shapes) -> list[slice]:
    """Sizes with more factors of 2 come first, which keeps matrices aligned for cuBLAS."""
    sizes = [math.prod(shape) for shape in shapes]
    order = sorted(range(len(sizes)), key=lambda i: -(sizes[i] & -sizes[i]))
    ends = dict(zip(order, itertools.accumulate(sizes[i] for i in order)))
    return [slice(ends[i] - size, ends[i]) for i, size in enumerate(sizes)]


def unpack(flat: Array, shapes: Shapes) -> list[Array]:
    return [flat[place].reshape(shape) for place, shape in zip(places(shapes), shapes)]


def pack(arrays: Sequence[Array]) -> Array:
    """On a GPU with no copy, if `unpack` made these arrays."""
    where, base = places(tuple(x.shape for x in arrays)), arrays[0].base
    if device_of(base) == "gpu" and base.ndim == 1 and base.dtype == arrays[0].dtype:
        starts = (base.data.ptr + place.start * base.itemsize for place in where)
        if all(
            x.base is base and x.data.ptr == at and x.flags.c_contiguous
            for x, at in zip(arrays, starts)
        ):
            return base[: max(place.stop for place in where)]
    in_order = sorted(zip(where, arrays), key=lambda pair: pair[0].start)
    return array_module(arrays[0]).concatenate([x.ravel() for _, x in in_order])


def are_alike(arrays: Sequence[Array]) -> bool:
    return len({(device_of(x), x.dtype) for x in arrays}) == 1


@twin(of=joint_norm, device="gpu", when=are_alike)
def packed_norm(xp: ArrayModule, arrays: Sequence[Array]) -> Array:
    """In two stages, since one long sum would keep to one block of threads."""
    squares = xp.square(pack(arrays), dtype=float)
    whole = squares.size // 1024 * 1024
    return xp.sqrt(squares[:whole].reshape(1024, -1).sum(axis=1).sum() + squares[whole:].sum())


def moves_as_one(optimizer: Optimizer, moving: list[Tensor], scale: float) -> bool:
    """Our own rules treat every element alike, given the same number of updates."""
    arrays = [x for p in moving for x in (p.data, p.grad, *optimizer.buffers[p])]
    same_age = len({optimizer.updates[p] for p in moving}) == 1
    return type(optimizer) in (SGD, Nesterov, Adam) and same_age and are_alike(arrays)


@twin(of=move_all, device="gpu", when=moves_as_one)
def move_packed(xp: ArrayModule, optimizer: Optimizer, moving: list[Tensor], scale: float) -> None:
    theta, g, *buffers = map(pack, zip(*((p.data, p.grad, *optimizer.buffers[p]) for p in moving)))
    shapes = tuple(p.shape for p in moving)
    results = optimizer.rule(moving[0], theta, g, scale, *buffers)
    for p, values, *state in zip(moving, *(unpack(flat, shapes) for flat in results)):
        p.adopt(values)
        optimizer.buffers[p] = state
