"""Where arrays lie in memory, and whether they fit."""

import ctypes
import functools
import math
import os
import platform
from typing import Any

import numpy as np

from .arrays import Array, array_module

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8
LARGE = 1 << 16  # bytes; aligning a smaller array takes longer than it saves


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """np.empty, starting on a cache line: vector loops are up to a third faster on such rows."""
    size = math.prod(shape) * dtype.itemsize
    if size < LARGE:
        return np.empty(shape, dtype)
    memory = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % 64)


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
