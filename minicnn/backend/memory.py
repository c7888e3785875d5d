"""Where arrays lie in memory."""

import ctypes
import functools
import math
import platform
from typing import Any

import numpy as np

from .arrays import Array, ArrayModule, array_module

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8

# glibc reuses blocks up to the largest size freed so far, 32 MB at most, and faults larger ones in
# afresh, which can double the time of an op. This block is never touched, so it costs nothing.
np.empty(31 << 20, np.uint8)


def aligned_empty(xp: ArrayModule, shape: tuple[int, ...], dtype: Any) -> Array:
    """xp.empty, starting on a cache line: the tree kernels are a third faster on such rows."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if xp is not np or size < 1 << 16:
        return xp.empty(shape, dtype)
    memory = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % 64)


def aligned_copy(array: Array, dtype: Any) -> Array:
    copy = aligned_empty(array_module(array), array.shape, dtype)
    copy[...] = array
    return copy


@functools.cache
def keep_freed_memory() -> None:
    """glibc returns large blocks to the system, and then faults every page in again at each step.

    That costs a tenth of the training time. After this call the process stays at its peak size.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1), (M_ARENA_MAX, 1):
            ctypes.CDLL(None).mallopt(option, value)
