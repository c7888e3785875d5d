"""Elementwise formulas on the CPU: as one compiled loop, or in place on cache-sized pieces."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array, ArrayModule, parallel_map, thread_count
from ..backend.memory import aligned_empty
from ..backend.twins import elementwise
from . import loops_numpy
from .switches import numba_module, numba_twin, worth_compiling

Formula = Callable[..., Any]
FLOAT32 = np.dtype(np.float32)
IN_PLACE = 1 << 14  # elements; for fewer, new arrays cost less than the bookkeeping
PIECE = 1 << 18  # elements; smaller pieces lose more to the interpreter lock than they gain
THREADED = 1 << 20  # elements; waking a thread takes as long as a pass over a third of that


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
    shapes, types = zip(*filter(None, forms))
    if set(types) - {np.dtype(bool)} != {FLOAT32}:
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


def run_loop(formula: Formula, operands: Any, plan: Layout, mode: str, into: Any = ()) -> Any:
    """The results as (blocks, rows, columns). A `mode` that adds up needs them in `into`."""
    loop, count = numba_module("loops").compiled(formula, plan.kinds, mode)
    blocks, rows, columns = plan.grid
    arguments = list(into := into or [aligned_empty(plan.grid, FLOAT32) for _ in range(count)])
    for x, grid in zip(operands, plan.grids):
        if grid:
            x = x.reshape(grid)
            x = x if x.strides[2] == x.itemsize else x.copy()
        arguments.append(x)
    if plan.size < THREADED or mode == "columns":
        loop(0, blocks * rows, rows, columns, *arguments)
    else:
        parallel_map(lambda span: loop(*span, rows, columns, *arguments), spans(blocks * rows))
    return into


def spans(count: int) -> list[tuple[int, int]]:
    """range(count), cut into a part for each thread."""
    parts = thread_count()
    return [(count * i // parts, count * (i + 1) // parts) for i in range(parts)]


def in_pieces(operands: Sequence[Any], plan: Layout, most_rows: int) -> Iterator[tuple[Any, Any]]:
    """A key into the grid, and the operands there."""
    blocks, rows, columns = plan.grid
    arrays = [x if grid is None else x.reshape(grid) for x, grid in zip(operands, plan.grids)]
    height = max(1, min(PIECE // columns, most_rows))
    depth = max(1, height // rows)
    for b in range(0, blocks, depth):
        for i in range(0, rows, height):
            key = slice(b, b + depth), slice(i, i + height)
            yield key, [x if type(x) is float else x[_broadcast(key, x)] for x in arrays]


def _broadcast(key: tuple[slice, slice], x: Array) -> tuple[slice, slice]:
    return key[0] if len(x) > 1 else slice(None), key[1] if x.shape[1] > 1 else slice(None)


def fill(formula: Formula, operands: Sequence[Any], plan: Layout) -> list[Array]:
    """The formula's results as (blocks, rows, columns)."""
    if worth_compiling(plan.size):
        return run_loop(formula, operands, plan, "elements")
    count = loops_numpy.program(formula, len(operands))[1]
    into = [aligned_empty(plan.grid, FLOAT32) for _ in range(count)]

    def evaluate(job: tuple[Any, Any]) -> None:
        loops_numpy.evaluate(formula, job[1], [whole[job[0]] for whole in into])

    parallel_map(evaluate, list(in_pieces(operands, plan, PIECE)), plan.size >= THREADED)
    return into


def is_large(formula: Formula, x: Array, *_: Any) -> bool:
    """A formula's first operand has the full size, as a rule."""
    return x.dtype is FLOAT32 and (x.size >= IN_PLACE or worth_compiling(x.size))


@numba_twin(of=elementwise, when=is_large)
def elementwise_in_one_pass(xp: ArrayModule, formula: Formula, *operands: Any) -> Any:
    if not (plan := layout(operands)) or not plan.size:
        return formula(xp, *operands)
    results = [x.reshape(plan.shape) for x in fill(formula, operands, plan)]
    return tuple(results) if len(results) > 1 else results[0]
