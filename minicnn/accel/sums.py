"""Sums over the last axis, or over all the others, on the CPU. Long ones end in float64."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backend import (
    Array,
    ArrayModule,
    Axis,
    itself,
    joint_norm,
    log_sum_exp,
    parallel_map,
    pieces,
    sum_over,
)
from ..backend.sums import product
from ..backend.twins import plain, twin
from . import loops_numpy
from .elementwise import FLOAT32, PIECE, Formula, in_pieces, layout, run_loop
from .switches import numba_twin, worth_compiling

SHORT = 1 << 11  # terms, which float32 adds up well enough in any order
ONES = np.ones(SHORT, np.float32)


@functools.cache
def direction(axis: Axis, ndim: int) -> str | None:
    """Is it a sum of "rows", over the last axis, or of "columns", over all the others?"""
    axes = [] if axis is None else sorted(np.lib.array_utils.normalize_axis_tuple(axis, ndim))
    if axes == [ndim - 1]:
        return "rows"
    return "columns" if axes and axes == [*range(ndim - 1)] else None


def term_count(axis: Axis, x: Array) -> float:
    """Infinite unless the sum has one of those directions."""
    mode = direction(axis, x.ndim) if x.size else None
    return {"rows": x.shape[-1], "columns": x.size // x.shape[-1]}[mode] if mode else np.inf


def sum_shape(mode: str | None, shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape[:-1], 1) if mode == "rows" else (1,) * (len(shape) - 1) + shape[-1:]


def is_short(axis: Axis, terms: Formula, *operands: Any) -> bool:
    a, b = operands[0], operands[-1]
    alike = terms in (itself, product) and a.shape == b.shape and a.dtype is b.dtype is FLOAT32
    return alike and term_count(axis, a) <= SHORT


@twin(of=sum_over, device="cpu", when=is_short)
def short_sum(xp: ArrayModule, axis: Axis, terms: Formula, x: Array, *factor: Array) -> Array:
    """As fast as a compiled loop, so that opening a model need not load Numba."""
    mode, rows = direction(axis, x.ndim), x.reshape(-1, x.shape[-1])
    if factor:
        other = factor[0].reshape(rows.shape)
        found = np.vecdot(rows, other) if mode == "rows" else np.einsum("ij,ij->j", rows, other)
    else:
        found = rows @ ONES[: rows.shape[1]] if mode == "rows" else ONES[: len(rows)] @ rows
    return found.reshape(sum_shape(mode, x.shape))


def is_large(axis: Axis, terms: Formula, *operands: Any) -> bool:
    x = operands[0]
    return x.size >= SHORT and bool(direction(axis, x.ndim) and layout(operands))


@numba_twin(of=sum_over, when=is_large)
def sum_in_one_pass(xp: ArrayModule, axis: Axis, terms: Formula, *operands: Any) -> Array:
    plan, mode = layout(operands), direction(axis, operands[0].ndim)
    assert plan and mode
    result = np.zeros(sum_shape(mode, plan.grid))
    if worth_compiling(plan.size):
        run_loop(terms, operands, plan, mode, [result])
    else:
        for key, piece in in_pieces(operands, plan, SHORT):
            x = piece[0]
            if terms is not itself:
                loops_numpy.evaluate(terms, piece, [x := np.empty(x.shape, FLOAT32)])
            if mode == "columns":
                result += short_sum(np, (0, 1), itself, x)
            elif x.shape[2] <= SHORT:
                result[key] = short_sum(np, 2, itself, x)
            else:
                result[key] = np.ascontiguousarray(x).sum(axis=2, keepdims=True)  # added in pairs
    return result.astype(FLOAT32).reshape(sum_shape(mode, plan.shape))


@twin(of=log_sum_exp, device="cpu", when=lambda x, axis: x.size > 4 * PIECE and axis == -1)
def log_sum_exp_in_pieces(xp: ArrayModule, x: Array, axis: Axis) -> tuple[Array, ...]:
    """Each piece is still in the cache for the second of the two passes."""
    rows = x.reshape(-1, x.shape[-1])
    parts = parallel_map(lambda part: plain(log_sum_exp)(np, rows[part], -1), pieces(rows, 1 << 21))
    return tuple(np.concatenate(found).reshape(*x.shape[:-1], 1) for found in zip(*parts))


@twin(of=joint_norm, device="cpu")
@np.errstate(over="ignore")
def norm_by_dots(xp: ArrayModule, arrays: Sequence[Array]) -> Array:
    """By rows that are too short to wake the BLAS's threads, whose caches lack the arrays."""
    squares = 0.0
    for x in (x.ravel() for x in arrays):
        if whole := x.size - x.size % SHORT:
            rows, x = x[:whole].reshape(-1, SHORT), x[whole:]
            squares += sum(np.vecdot(rows, rows).tolist())
        squares += float(x.dot(x))
    norm = np.sqrt(squares)
    return norm if np.isfinite(norm) else plain(joint_norm)(xp, arrays)
