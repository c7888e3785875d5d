"""Find the steps of an elementwise formula, by running it on names in place of arrays."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Step(NamedTuple):
    """Operands and then steps are numbered from 0. An argument is such a number, or a float."""

    function: str  # its name in NumPy
    arguments: tuple[int | float, ...]


class Trace:
    """Stands in for NumPy: each function notes a step, and returns the name of its result."""

    def __init__(self, operands: int) -> None:
        self.__name__, self.first = "numpy", operands
        self.steps: list[Step] = []

    def note(self, function: str, *arguments: Any) -> "Name":
        known = (x.number if isinstance(x, Name) else float(x) for x in arguments)
        self.steps.append(Step(function, tuple(known)))
        return Name(self, self.first + len(self.steps) - 1)

    def __getattr__(self, function: str) -> Callable[..., "Name"]:
        return functools.partial(self.note, function)


class Name:
    """Stands in for a large float32 array."""

    dtype, size = np.dtype(np.float32), math.inf

    def __init__(self, xp: Trace, number: int) -> None:
        self.xp, self.number = xp, number

    def __bool__(self) -> bool:
        raise TypeError("an elementwise formula can branch only by xp.where")


OPERATORS = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide"}
for name, function in (OPERATORS | {"neg": "negative"}).items():
    setattr(Name, f"__{name}__", lambda x, *y, f=function: x.xp.note(f, x, *y))
    setattr(Name, f"__r{name}__", lambda x, y, f=function: x.xp.note(f, y, x))


@functools.cache
def trace(formula: Callable[..., Any], operands: int) -> tuple[list[Step], list[int]]:
    """The steps, and the numbers of those that give the results."""
    xp = Trace(operands)
    results = formula(xp, *(Name(xp, i) for i in range(operands)))
    results = results if isinstance(results, tuple) else (results,)
    return xp.steps, [(xp.positive(x) if x.number < operands else x).number for x in results]
