"""Which twins may run."""

import functools
import importlib
import importlib.util
import logging
import math
import pickle
from contextvars import ContextVar
from typing import Any

from ..backend import setting, twins

# Elements. Loading Numba takes half a second, which one small call cannot win back. The choice
# never depends on what ran before, or a resumed run would round differently from an unbroken one.
_least_compiled: ContextVar[float] = ContextVar("least_compiled", default=1 << 17)
_numba_allowed = ContextVar("numba_allowed", default=True)
_failures: list[str] = []


def disabled() -> Any:
    """A block in which only the plain formulas run. MINICNN_ACCEL=0 does that for a process."""
    return setting(twins.enabled, False)


def without_numba() -> Any:
    """A block that runs as if the `fast` extra were not installed."""
    return setting(_numba_allowed, False)


def sustained() -> Any:
    """A block of work that will be repeated often, so that compiling pays for small arrays too."""
    return setting(_least_compiled, 1 << 11)


def brief() -> Any:
    """A block of work that is over before compiling its elementwise formulas could pay."""
    return setting(_least_compiled, math.inf)


def worth_compiling(size: int) -> bool:
    return size >= _least_compiled.get() and has_numba()


def has_numba() -> bool:
    return _numba_allowed.get() and _numba_imports() and not _failures


@functools.cache
def _numba_imports() -> bool:
    if not importlib.util.find_spec("numba"):
        return False
    try:
        numba_module("loops")
    except Exception as error:
        _give_up(error)
    return True


def _give_up(error: Exception) -> None:
    _failures.append(str(error).strip().partition("\n")[0])
    if len(_failures) == 1:
        logging.getLogger("minicnn").warning(f"going on without Numba, which fails: {_failures[0]}")


def numba_twin(of: Any, when: Any) -> Any:
    """A twin that may compile. If Numba's cache is damaged or its disk full, another one runs."""

    def register(fast: Any) -> Any:
        @functools.wraps(fast)
        def guarded(*arguments: Any) -> Any:
            try:
                return fast(*arguments)
            except (OSError, EOFError, pickle.UnpicklingError) as error:
                _give_up(error)
                return of(*arguments)

        return twins.twin(of, "cpu", when)(guarded)

    return register


@functools.cache
def numba_module(name: str) -> Any:
    return importlib.import_module(f".{name}_numba", __package__)


@functools.cache
def cupy_module(name: str) -> Any:
    return importlib.import_module(f".{name}_cupy", __package__)
