"""Turn an elementwise formula into lines of Python on float32 numbers, by running it on names."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


class Trace:
    """Stands in for NumPy: each function writes one line, and returns the name of its result."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.__name__ = "numpy"

    def write(self, template: str, *operands: Any) -> "Name":
        texts = (x.text if isinstance(x, Name) else f"float32({float(x)!r})" for x in operands)
        self.lines.append(f"v{len(self.lines)} = {template.format(*texts)}")
        return Name(self, f"v{len(self.lines) - 1}")

    def __getattr__(self, function: str) -> Callable[..., "Name"]:
        return lambda *operands: self.write(FUNCTIONS[function], *operands)


class Name:
    """Stands in for a large float32 array."""

    dtype, size = np.dtype(np.float32), math.inf

    def __init__(self, trace: Trace, text: str) -> None:
        self.trace, self.text = trace, text

    def __bool__(self) -> bool:
        raise TypeError("an elementwise formula can branch only by xp.where")


FUNCTIONS = {
    "exp": "exp({0})",
    "tanh": "tanh({0})",
    "sqrt": "sqrt({0})",
    "where": "{1} if {0} else {2}",
    "minimum": "{1} if {0} > {1} else {0}",  # which keeps a NaN in the first operand
    "maximum": "{1} if {0} < {1} else {0}",
}
OPERATORS = {"neg": "-{0}", "eq": "{0} == {1}", "ge": "{0} >= {1}", "gt": "{0} > {1}"}
for name, sign in {"add": "+", "sub": "-", "mul": "*", "truediv": "/"}.items():
    OPERATORS |= {name: f"{{0}} {sign} {{1}}", "r" + name: f"{{1}} {sign} {{0}}"}
for name, text in OPERATORS.items():
    setattr(Name, f"__{name}__", lambda x, *y, text=text: x.trace.write(text, x, *y))


def trace(formula: Callable[..., Any], operands: Sequence[str]) -> tuple[list[str], list[str]]:
    """The lines that compute the formula of these expressions, and the names of its results."""
    xp = Trace()
    results = formula(xp, *(xp.write(text) for text in operands))
    return xp.lines, [x.text for x in (results if isinstance(results, tuple) else [results])]
