"""Nonlinearities and dropout."""

import math

from .. import backend
from ..autograd import OpResult, Tensor, op
from ..backend import Array, ArrayModule, Axis, Floats, Mask, dot_over, kernel, log_sum_exp, total


@backend.tunable
def logistic(xp: ArrayModule, x: Array) -> Array:
    """σ(x) = e^x / (e^x + e^0). Both powers are divided by the larger, so neither overflows."""
    top = xp.exp(xp.minimum(x, 0))
    return top / (top + xp.exp(xp.minimum(-x, 0)))


@op
def sigmoid(xp: ArrayModule, x: Floats) -> OpResult:
    """y = σ(x) = 1 / (1 + e^−x), so dx = g σ(x) (1 − σ(x)) = g σ(x) σ(−x)."""
    y = logistic(xp, x)
    return y, lambda g: (g * y * logistic(xp, -x),)


@kernel
def gate(xp: ArrayModule, a: Array, b: Array) -> tuple[Array, Array]:
    s = logistic(xp, b)
    return a * s, s


@kernel
def gate_gradients(xp: ArrayModule, g: Array, y: Array, s: Array) -> tuple[Array, Array]:
    return g * s, g * y * (1 - s)


@op
def glu(xp: ArrayModule, u: Floats) -> OpResult:
    """Gated linear unit. The last axis of u holds two halves, a and b, and

        s = σ(b)        y = a s.

    With σ' = σ (1 − σ), the product rule gives

        da = g s        db = g a s (1 − s) = g y (1 − s).

    Through da the gradient passes scaled by the gate alone, with no derivative of σ to shrink it.
    """
    half, odd = divmod(u.shape[-1], 2)
    if odd:
        raise ValueError(f"a GLU needs an even number of channels, not {u.shape[-1]}")
    y, s = gate(xp, u[..., :half], u[..., half:])
    return y, lambda g: (xp.concatenate(gate_gradients(xp, g, y, s), axis=-1),)


@kernel
def gelu_value(xp: ArrayModule, x: Array) -> Array:
    return x * backend.normal_cdf(xp, x)


@kernel
def gelu_gradient(xp: ArrayModule, g: Array, x: Array) -> Array:
    return g * (backend.normal_cdf(xp, x) + x * xp.exp(-0.5 * x * x) / math.sqrt(2 * math.pi))


@op
def gelu(xp: ArrayModule, x: Floats) -> OpResult:
    """The exact GELU: y = x Φ(x), so dx = g (Φ(x) + x φ(x)), with φ the standard normal density."""
    return gelu_value(xp, x), lambda g: (gelu_gradient(xp, g, x),)


@kernel
def probability(xp: ArrayModule, x: Array, top: Array, rest: Array) -> Array:
    """e^x / Σ e^x, given ln Σ e^x = top + rest."""
    return xp.exp(x - top - rest)


@kernel
def softmax_gradient(xp: ArrayModule, g: Array, y: Array, mean_g: Array) -> Array:
    return y * (g - mean_g)


@op
def softmax(xp: ArrayModule, x: Floats, *, axis: int = -1) -> OpResult:
    """y_i = e^x_i / Σ_j e^x_j. Since ∂y_i/∂x_j = y_i ([i = j] − y_j), dx = y (g − Σ g y)."""
    y = probability(xp, x, *log_sum_exp(xp, x, axis))
    return y, lambda g: (softmax_gradient(xp, g, y, dot_over(xp, axis, g, y)),)


@op
def log_softmax(xp: ArrayModule, x: Floats, *, axis: int = -1) -> OpResult:
    """y_i = x_i − ln Σ_j e^x_j. Since ∂y_i/∂x_j = [i = j] − e^y_j, dx = g − e^y Σ g."""
    top, rest = log_sum_exp(xp, x, axis)
    y = x - top - rest
    return y, lambda g: (g - xp.exp(y) * total(g, axis),)


@op
def logsumexp(xp: ArrayModule, x: Floats, *, axis: Axis = None, keepdims: bool = False) -> OpResult:
    """y = ln Σ e^x, a smooth maximum. Its slope along x_i is softmax(x)_i."""
    top, rest = log_sum_exp(xp, x, axis)
    y = xp.where(xp.isinf(top), top, top + rest).squeeze(() if keepdims else axis)
    slope = xp.where(x == -xp.inf, 0, probability(xp, x, top, rest))
    return y, lambda g: (g.reshape(top.shape) * slope,)


@kernel
def dropped(xp: ArrayModule, x: Array, keep: Array, p: float) -> Array:
    return x * keep * (1 / (1 - p))


@op
def masked_dropout(xp: ArrayModule, x: Floats, keep: Mask, *, p: float) -> OpResult:
    """y = x keep / (1 − p), which has the mean of x. That is linear: dx = g keep / (1 − p)."""
    return dropped(xp, x, keep, float(p)), lambda g: (dropped(xp, g, keep, float(p)), None)


def dropout(x: Tensor, p: float) -> Tensor:
    """Zero each element with probability p. The mask is drawn here, so that the op is pure."""
    if not 0 <= p < 1:
        raise ValueError(f"the dropout probability must be at least 0 and below 1, not {p}")
    xp = backend.array_module(x.data)
    return masked_dropout(x, backend.keep_mask(xp, x.shape, p), p=p) if p else x
