"""Losses."""

from typing import Any

import numpy as np

from ..autograd import OpResult, Tensor, op
from ..backend import Array, ArrayModule, check_ids, pieces, to_device, zero_outside
from .dense import as_rows


def log_sum_exp(xp: ArrayModule, x: Array) -> Array:
    """ln Σ_w e^x[n, w] for each row n, in pieces that stay in the cache between the passes."""
    out = xp.empty(len(x), x.dtype)
    for piece in pieces(x):
        top = x[piece].real.max(axis=1)
        shifted = x[piece] - top[:, None]
        out[piece] = top + xp.log(xp.exp(shifted, out=shifted) @ xp.ones(x.shape[1], x.dtype))
    return out


@op
def smoothed_cross_entropy(
    xp: ArrayModule, logits: Array, y: Array, scored: Array, *, smoothing: float
) -> OpResult:
    """At each scored position, the cross-entropy of p = softmax(x) against a target t.

    With ε = smoothing, t is 1 − ε at the right class y, and ε / (V − 1) at each of the others.
    Since ln p = x − ln Σ e^x and Σ t = 1,

        loss = −Σ t ln p = ln Σ e^x − Σ t x
        dx   = g (p − t).
    """
    x, V = as_rows(logits), logits.shape[-1]
    at_y = xp.arange(len(x)), xp.where(scored, y, 0).ravel()
    share = smoothing / max(V - 1, 1)
    extra = 1 - V * share  # t is `share` everywhere, and this much more at y
    log_total = log_sum_exp(xp, x)
    loss = log_total - extra * x[at_y]
    if share:
        loss -= x @ xp.full(V, share, x.dtype)

    def backward(g: Array) -> tuple[Array, None, None]:
        g, dx = g.reshape(len(x), 1), xp.empty_like(x)
        for piece in pieces(x):
            p = xp.subtract(x[piece], log_total[piece, None], out=dx[piece])
            xp.exp(p, out=p)
            p -= share
            p *= g[piece]
        dx[at_y] -= extra * g[:, 0]
        zero_outside(dx, scored.ravel())
        return dx.reshape(logits.shape), None, None

    return xp.where(scored, loss.reshape(y.shape), 0), backward


def cross_entropy(
    logits: Any, targets: Any, smoothing: float = 0.0, ignore: int | None = None
) -> Tensor:
    """The loss at each position, for logits (..., V) and targets (...). Sum or average it.

    Positions whose target equals `ignore` (padding, say) get a loss of 0 and no gradient.
    """
    targets = to_device(targets, "cpu")
    if targets.shape != logits.shape[:-1]:
        raise ValueError(f"logits of shape {logits.shape} do not fit targets of {targets.shape}")
    if not 0 <= smoothing <= 1:
        raise ValueError(f"label smoothing must lie between 0 and 1, not {smoothing}")
    scored = np.ones(targets.shape, bool) if ignore is None else targets != ignore
    check_ids(targets[scored], logits.shape[-1], "targets")
    return smoothed_cross_entropy(logits, targets, scored, smoothing=float(smoothing))
