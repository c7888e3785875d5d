"""The best continuations of each sentence's beam, found by one warp."""

from typing import Any

import cupy
from cupyx import jit

from ..backend import Array
from .rows_cupy import WARP, device_rawkernel, rawkernel, thread


@device_rawkernel
def warp_argmax(x: Array, row: int) -> Any:
    at = cupy.int32(0)
    for w in range(cupy.int32(jit.threadIdx.x % WARP), cupy.int32(x.shape[1]), WARP):
        if x[row, w] > x[row, at]:
            at = w
    for level in range(5):
        other = jit.shfl_xor_sync(0xFFFFFFFF, at, 16 >> level)
        if x[row, other] > x[row, at] or (x[row, other] == x[row, at] and other < at):
            at = other
    jit.syncwarp()  # all have read x before one writes to it
    return at


@rawkernel
def take_best(
    scores: Array, leaders: Array, live: int, V: int, k: int, taken: float, out: Array
) -> None:
    """k times: take the best of the rows' leaders, and search that one row for a successor."""
    s, writes = thread() // WARP, jit.threadIdx.x % WARP == 0
    if s < leaders.shape[0]:
        for j in range(k):
            r = warp_argmax(leaders, s)
            row = s * live + r
            w = warp_argmax(scores, row)
            if writes:
                out[s, live + j] = scores[row, w]
                out[s, live + k + j] = r * V + w
                scores[row, w] = taken
            jit.syncwarp()
            w = warp_argmax(scores, row)
            if writes:
                leaders[s, r] = scores[row, w]
            jit.syncwarp()
