"""Use every core, and stay in its cache.

NumPy threads its matrix products and nothing else. It does release the interpreter lock, though,
so giving each core its own rows, and a one-thread BLAS, runs all of the work in parallel.
"""

import functools
import math
import os
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from pathlib import Path
from typing import Any, TypeVar

from .arrays import Array, device_of
from .context import setting

Item = TypeVar("Item")
Result = TypeVar("Result")

CACHE_BYTES = 1 << 20  # smaller pieces lose more to the interpreter lock than they gain in cache
CGROUPS = Path("/sys/fs/cgroup")
_cores_taken = threading.Lock()
_alone = ContextVar("alone", default=False)  # whether this thread has just one core


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@functools.cache
def _pool(process: int) -> Any:
    """Kept, since starting threads takes 0.4 ms. A forked process needs one of its own."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(os.cpu_count())


@functools.cache
def usable_cores() -> int:
    """The cores that this process may run on, or its container's share of their time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    group = _words(Path("/proc/self/cgroup"))[-1:] or ["/"]
    own = CGROUPS / group[0].rpartition(":")[2].lstrip("/")
    for folder in own, *own.parents, CGROUPS / "cpu":  # the last is version 1's
        files = ["cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"]
        quota = [word for name in files for word in _words(folder / name)]
        if quota and quota[0].isdigit():
            limits.append(math.ceil(int(quota[0]) / int(quota[1])))
    return min(limits)


def _words(path: Path) -> list[str]:
    return path.read_text().split() if os.access(path, os.R_OK) else []


def thread_count() -> int:
    """As many as the BLAS would use, so OMP_NUM_THREADS governs both, and at most the cores."""
    if _alone.get():
        return 1
    return min([usable_cores(), *(pool.num_threads for pool in _blas().lib_controllers)])


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], worthwhile: bool = True
) -> list[Result]:
    """[function(item) for item in items], on all cores unless an outer call already has them."""
    if not worthwhile or len(items) < 2 or not _cores_taken.acquire(blocking=False):
        return [function(item) for item in items]
    results, waiting, libraries = {}, enumerate(items), _blas().lib_controllers

    def limit(counts: list[int]) -> None:
        for library, count in zip(libraries, counts):
            library.set_num_threads(count)

    def work() -> None:
        try:
            limit([1] * len(libraries))  # MKL and OpenMP keep one for each thread
            with setting(_alone, True):
                for i, item in waiting:
                    results[i] = function(item)
        finally:
            list(waiting)  # after an error, the other threads start nothing new

    jobs, limits = [], [library.num_threads for library in libraries]
    try:
        helpers = range(min(thread_count(), len(items)) - 1)
        limit([1] * len(libraries))  # OpenBLAS's one limit belongs to the first thread that sets it
        for _ in helpers:
            # The context carries no_grad into the threads.
            jobs.append(_pool(os.getpid()).submit(copy_context().run, work))
        work()
    finally:
        try:
            for job in jobs:
                job.exception()  # waits for it, even if our own share failed
        finally:
            limit(limits)
            _cores_taken.release()
    for job in jobs:
        job.result()  # raises its error, if any
    return [results[i] for i in range(len(items))]


def pieces(array: Array, size: int = CACHE_BYTES) -> list[slice]:
    """Slices of about `size` bytes along the first axis. A GPU is fastest with a single one."""
    if array.nbytes <= size or device_of(array) == "gpu":
        return [slice(None)]
    rows = max(1, size * len(array) // array.nbytes)
    return [slice(start, start + rows) for start in range(0, len(array), rows)]
