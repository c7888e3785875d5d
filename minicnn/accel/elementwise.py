"""Elementwise formulas and their sums on the CPU: compiled, or in cache-sized pieces."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backend import (
    Array,
    ArrayModule,
    Axis,
    joint_norm,
    parallel_map,
    sum_over,
    sums,
    thread_count,
)
from ..backend.memory import aligned_empty
from ..backend.twins import elementwise, plain, twin
from .switches import numba_module, worth_compiling

Formula = Callable[..., Any]
FLOAT32 = np.dtype(np.float32)
PIECE = 1 << 16  # elements: a formula's intermediate results then stay in the cache
THREADED = 1 << 20  # elements; waking a thread takes as long as a pass over a third of that
SHORT_SUM = 1 << 11  # terms, which float32 adds up well enough in any order


class Layout(NamedTuple):
    """Operands that broadcast, seen as (blocks, rows, columns)."""

    shape: tuple[int, ...]
    size: int
    grid: tuple[int, int, int]
    grids: tuple[Any, ...]  # of each operand; None for a number
    kinds: tuple[Any, ...]  # see `loops_numba.compiled`


def layout(operands: Sequence[Any]) -> Layout | None:
    """None unless all floats are float32, and three axes can express the broadcasting."""
    return _layout(*[None if type(x) is float else (x.shape, x.dtype) for x in operands])


@functools.lru_cache(4096)
def _layout(*forms: Any) -> Layout | None:
    shapes, dtypes = zip(*filter(None, forms))
    if FLOAT32 not in dtypes or any(d != FLOAT32 and d.kind not in "bi" for d in dtypes):
        return None
    shape = np.broadcast_shapes(*shapes)

    def grid(own: tuple[int, ...]) -> tuple[int, int, int]:
        own = (1,) * (max(len(shape), 3) - len(own)) + own
        return own[0], math.prod(own[1:-1]), own[-1]

    if any(grid(own)[1] not in (1, grid(shape)[1]) for own in shapes):
        return None
    grids = tuple(form and grid(form[0]) for form in forms)
    kinds = tuple(form and (form[1], grid(form[0])[2] > 1) for form in forms)
    return Layout(shape, math.prod(shape), grid(shape), grids, kinds)


def run_loop(formula: Formula, operands: Sequence[Any], mode: str, into: Any = ()) -> list[Array]:
    """The results as (blocks, rows, columns), or with the axes that `mode` adds up as 1."""
    plan = layout(operands)
    assert plan
    loop, count = numba_module("loops").compiled(formula, plan.kinds, mode)
    blocks, rows, columns = plan.grid
    arguments = [
        x if grid is None else _adjacent(x.reshape(grid)) for x, grid in zip(operands, plan.grids)
    ]
    if mode == "columns":
        into = [np.zeros((1, 1, columns))]
    shape = plan.grid if mode == "elements" else (blocks, rows, 1)
    into = into or [aligned_empty(shape, FLOAT32) for _ in range(count)]
    if plan.size < THREADED or mode == "columns":
        loop(0, blocks * rows, rows, columns, *into, *arguments)
    else:
        parallel_map(
            lambda span: loop(*span, rows, columns, *into, *arguments), spans(blocks * rows)
        )
    return into


def _adjacent(x: Array) -> Array:
    return x if x.strides[2] == x.itemsize and x.flags.aligned else x.copy()


def spans(count: int, each: int = 1) -> list[tuple[int, int]]:
    """range(count), cut into `each` parts for every thread."""
    parts = thread_count() * each
    return [(count * i // parts, count * (i + 1) // parts) for i in range(parts)]


def in_pieces(operands: Sequence[Any], plan: Layout) -> Iterator[tuple[Any, list[Any]]]:
    """A key into the grid, and the operands there."""
    blocks, rows, columns = plan.grid
    arrays = [x if grid is None else x.reshape(grid) for x, grid in zip(operands, plan.grids)]
    height = max(1, min(PIECE // columns, SHORT_SUM))
    depth = max(1, height // rows)
    for b in range(0, blocks, depth):
        for i in range(0, rows, height):
            key = slice(b, b + depth), slice(i, i + height)
            yield key, [x if type(x) is float else x[_broadcast(key, x)] for x in arrays]


def _broadcast(key: tuple[slice, slice], x: Array) -> tuple[slice, ...]:
    return tuple(part if size > 1 else slice(None) for part, size in zip(key, x.shape))


def run_pieces(formula: Formula, operands: Sequence[Any], into: Any = ()) -> list[Array]:
    plan = layout(operands)
    assert plan
    for key, piece in in_pieces(operands, plan):
        results = formula(np, *piece)
        results = results if isinstance(results, tuple) else (results,)
        into = into or [aligned_empty(plan.grid, result.dtype) for result in results]
        for whole, result in zip(into, results):
            whole[key] = result
    return into


def fill(into: Sequence[Array], formula: Formula, *operands: Array) -> None:
    """Write a formula of float32 arrays of three axes into others."""
    if worth_compiling(into[0].size * len(into)):
        run_loop(formula, operands, "elements", into)
    else:
        run_pieces(formula, operands, into)


def shaped(results: list[Array], operands: Sequence[Any]) -> Any:
    shape = layout(operands).shape  # type: ignore[union-attr]
    return tuple(x.reshape(shape) for x in results) if results[1:] else results[0].reshape(shape)


def compiles(formula: Formula, *operands: Any) -> bool:
    """The first operand of every formula has the full size."""
    return worth_compiling(operands[0].size) and layout(operands) is not None


def outgrows_cache(formula: Formula, *operands: Any) -> bool:
    return operands[0].size >= 2 * PIECE and layout(operands) is not None


@twin(of=elementwise, device="cpu", when=compiles)
def elementwise_compiled(xp: ArrayModule, formula: Formula, *operands: Any) -> Any:
    return shaped(run_loop(formula, operands, "elements"), operands)


@twin(of=elementwise, device="cpu", when=outgrows_cache)
def elementwise_in_pieces(xp: ArrayModule, formula: Formula, *operands: Any) -> Any:
    return shaped(run_pieces(formula, operands), operands)


@functools.cache
def direction(axis: Axis, ndim: int) -> str | None:
    """ "rows" for a sum over the last axis, and "columns" for one over all the others."""
    axes = [] if axis is None else sorted(np.lib.array_utils.normalize_axis_tuple(axis, ndim))
    return (
        "rows" if axes == [ndim - 1] else "columns" if axes == [*range(ndim - 1)] and axes else None
    )


def sum_shape(mode: str | None, shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape[:-1], 1) if mode == "rows" else (*[1] * (len(shape) - 1), shape[-1])


def is_short_dot(axis: Axis, terms: Formula, *operands: Any) -> bool:
    a, b = operands[0], operands[-1]
    if terms is not sums.product or a.shape != b.shape or a.dtype != b.dtype or a.dtype != FLOAT32:
        return False
    mode = direction(axis, a.ndim) if a.size else None
    return bool(mode) and (a.shape[-1] if mode == "rows" else a.size // a.shape[-1]) <= SHORT_SUM


@twin(of=sum_over, device="cpu", when=is_short_dot)
def short_dot(xp: ArrayModule, axis: Axis, terms: Formula, a: Array, b: Array) -> Array:
    """As fast as a compiled loop, so loading a model's weights need not load Numba."""
    if direction(axis, a.ndim) == "rows":
        return np.vecdot(a, b)[..., None]
    width = a.shape[-1]
    dots = np.einsum("ij,ij->j", a.reshape(-1, width), b.reshape(-1, width))
    return dots.reshape(sum_shape("columns", a.shape))


def is_large_sum(axis: Axis, terms: Formula, *operands: Any) -> bool:
    x = operands[0]
    return x.size >= SHORT_SUM and bool(direction(axis, x.ndim) and layout(operands))


@twin(of=sum_over, device="cpu", when=lambda *a: is_large_sum(*a) and compiles(*a[1:]))
def sum_compiled(xp: ArrayModule, axis: Axis, terms: Formula, *operands: Any) -> Array:
    mode = direction(axis, operands[0].ndim)
    (result,) = run_loop(terms, operands, str(mode))
    return result.astype(FLOAT32, copy=False).reshape(sum_shape(mode, operands[0].shape))


@twin(of=sum_over, device="cpu", when=is_large_sum)
def sum_in_pieces(xp: ArrayModule, axis: Axis, terms: Formula, *operands: Any) -> Array:
    plan, mode = layout(operands), direction(axis, operands[0].ndim)
    assert plan
    result = np.zeros(sum_shape(mode, plan.grid))
    for key, piece in in_pieces(operands, plan):
        x = terms(np, *piece)
        if mode == "columns":
            result += np.ones(x.size // x.shape[2], FLOAT32) @ x.reshape(-1, x.shape[2])
        elif x.shape[2] <= SHORT_SUM:
            result[key] = x @ np.ones((x.shape[2], 1), FLOAT32)
        else:
            result[key] = np.ascontiguousarray(x).sum(axis=2, keepdims=True)  # added in pairs
    return result.astype(FLOAT32).reshape(sum_shape(mode, plan.shape))


@twin(of=joint_norm, device="cpu")
def norm_by_dots(xp: ArrayModule, arrays: Sequence[Array]) -> Array:
    flat = (x.ravel() for x in arrays)
    parts = (x[i : i + 4 * PIECE] for x in flat for i in range(0, x.size, 4 * PIECE))
    with np.errstate(over="ignore"):
        norm = np.sqrt(sum(float(part.dot(part)) for part in parts))
    return norm if np.isfinite(norm) else plain(joint_norm)(xp, arrays)
