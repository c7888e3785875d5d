"""Beam search, on a batch of sentences at once."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import ops
from ..autograd import Tensor, no_grad
from ..backend import Array, array_module
from ..backend.ranking import best_continuations
from ..models.convs2s import ConvS2S, DecoderCache
from ..text import EOS

MAX_BEAM, MAX_PENALTY = 400, 10


class Hypothesis(NamedTuple):
    tokens: list[int]  # ending in EOS
    score: float  # the log-probability, divided by len(tokens) ** len_penalty


def check_search(beam: int, len_penalty: float) -> None:
    if not 1 <= beam <= MAX_BEAM:
        raise ValueError(f"the beam must be between 1 and {MAX_BEAM}, not {beam}")
    if not abs(len_penalty) <= MAX_PENALTY:
        raise ValueError(f"the length penalty must lie within ±{MAX_PENALTY}, not {len_penalty}")


def mixed(logits: Sequence[Tensor]) -> Array:
    """Logits for the mean of several models' probabilities."""
    if len(logits) == 1:
        return logits[0].data
    log_p = [ops.log_softmax(each).data for each in logits]
    return functools.reduce(array_module(log_p[0]).logaddexp, log_p)


@no_grad()
def beam_search(
    model: ConvS2S | Sequence[ConvS2S],
    src: Array,
    beam: int = 5,
    min_len: int = 1,
    max_len: int | Array = 200,
    len_penalty: float = 1.0,
) -> list[list[Hypothesis]]:
    """For each row of src, up to `beam` translations by a model or an ensemble, best first.

    Each step extends every live hypothesis by every token and ranks the results. Those among the
    best `beam` that end in EOS are finished; the best `beam` that do not end stay live. Once `beam`
    have finished, only a new best joins them, and the search goes on only while some live
    hypothesis scores above all of them.

    The lengths do not count EOS. `max_len` is one number, or one for each sentence.
    """
    check_search(beam, len_penalty)
    models = model if isinstance(model, Sequence) else [model]
    longest = min(each.config.max_target_length for each in models) - 1
    limits = np.minimum(max_len, np.full(len(src), longest))
    if not 0 <= min_len <= limits.min():
        raise ValueError(f"lengths from {min_len} to {limits.min()} leave nothing to search")
    sources, caches = [each.encoder(src) for each in models], [DecoderCache() for _ in models]
    finished: list[list[Hypothesis]] = [[] for _ in src]
    counts, best = np.zeros(len(src), int), np.full(len(src), -np.inf)  # of the finished
    sentences = np.arange(len(src))  # those still being searched
    tokens = np.full((len(src), 1), EOS)  # a row for each live hypothesis, sentence by sentence
    totals = np.zeros((len(src), 1))  # their log-probabilities: (sentences, live)

    for t in range(limits.max() + 1):
        states = zip(models, sources, caches)
        logits = mixed([each.decoder(tokens[:, -1:], *state)[0] for each, *state in states])
        live, V, divisor = totals.shape[1], logits.shape[2], (t + 1) ** len_penalty
        endings, totals, places = best_continuations(
            array_module(logits), logits.reshape(-1, live, V), totals, min(beam, live * V)
        )
        endings -= np.inf if t < min_len else 0
        totals[limits[sentences] == t] = -np.inf

        lowest = np.sort(np.hstack([endings, totals]))[:, -beam:][:, :1]
        ended = np.flatnonzero((endings >= lowest) & (endings > -np.inf))
        for row in sorted(ended.tolist(), key=endings.item, reverse=True):
            i, score = sentences[row // live], endings.item(row) / divisor
            if counts[i] < beam or score > best[i]:
                finished[i].append(Hypothesis([*tokens[row, 1:].tolist(), EOS], score))
                counts[i], best[i] = counts[i] + 1, max(best[i], score)

        to_beat = np.where(counts < beam, -np.inf, best)[sentences]
        rows = np.flatnonzero(totals.max(axis=1) / divisor > to_beat)
        if not len(rows):
            break
        parents = (places[rows] // V + live * rows[:, None]).ravel()
        tokens, totals = np.column_stack([tokens[parents], places[rows].ravel() % V]), totals[rows]
        for cache in caches:
            cache.select(parents)
        if len(rows) < len(sentences):
            sentences, sources = sentences[rows], [source.select(rows) for source in sources]

    if not all(finished):
        raise FloatingPointError("the model's scores are not finite: its weights are damaged")
    return [sorted(found, key=lambda hypothesis: -hypothesis.score)[:beam] for found in finished]
