"""Formulas say what to compute. A faster twin, registered from accel/, may say how."""

import functools
import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from .arrays import ArrayModule

Function = TypeVar("Function", bound=Callable[..., Any])
LIBRARIES = {"cpu": "numpy", "gpu": "cupy"}


class Twin(NamedTuple):
    fast: Callable[..., Any]
    of: Callable[..., Any]
    device: str
    when: Callable[..., Any]


TWINS: list[Twin] = []
FORMULAS: list[Callable[..., Any]] = []
enabled = ContextVar("twins", default=os.environ.get("MINICNN_ACCEL") != "0")


def tunable(definition: Function) -> Function:
    """Let twins stand in for `definition(xp, *arguments)`."""
    twins: dict[str, list[Twin]] = {"numpy": [], "cupy": []}

    @functools.wraps(definition)
    def call(xp: ArrayModule, *arguments: Any, **options: Any) -> Any:
        if enabled.get():
            for fast, _, _, when in twins[xp.__name__]:
                if when(*arguments):
                    return fast(xp, *arguments, **options)
        return definition(xp, *arguments, **options)

    call.twins = twins  # type: ignore[attr-defined]
    return call  # type: ignore[return-value]


def plain(function: Function) -> Function:
    """A tunable function without its own twins."""
    return function.__wrapped__  # type: ignore[attr-defined]


def twin(of: Any, device: str, when: Callable[..., Any] = lambda *_: True) -> Any:
    """Run this in place of `of` on that device, `when(*arguments)`. The first to accept runs."""

    def register(fast: Function) -> Function:
        TWINS.append(Twin(fast, of, device, when))
        of.twins[LIBRARIES[device]].append(TWINS[-1])
        return fast

    return register


@tunable
def elementwise(xp: ArrayModule, formula: Callable[..., Any], *operands: Any) -> Any:
    return formula(xp, *operands)


def kernel(formula: Function) -> Function:
    """Mark `formula(xp, *operands)` as elementwise, so that it may run as one loop.

    Operands are arrays that broadcast, or Python numbers. Each result has the full shape. The
    formula may not branch on a value, other than by `xp.where`, nor call another kernel.
    """
    FORMULAS.append(formula)

    @functools.wraps(formula)
    def call(xp: ArrayModule, *operands: Any) -> Any:
        return elementwise(xp, formula, *operands)

    return call  # type: ignore[return-value]
