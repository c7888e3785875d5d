"""The kernels of rows.py for a GPU, which CuPy compiles on first use.

Each block of threads takes one token, and neighbouring threads read neighbouring numbers. Indices
are not checked, since that would wait for the GPU: routing cannot leave its table, and token ids
are checked on the CPU.
"""

import warnings
from typing import Any

from cupyx import jit

from .arrays import Array

WARP, BLOCK = 32, 256
warnings.filterwarnings("ignore", "cupyx.jit.rawkernel is experimental")


@jit.rawkernel()
def dot_kernel(x: Array, table: Array, ids: Array, out: Array, picks: int, width: int) -> None:
    t, lane = jit.blockIdx.x // picks, jit.threadIdx.x
    j = jit.blockIdx.x % picks
    i, total = ids[t, j], out[t, j]
    for h in range(lane, width, WARP):
        total += x[t, h] * table[i, h]
    for level in range(5):  # the 32 partial sums, added in pairs
        total += jit.shfl_xor_sync(0xFFFFFFFF, total, 16 >> level)
    if lane == 0:
        out[t, j] = total


@jit.rawkernel()
def sum_kernel(
    weights: Array, table: Array, ids: Array, out: Array, picks: int, width: int
) -> None:
    t = jit.blockIdx.x
    for h in range(jit.threadIdx.x, width, BLOCK):
        total = weights[t, 0] * table[ids[t, 0], h]
        for j in range(1, picks):
            total += weights[t, j] * table[ids[t, j], h]
        out[t, h] = total


@jit.rawkernel()
def scatter_kernel(
    weights: Array, x: Array, ids: Array, out: Array, picks: int, width: int
) -> None:
    t = jit.blockIdx.x
    for h in range(jit.threadIdx.x, width, BLOCK):
        for j in range(picks):  # tokens share rows, so the order of these sums varies between runs
            jit.atomic_add(out, (ids[t, j], h), weights[t, j] * x[t, h])


def gather_dot(x: Array, table: Array, ids: Array, out: Array) -> None:
    out.fill(0)
    _launch(dot_kernel, ids.size, WARP, x, table, ids, out)


def gather_sum(weights: Array, table: Array, ids: Array, out: Array) -> None:
    _launch(sum_kernel, len(ids), BLOCK, weights, table, ids, out)


def scatter_sum(weights: Array, x: Array, ids: Array, out: Array, *_share: int) -> None:
    _launch(scatter_kernel, len(ids), BLOCK, weights, x, ids, out)


def _launch(kernel: Any, blocks: int, threads: int, *arrays: Array) -> None:
    picks, width = arrays[2].shape[1], arrays[1].shape[1]
    if blocks:
        kernel((blocks,), (threads,), (*arrays, picks, width))
