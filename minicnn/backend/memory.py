"""Let the process reuse the memory that its arrays free."""

import ctypes
import functools
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8


@functools.cache
def keep_freed_memory() -> None:
    """glibc returns large blocks to the system, and then faults every page in again at each step.

    That costs a tenth of the training time. After this call the process stays at its peak size.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1), (M_ARENA_MAX, 1):
            ctypes.CDLL(None).mallopt(option, value)
