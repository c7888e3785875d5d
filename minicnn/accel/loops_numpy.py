"""An elementwise formula as NumPy calls that write over what is no longer needed."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..backend import Array
from .tracing import trace


def where(condition: Array, a: Array, b: Array, out: Array) -> Array:
    """Several times faster than np.where, for a mask that seldom chooses b."""
    if out is None:
        return np.where(condition, a, b)
    if out is not a:
        out[...] = a
    if condition.shape[-1] == 1 and not np.ndim(b):
        out[np.broadcast_to(~condition[..., 0], out.shape[:-1])] = b
    elif not condition.all():
        np.copyto(out, b, where=~condition)
    return out


@functools.cache
def program(formula: Callable[..., Any], operands: int) -> tuple[list[Any], int]:
    """For each step: its function, its arguments, those that die with it, which result it is."""
    steps, results = trace(formula, operands)
    last_use = {x: i for i, step in enumerate(steps) for x in step.arguments if type(x) is int}
    lines = []
    for i, (name, arguments) in enumerate(steps):
        spare = arguments[1:2] if name == "where" else arguments
        dying = [x for x in spare if type(x) is int and x >= operands and last_use[x] == i]
        lines.append(
            (
                where if name == "where" else getattr(np, name),
                [x if type(x) is int else np.float32(x) for x in arguments],
                [x for x in dying if x not in results],
                results.index(operands + i) if operands + i in results else None,
            )
        )
    return lines, len(results)


@np.errstate(over="ignore")  # as in a compiled loop
def evaluate(formula: Callable[..., Any], operands: Sequence[Any], into: Sequence[Array]) -> None:
    values = [np.float32(x) if type(x) is float else x for x in operands]
    for function, arguments, dying, result in program(formula, len(operands))[0]:
        out = None if result is None else into[result]
        for x in dying:
            out = values[x] if out is None and values[x].shape == into[0].shape else out
        values.append(function(*[values[x] if type(x) is int else x for x in arguments], out=out))
        for x in dying:
            values[x] = None
