"""The best ways to extend the hypotheses of a beam search."""

from ..ids import EOS, PAD
from .arrays import Array, array_module, device_of, to_device

Ranking = tuple[Array, Array, Array]


def best_continuations(logits: Array, totals: Array, k: int) -> Ranking:
    """Add each token's log-probability to the total of its hypothesis, and keep the best.

    logits is (sentences, live, V), on any device. totals is (sentences, live) and k ≤ live · V.
    The results are on the CPU, like totals. For each sentence they are the new totals with EOS,
    (sentences, live); the k highest with any token but EOS or PAD, in any order; and the places of
    those k, as hypothesis · V + token. A total of −inf marks what is not a continuation.
    """
    xp = array_module(logits)
    shifted = logits - logits.max(axis=2, keepdims=True)
    log_p = shifted - xp.log(xp.exp(shifted).sum(axis=2, keepdims=True))
    scores = to_device(totals, device_of(logits))[:, :, None] + log_p
    endings = scores[:, :, EOS].copy()
    scores[:, :, [PAD, EOS]] = -xp.inf
    scores = scores.reshape(len(scores), -1)
    places = xp.argpartition(-scores, k - 1, axis=1)[:, :k]
    best = xp.take_along_axis(scores, places, axis=1)
    return to_device(endings, "cpu"), to_device(best, "cpu"), to_device(places, "cpu")
