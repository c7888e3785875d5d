"""The best ways to extend the hypotheses of a beam search."""

from ..ids import EOS, PAD
from .arrays import Array, ArrayModule, to_device
from .special import log_sum_exp
from .twins import tunable

Ranking = tuple[Array, Array, Array]


def extended(xp: ArrayModule, logits: Array, totals: Array) -> Array:
    top, rest = log_sum_exp(xp, logits, -1)
    return xp.asarray(totals)[:, :, None] + (logits - top - rest)


@tunable
def best_continuations(xp: ArrayModule, logits: Array, totals: Array, k: int) -> Ranking:
    """Add each token's log-probability to the total of its hypothesis, and keep the best.

    logits is (sentences, live, V), on any device. totals is (sentences, live) and k ≤ live · V.
    The results are on the CPU, like totals. For each sentence they are the new totals with EOS,
    (sentences, live); the k highest with any token but EOS or PAD, in any order; and the places of
    those k, as hypothesis · V + token. A total of −inf marks what is not a continuation.
    """
    scores = extended(xp, logits, totals)
    endings = scores[:, :, EOS].copy()
    scores[:, :, [PAD, EOS]] = -xp.inf
    scores = scores.reshape(len(scores), -1)
    places = xp.argsort(-scores, axis=1)[:, :k]
    best = xp.take_along_axis(scores, places, axis=1)
    return to_device(endings, "cpu"), to_device(best, "cpu"), to_device(places, "cpu")
