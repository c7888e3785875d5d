"""The consistency loss, or R-Drop (Liang et al. 2021): two dropout masks should predict alike."""

from ..autograd import OpResult, op
from ..backend import Array, ArrayModule, Floats, kernel, log_sum_exp, sum_over


def divergence_term(xp: ArrayModule, *both: Array) -> Array:
    x, x_top, x_rest, y, y_top, y_rest = both
    log_p, log_q = x - x_top - x_rest, y - y_top - y_rest
    return xp.exp(log_p) * (log_p - log_q)


@kernel
def divergence_slope(xp: ArrayModule, *operands: Array) -> Array:
    x, x_top, x_rest, y, y_top, y_rest, kl, g = operands
    log_p, log_q = x - x_top - x_rest, y - y_top - y_rest
    return g * (xp.exp(log_p) * (log_p - log_q - kl + 1) - xp.exp(log_q))


@op
def disagreement(xp: ArrayModule, logits: Floats) -> OpResult:
    """KL(p ‖ q) + KL(q ‖ p) at N positions, where `logits` (2, N, V) stacks those of p and of q.

    With p = softmax(x), a change dx moves ln p by dx − Σ p dx. So

        KL(p ‖ q) = Σ p (ln p − ln q)
        dx        = g (p (ln p − ln q − KL(p ‖ q)) + p − q),

    where p − q comes from KL(q ‖ p). Reversing the first axis exchanges p and q, so the same
    formulas serve both.
    """
    own = logits, *log_sum_exp(xp, logits, -1)
    both = *own, *(array[::-1] for array in own)
    kl = sum_over(xp, -1, divergence_term, *both)
    return kl.sum(axis=(0, 2)), lambda g: (divergence_slope(xp, *both, kl, g[None, :, None]),)
