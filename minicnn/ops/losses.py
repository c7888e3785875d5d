"""Losses."""

from typing import Any

from ..autograd import OpResult, Tensor, op
from ..backend import Array, ArrayModule, Floats, as_array, check_ids, kernel, log_sum_exp, sum_over
from ..backend.sums import difference
from .dense import as_rows


@kernel
def surplus(
    xp: ArrayModule, x: Array, top: Array, rest: Array, share: float, g: Array, scored: Array
) -> Array:
    return xp.where(scored, g * (xp.exp(x - top - rest) - share), 0)


@op
def smoothed_cross_entropy(
    xp: ArrayModule, logits: Floats, targets: Array, *, smoothing: float, ignore: int | None
) -> OpResult:
    """At each scored position, the cross-entropy of p = softmax(x) against a target t.

    With ε = smoothing, t is 1 − ε at the right class y, and ε / (V − 1) at each of the others.
    In the code t = share + extra [i = y]. Since ln p = x − ln Σ e^x and Σ t = 1,

        loss = −Σ t ln p = ln Σ e^x − Σ t x
        dx   = g (p − t).

    Adding a constant to x changes nothing, so the largest x is subtracted from all of them first.
    """
    x, V, y = as_rows(logits), logits.shape[-1], targets.reshape(-1, 1)
    scored = xp.ones(y.shape, bool) if ignore is None else y != ignore
    at_y = xp.arange(len(x))[:, None], y * scored
    share = smoothing / max(V - 1, 1)
    extra = 1 - V * share
    top, rest = log_sum_exp(xp, x, -1)
    loss = rest - extra * (x[at_y] - top)
    if share:
        loss = loss - share * sum_over(xp, -1, difference, x, top)

    def backward(g: Array) -> tuple[Array, None]:
        g = xp.where(scored, g.reshape(y.shape), 0)
        dx = surplus(xp, x, top, rest, share, g, scored)
        dx[at_y] -= extra * g
        return dx.reshape(logits.shape), None

    return xp.where(scored, loss, 0).reshape(targets.shape), backward


def cross_entropy(
    logits: Any, targets: Any, smoothing: float = 0.0, ignore: int | None = None
) -> Tensor:
    """The loss at each position, for logits (..., V) and targets (...). Sum or average it.

    Positions whose target equals `ignore` (padding, say) get a loss of 0 and no gradient.
    """
    targets = targets.data if isinstance(targets, Tensor) else as_array(targets)
    if targets.shape != logits.shape[:-1]:
        raise ValueError(f"logits of shape {logits.shape} do not fit targets of {targets.shape}")
    if not 0 <= smoothing <= 1:
        raise ValueError(f"label smoothing must lie between 0 and 1, not {smoothing}")
    check_ids(targets, logits.shape[-1], "targets", ignore)
    return smoothed_cross_entropy(logits, targets, smoothing=float(smoothing), ignore=ignore)
