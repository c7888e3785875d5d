"""A tree's descent and the three products on picked rows, as kernels that CuPy compiles.

Neighbouring threads read neighbouring numbers. A warp takes one dot product, or one descent; a
block takes one token's sum.
"""

import warnings
from typing import Any

import cupy
from cupyx import jit

from ..backend import Array

WARP, BLOCK = 32, 128
with warnings.catch_warnings(action="ignore", category=FutureWarning):  # "experimental"
    rawkernel, device_rawkernel = jit.rawkernel(), jit.rawkernel(device=True)


@device_rawkernel
def warp_dot(x: Array, table: Array, t: int, i: int, total: Any) -> Any:
    """x[t] · table[i], in every thread of the warp. `total` starts as a zero of their type."""
    for h in range(cupy.int64(jit.threadIdx.x % WARP), cupy.int64(x.shape[1]), WARP):
        total += x[t, h] * table[i, h]
    for level in range(5):  # the 32 partial sums, added in pairs
        total += jit.shfl_xor_sync(0xFFFFFFFF, total, 16 >> level)
    return total


@device_rawkernel
def warp_number() -> Any:
    return cupy.int64(jit.blockIdx.x) * (BLOCK // WARP) + cupy.int64(jit.threadIdx.x // WARP)


@rawkernel
def route(
    x: Array, w: Array, bias: Array, K: int, D: int, zero: Any, rows: Array, logits: Array
) -> None:
    t, tree = warp_number() // K, warp_number() % K
    if t < x.shape[0]:
        root = tree * ((cupy.int64(1) << D) - 1)
        i = root
        for j in range(tree * D, (tree + 1) * D):
            logit = warp_dot(x, w, t, i, zero) + bias[i]
            if jit.threadIdx.x % WARP == 0:
                rows[t, j] = i
                logits[t, j] = logit
            i = 2 * i - root + 1 + cupy.int64(logit > 0)


@rawkernel
def gather_dot(x: Array, table: Array, ids: Array, picks: int, zero: Any, out: Array) -> None:
    t, j = warp_number() // picks, warp_number() % picks
    if t < x.shape[0]:
        total = warp_dot(x, table, t, ids[t, j], zero)
        if jit.threadIdx.x % WARP == 0:
            out[t, j] = total


@rawkernel
def gather_sum(weights: Array, table: Array, ids: Array, out: Array) -> None:
    t = cupy.int64(jit.blockIdx.x)
    for h in range(cupy.int64(jit.threadIdx.x), cupy.int64(out.shape[1]), BLOCK):
        total = weights[t, 0] * table[ids[t, 0], h]
        for j in range(1, cupy.int64(ids.shape[1])):
            total += weights[t, j] * table[ids[t, j], h]
        out[t, h] = total


@rawkernel
def scatter_sum(weights: Array, x: Array, ids: Array, out: Array) -> None:
    t = cupy.int64(jit.blockIdx.x)
    for h in range(cupy.int64(jit.threadIdx.x), cupy.int64(out.shape[1]), BLOCK):
        for j in range(ids.shape[1]):  # tokens share rows, so the order of these sums varies
            jit.atomic_add(out, (ids[t, j], h), weights[t, j] * x[t, h])


def launch(function: Any, threads: int, *arguments: Any) -> None:
    if threads:
        arguments = tuple(cupy.int64(x) if type(x) is int else x for x in arguments)
        function((-(-threads // BLOCK),), (BLOCK,), arguments)
