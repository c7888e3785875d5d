"""Beam search, step for step as fairseq does it, on a batch of sentences at once."""

from typing import NamedTuple

import numpy as np

from ..autograd import no_grad
from ..backend import Array, array_module, pieces, to_device
from ..models.convs2s import ConvS2S, DecoderCache
from ..ops.losses import log_sum_exp
from ..text import EOS, PAD

MAX_BEAM = 400


class Hypothesis(NamedTuple):
    tokens: list[int]  # ending in EOS
    score: float  # the log-probability, divided by len(tokens) ** len_penalty


def check_beam(beam: int) -> None:
    if not 1 <= beam <= MAX_BEAM:
        raise ValueError(f"the beam must be between 1 and {MAX_BEAM}, not {beam}")


@no_grad()
def beam_search(
    model: ConvS2S,
    src: Array,
    beam: int = 5,
    min_len: int = 1,
    max_len: int | Array = 200,
    len_penalty: float = 1.0,
) -> list[list[Hypothesis]]:
    """For each row of src, up to `beam` translations, best first.

    Each step extends every live hypothesis by every token and ranks the results. Those among the
    best `beam` that end in EOS are finished; the best `beam` that do not end stay live. A sentence
    is done when it has `beam` finished hypotheses.

    The lengths do not count EOS. `max_len` is one number, or one for each sentence.
    """
    check_beam(beam)
    limits = np.minimum(max_len, np.full(len(src), model.config.max_target_length - 1))
    if not 0 <= min_len <= limits.min():
        raise ValueError(f"lengths from {min_len} to {limits.min()} leave nothing to search")
    source, cache = model.encoder(src), DecoderCache()
    finished: list[list[Hypothesis]] = [[] for _ in src]
    sentences = np.arange(len(src))  # those still being searched
    tokens = np.full((len(src), 1), EOS)  # a row for each live hypothesis, sentence by sentence
    totals = np.zeros((len(src), 1))  # their log-probabilities: (sentences, live)

    for t in range(limits.max() + 1):
        logits, _ = model.decoder(tokens[:, -1:], source, cache)
        choices, scores = _continuations(logits.data[:, 0], beam)
        scores[:, 0] -= np.inf if t < min_len else 0
        scores[np.repeat(limits[sentences] == t, totals.shape[1]), 1:] = -np.inf

        # From here on, each row ranks the candidates of one sentence.
        scores = (totals.reshape(-1, 1) + scores).reshape(len(sentences), -1)
        ranks = np.argsort(-scores, axis=1, kind="stable")[:, : 2 * beam]
        places = ranks + scores.shape[1] * np.arange(len(sentences))[:, None]
        scores, words, parents = scores.take(places), choices.take(places), places // (beam + 1)

        ending = (words == EOS) & (scores > -np.inf)
        for row, rank in zip(*np.nonzero(ending[:, :beam])):
            if len(found := finished[sentences[row]]) < beam:
                score = float(scores[row, rank]) / (t + 1) ** len_penalty
                found.append(Hypothesis([*tokens[parents[row, rank], 1:].tolist(), EOS], score))

        scores[words == EOS] = -np.inf
        unfinished = np.array([len(finished[i]) < beam for i in sentences])
        rows = np.flatnonzero(unfinished & (scores > -np.inf).any(axis=1))
        if not len(rows):
            break
        live = rows[:, None], np.argsort(words[rows] == EOS, axis=1, kind="stable")[:, :beam]
        totals, parents = scores[live], parents[live].ravel()
        tokens = np.column_stack([tokens[parents], words[live].ravel()])
        cache.select(parents)
        if len(rows) < len(sentences):
            sentences, source = sentences[rows], source.select(rows)

    if not all(finished):
        raise FloatingPointError("the model's scores are not finite: its weights are damaged")
    return [sorted(found, key=lambda hypothesis: -hypothesis.score) for found in finished]


def _continuations(logits: Array, beam: int) -> tuple[Array, Array]:
    """For each row, EOS and the best `beam` other tokens but PAD, with their log-probabilities.

    No other token can be among a sentence's best, and a few argmax passes beat a partial sort.
    """
    xp = array_module(logits)
    choices = xp.full((len(logits), beam + 1), EOS)
    scores = xp.empty(choices.shape, logits.dtype)
    for piece in pieces(logits, 1 << 19):
        left = logits[piece].copy()
        rows, log_total = xp.arange(len(left)), log_sum_exp(xp, left)
        left[:, PAD] = -np.inf
        for j in range(beam + 1):
            if j:
                choices[piece, j] = left.argmax(axis=1)
            scores[piece, j] = left[rows, choices[piece, j]] - log_total
            left[rows, choices[piece, j]] = -np.inf
    return to_device(choices, "cpu"), to_device(scores, "cpu")
