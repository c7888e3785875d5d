"""Hold the twins to the plain formulas: run the same work with and without them, and compare."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..backend import Array, seeded, to_device
from ..backend.twins import LIBRARIES, TWINS, Twin, elementwise
from .switches import disabled, sustained, without_numba

TOLERANCE = 2e-5  # of an array's largest element: float32's rounding, over a few hundred terms


@contextlib.contextmanager
def twins_that_ran() -> Iterator[set[Any]]:
    """Yields a set, which gets each twin that runs, and each `@kernel` formula that one runs."""
    ran: set[Any] = set()

    def noted(twin: Twin, xp: Any, *arguments: Any, **options: Any) -> Any:
        ran.update([twin, arguments[0]] if twin.of is elementwise else [twin])
        return twin.fast(xp, *arguments, **options)

    lists = [twin.of.twins[LIBRARIES[twin.device]] for twin in TWINS]  # type: ignore[attr-defined]
    saved = [list(listed) for listed in lists]
    try:
        for listed, twins in zip(lists, saved):
            listed[:] = [twin._replace(fast=functools.partial(noted, twin)) for twin in twins]
        yield ran
    finally:
        for listed, twins in zip(lists, saved):
            listed[:] = twins


def largest_gap(work: Callable[[], Sequence[Array]]) -> float:
    """How far the results of `work` move, relatively, with Numba's twins or with the others."""
    results = []
    for mode in disabled, sustained, without_numba:
        with mode(), seeded(0):
            results.append([to_device(x, "cpu") for x in work()])
    return float(
        np.max([_gap(x, arrays[0]) for arrays in zip(*results, strict=True) for x in arrays[1:]])
    )


def _gap(fast: Array, plain: Array) -> float:
    if fast.shape != plain.shape or fast.dtype != plain.dtype:
        return np.inf
    return abs(fast - plain).max(initial=0) / (abs(plain).max(initial=0) or 1)
