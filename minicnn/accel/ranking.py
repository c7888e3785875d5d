"""The best continuations of a beam, without ranking every token."""

import contextlib
import functools
from typing import Any

import numpy as np

from ..backend import Array, ArrayModule, cupy, sum_over
from ..backend.ranking import Ranking, best_continuations
from ..backend.special import shifted_exp
from ..backend.twins import twin
from ..ids import EOS, PAD
from .switches import without_numba

LANES = 512
THREADS, MOST_LIVE, REALS = 256, 512, {"float32": "float", "float64": "double"}


@twin(of=best_continuations, device="cpu", when=lambda x, _, k: k <= LANES < x.shape[2] // 2)
def by_lanes(xp: ArrayModule, logits: Array, totals: Array, k: int) -> Ranking:
    """Token w runs in lane w mod LANES, so elementwise maxima find the leader of every lane.

    The best k tokens lie in the k lanes with the best leaders.
    """
    (S, live, V), x = logits.shape, logits.reshape(totals.size, -1)
    whole = V - V % LANES
    leaders = x[:, :whole].reshape(len(x), -1, LANES).max(axis=1)
    np.maximum(leaders[:, : V - whole], x[:, whole:], out=leaders[:, : V - whole])
    top = leaders.max(axis=1, keepdims=True)
    with without_numba() if S == 1 else contextlib.nullcontext():  # one sentence never repays it
        log_totals = (top + np.log(sum_over(np, -1, shifted_exp, x, top), dtype=float))[:, 0]
    for banned in PAD, EOS:
        leaders[:, banned] = x[:, banned + LANES :: LANES].max(axis=1)

    offsets = totals.ravel() - log_totals
    lanes = _highest((leaders + offsets[:, None]).reshape(S, -1), k)[:, :, None]
    rows = lanes // LANES + live * np.arange(S)[:, None, None]
    tokens = lanes % LANES + np.arange(0, V, LANES)
    allowed = (tokens < V) & (tokens != PAD) & (tokens != EOS)
    scores = np.where(allowed, x[rows, tokens * allowed] + offsets[rows], -np.inf).reshape(S, -1)
    places = (rows % live * V + tokens * allowed).reshape(S, -1)
    best = np.arange(S)[:, None], _highest(scores, k)
    return (x[:, EOS] + offsets).reshape(S, live), scores[best], places[best]


def _highest(scores: Array, k: int) -> Array:
    return np.argpartition(scores, -k, axis=1)[:, -k:]


# A block of threads takes one sentence. It finds the leader of each row; then, k times, it takes
# the best leader and searches that one row for a successor.
SOURCE = r"""
struct Pick { double value; int at; };
#define NONE Pick{-__longlong_as_double(0x7ff0000000000000LL), 1 << 30}

__device__ bool beats(Pick a, Pick b) {
    return a.value > b.value || (a.value == b.value && a.at < b.at);
}

// The best of all threads' picks, or the sum of their values.
__device__ Pick combine(Pick mine, bool add) {
    __shared__ Pick all[THREADS];
    all[threadIdx.x] = mine;
    __syncthreads();
    for (int half = THREADS / 2; half; half /= 2) {
        if (threadIdx.x < half) {
            Pick other = all[threadIdx.x + half];
            if (add) all[threadIdx.x].value += other.value;
            else if (beats(other, all[threadIdx.x])) all[threadIdx.x] = other;
        }
        __syncthreads();
    }
    mine = all[0];
    __syncthreads();
    return mine;
}

__device__ Pick successor(const Real* row, int V, Pick last) {
    Pick best = NONE;
    for (int w = threadIdx.x; w < V; w += THREADS) {
        Pick here{row[w], w};
        if (w != PAD && w != EOS && beats(last, here) && beats(here, best)) best = here;
    }
    return combine(best, false);
}

extern "C" __global__ void rank(
    const Real* x, const double* totals, double* out, int live, int V, int k
) {
    __shared__ Pick leaders[MOST_LIVE];
    __shared__ double offsets[MOST_LIVE];
    x += (long long)blockIdx.x * live * V;
    out += blockIdx.x * (live + 2 * k);
    for (int r = 0; r < live; r++) {
        const Real* row = x + (long long)r * V;
        Pick leader = successor(row, V, Pick{-NONE.value, -1});
        Real top = fmax(leader.value, fmax((double)row[PAD], (double)row[EOS]));
        double sum = 0;
        for (int w = threadIdx.x; w < V; w += THREADS) sum += exp(row[w] - top);
        sum = combine(Pick{sum, 0}, true).value;
        if (threadIdx.x == 0) {
            leaders[r] = leader;
            offsets[r] = totals[blockIdx.x * live + r] - top - log(sum);
            out[r] = offsets[r] + row[EOS];
        }
    }
    for (int j = 0; j < k; j++) {
        __syncthreads();
        Pick best{NONE.value, 0};
        for (int r = threadIdx.x; r < live; r += THREADS) {
            Pick here{offsets[r] + leaders[r].value, r};
            if (beats(here, best)) best = here;
        }
        best = combine(best, false);
        Pick taken = leaders[best.at];
        Pick next = successor(x + (long long)best.at * V, V, taken);
        if (threadIdx.x == 0) {
            leaders[best.at] = next;
            out[live + j] = best.value;
            out[live + k + j] = (double)best.at * V + taken.at % V;
        }
    }
}
"""


@functools.cache
def _compiled(real: str) -> Any:
    constants = {"Real": real, "PAD": PAD, "EOS": EOS, "THREADS": THREADS, "MOST_LIVE": MOST_LIVE}
    defined = "".join(f"#define {name} {value}\n" for name, value in constants.items())
    return cupy().RawKernel(defined + SOURCE, "rank")


def fits(logits: Array, totals: Array, k: int) -> bool:
    return logits.dtype.name in REALS and logits.shape[1] <= MOST_LIVE


@twin(of=best_continuations, device="gpu", when=fits)
def in_one_kernel(xp: ArrayModule, logits: Array, totals: Array, k: int) -> Ranking:
    S, live, V = logits.shape
    out = xp.empty((S, live + 2 * k))
    arrays = xp.ascontiguousarray(logits), xp.asarray(totals, float, "C"), out
    _compiled(REALS[logits.dtype.name])((S,), (THREADS,), (*arrays, *map(np.int32, (live, V, k))))
    endings, scores, places = np.split(out.get(), [live, live + k], axis=1)
    return endings, scores, places.astype(int)
