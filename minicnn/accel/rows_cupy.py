"""A tree's descent and the three products on picked rows, as kernels that CuPy compiles.

Neighbouring threads read neighbouring numbers. A team of 2^halvings threads, at most a warp, takes
one dot product or one descent. A block takes one token's sum.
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
def thread() -> Any:
    return cupy.int64(jit.blockIdx.x) * BLOCK + cupy.int64(jit.threadIdx.x)


@device_rawkernel
def team_dot(x: Array, table: Array, t: int, i: int, halvings: int, total: Any) -> Any:
    """x[t] · table[i], in every thread of the team. `total` starts as a zero of their type."""
    team = cupy.int64(1) << halvings
    for h in range(thread() % team, cupy.int64(x.shape[1]), team):
        total += x[t, h] * table[i, h]
    for level in range(halvings):  # the partial sums, added in pairs
        total += jit.shfl_xor_sync(0xFFFFFFFF, total, cupy.int32(1) << cupy.int32(level))
    return total


@device_rawkernel
def job(halvings: int, count: int) -> Any:
    """A warp's threads all take part in a shuffle, so teams beyond the end repeat the last job."""
    return min(thread() >> halvings, count - 1)


@rawkernel
def route(
    x: Array,
    w: Array,
    bias: Array,
    K: int,
    D: int,
    rows: Array,
    logits: Array,
    halvings: int,
    zero: Any,
) -> None:
    descent = job(halvings, x.shape[0] * K)
    t, tree = descent // K, descent % K
    root = tree * ((cupy.int64(1) << D) - 1)
    i = root
    for j in range(tree * D, (tree + 1) * D):
        logit = team_dot(x, w, t, i, halvings, zero) + bias[i]
        if thread() == descent << halvings:
            rows[t, j] = i
            logits[t, j] = logit
        i = 2 * i - root + 1 + cupy.int64(logit > 0)


@rawkernel
def gather_dot(
    x: Array, table: Array, ids: Array, picks: int, out: Array, halvings: int, zero: Any
) -> None:
    dot = job(halvings, x.shape[0] * picks)
    t, j = dot // picks, dot % picks
    total = team_dot(x, table, t, ids[t, j], halvings, zero)
    if thread() == dot << halvings:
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


def launch_teams(function: Any, jobs: int, x: Array, *arguments: Any) -> None:
    """Each thread gets 16 numbers of a row of x, or more if a whole warp shares it."""
    halvings = min((x.shape[1] // 32).bit_length(), 5)
    launch(function, jobs << halvings, x, *arguments, halvings, x.dtype.type(0))
