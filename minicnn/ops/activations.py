"""Nonlinearities and dropout."""

import math

from ..autograd import OpResult, Tensor, op
from ..backend import Array, ArrayModule, array_module, keep_mask, normal_cdf


@op
def sigmoid(xp: ArrayModule, x: Array) -> OpResult:
    """σ(x) = 1 / (1 + e^−x), so dx = g σ(x) σ(−x). Only e^−|x| is formed: it cannot overflow."""
    positive = x.real >= 0
    small = xp.exp(xp.where(positive, -x, x))
    y = xp.where(positive, 1, small) / (1 + small)
    return y, lambda g: (g * small / (1 + small) ** 2,)


@op
def glu(xp: ArrayModule, u: Array) -> OpResult:
    """Gated linear unit. The last axis of u holds two halves, a and b, and

        y = a σ(b).

    With σ' = σ (1 − σ), the product rule gives

        da = g σ(b)
        db = g a σ(b) (1 − σ(b)) = (g − da) y.

    Through da the gradient passes scaled by the gate alone, with no derivative of σ to shrink it.
    """
    half, odd = divmod(u.shape[-1], 2)
    if odd:
        raise ValueError(f"a GLU needs an even number of channels, not {u.shape[-1]}")
    gate = u[..., half:] * 0.5
    xp.tanh(gate, out=gate)  # σ(b) = (1 + tanh(b/2)) / 2 is the fastest form that cannot overflow
    gate += 1
    gate *= 0.5
    y = u[..., :half] * gate

    def backward(g: Array) -> tuple[Array]:
        da = g * gate
        db = g - da
        db *= y
        return (xp.concatenate([da, db], axis=-1),)

    return y, backward


@op
def gelu(xp: ArrayModule, x: Array) -> OpResult:
    """The exact GELU: y = x Φ(x), so dx = g (Φ(x) + x φ(x)), with φ the standard normal density."""
    cdf = normal_cdf(x)
    return x * cdf, lambda g: (g * (cdf + x * xp.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)),)


@op
def softmax(xp: ArrayModule, x: Array, *, axis: int = -1) -> OpResult:
    """y_i = e^x_i / Σ_j e^x_j. Since ∂y_i/∂x_j = y_i ([i = j] − y_j), dx = y (g − Σ g y)."""
    y = xp.exp(x - x.real.max(axis=axis, keepdims=True))  # the shift cancels, and stops overflow
    y /= y.sum(axis=axis, keepdims=True)
    return y, lambda g: (y * (g - (g * y).sum(axis=axis, keepdims=True)),)


@op
def log_softmax(xp: ArrayModule, x: Array, *, axis: int = -1) -> OpResult:
    """y_i = x_i − ln Σ_j e^x_j. Since ∂y_i/∂x_j = [i = j] − e^y_j, dx = g − e^y Σ g."""
    y = x - x.real.max(axis=axis, keepdims=True)
    y -= xp.log(xp.exp(y).sum(axis=axis, keepdims=True))
    return y, lambda g: (g - xp.exp(y) * g.sum(axis=axis, keepdims=True),)


@op
def masked_dropout(xp: ArrayModule, x: Array, keep: Array, *, p: float) -> OpResult:
    """y = x keep / (1 − p), which has the mean of x. That is linear: dx = g keep / (1 − p)."""

    def drop(values: Array) -> Array:
        kept = values * keep
        kept *= 1 / (1 - float(p))
        return kept

    return drop(x), lambda g: (drop(g), None)


def dropout(x: Tensor, p: float) -> Tensor:
    """Zero each element with probability p. The mask is drawn here, so that the op is pure."""
    if not 0 <= p < 1:
        raise ValueError(f"the dropout probability must be at least 0 and below 1, not {p}")
    return masked_dropout(x, keep_mask(array_module(x.data), x.shape, p), p=p) if p else x
