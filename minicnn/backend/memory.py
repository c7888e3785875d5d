"""Where arrays lie in memory, and whether they fit."""

import ctypes
import functools
import math
import os
import platform
import weakref
from collections import deque
from typing import Any

import numpy as np

from .arrays import Array, array_module

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8
LARGE = 1 << 16  # bytes; aligning a smaller array takes longer than it saves
# Memory that comes fresh from the system is faulted in and cleared, which can double an op's time.
# glibc reuses blocks up to the largest that it has seen freed, but none of 32 MB or more.
REUSED_BY_MALLOC, MOST_KEPT = 31 << 20, 128 << 20
_idle: deque[Array] = deque(maxlen=2)


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """np.empty, starting on a cache line: vector loops are up to a third faster on such rows."""
    size = math.prod(shape) * dtype.itemsize
    if size < LARGE:
        return np.empty(shape, dtype)
    _show_malloc_a_large_block()
    memory = (
        _recycled(size + 64) if REUSED_BY_MALLOC < size < MOST_KEPT else np.empty(size + 64, "B")
    )
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))  # type: ignore[arg-type]
    return np.ndarray(shape, dtype, memory, offset=-address % 64)


@functools.cache
def _show_malloc_a_large_block() -> None:
    np.empty(REUSED_BY_MALLOC, "B")  # never touched, so it costs nothing


def _recycled(size: int) -> Array:
    """A block that goes back to `_idle` when the last array on it is gone."""
    try:
        while (block := _idle.pop()).size != size:
            pass
    except IndexError:
        block = np.empty(size, "B")
    owner = np.frombuffer(block.data, "B")  # views refer to this, not past it to the block
    weakref.finalize(owner, _idle.append, block)
    return owner


def own_copy(array: Array, dtype: Any) -> Array:
    """A copy in that dtype, on the same device."""
    xp = array_module(array)
    copy = (aligned_empty if xp is np else xp.empty)(array.shape, np.dtype(dtype))
    copy[...] = array
    return copy


def check_memory(weights: int) -> None:
    """Refuse at once what would otherwise swap or be killed minutes later."""
    if hasattr(os, "sysconf"):
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if 4 * weights > memory // 2:  # making or updating an array takes a second one
            raise MemoryError(
                f"{weights:,} weights do not fit in this machine's {memory / 2**30:.0f} GiB"
            )


@functools.cache
def keep_freed_memory() -> None:
    """glibc returns large blocks to the system, and then faults every page in again at each step.

    That costs a tenth of the training time. After this call the process stays at its peak size.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1), (M_ARENA_MAX, 1):
            ctypes.CDLL(None).mallopt(option, value)
