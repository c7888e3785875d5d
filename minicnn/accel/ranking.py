"""The best continuations of a beam, without ranking every token."""

import numpy as np

from ..backend import Array, ArrayModule, sum_over
from ..backend.ranking import Ranking, best_continuations, extended
from ..backend.special import shifted_exp
from ..backend.twins import twin
from ..ids import EOS, PAD
from .switches import cupy_module

LANES = 512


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


@twin(of=best_continuations, device="gpu")
def by_leaders(xp: ArrayModule, logits: Array, totals: Array, k: int) -> Ranking:
    """One kernel in place of a partition, which would wait for the GPU."""
    (S, live, V), scores, gpu = logits.shape, extended(xp, logits, totals), cupy_module("rows")
    out = xp.empty((S, live + 2 * k))
    out[:, :live] = scores[:, :, EOS]
    scores[:, :, PAD] = scores[:, :, EOS] = -np.inf
    arguments = scores.reshape(-1, V), scores.max(axis=2), live, V, int(k), -np.inf, out
    gpu.launch(cupy_module("ranking").take_best, S * gpu.WARP, *arguments)
    endings, best, places = np.split(out.get(), [live, live + k], axis=1)
    return endings, best, places.astype(int)
