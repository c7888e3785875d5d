"""Normalisation."""

from ..autograd import OpResult, op
from ..backend import Array, ArrayModule, Floats, column_sums, dot_over, kernel, sum_over
from ..backend.sums import difference, itself


@kernel
def rejection(xp: ArrayModule, g: Array, v: Array, along: Array, factor: Array) -> Array:
    return factor * (g - v * along)


@op
def weight_norm(xp: ArrayModule, v: Floats, gain: Floats) -> OpResult:
    """w = gain · v / ‖v‖ (Salimans and Kingma 2016). The norm runs over the axes where gain is 1.

    For one output unit let n = ‖v‖. Then ∂n/∂v = v / n, and

        dgain = (g · v) / n
        dv    = (gain / n) (g − v dgain / n).

    dv is g less its part along v: changing the length of v changes nothing.
    """
    if gain.ndim != v.ndim:
        raise ValueError(f"the gain needs as many axes as v {v.shape}, but it is {gain.shape}")
    axes = tuple(i for i, size in enumerate(gain.shape) if size == 1)
    n = xp.sqrt(dot_over(xp, axes, v, v))
    factor = gain / n

    def backward(g: Array) -> tuple[Array, Array]:
        dgain = dot_over(xp, axes, g, v) / n
        return rejection(xp, g, v, dgain / n, factor), dgain

    return v * factor, backward


def squared_distance(xp: ArrayModule, x: Array, mean: Array) -> Array:
    return (x - mean) * (x - mean)


@kernel
def standardised(
    xp: ArrayModule, x: Array, mean: Array, r: Array, weight: Array, bias: Array
) -> tuple[Array, Array]:
    n = r * (x - mean)
    return weight * n + bias, n


@kernel
def layer_norm_gradient(xp: ArrayModule, dn: Array, n: Array, r: Array, *means: Array) -> Array:
    mean_dn, mean_dn_n = means
    return r * (dn - mean_dn - n * mean_dn_n)


@op
def layer_norm(
    xp: ArrayModule, x: Floats, weight: Floats, bias: Floats, *, eps: float = 1e-5
) -> OpResult:
    """Standardise each vector along the last axis (Ba et al. 2016):

        c = x − mean(x)        r = 1 / √(mean(c²) + eps)        n = r c        y = weight n + bias

    With dn = g weight and ∂r/∂c = −r³ c / H, dc = r (dn − n mean(dn n)). Centring passes that on
    less its mean, and mean(n) = 0, so

        dx = r (dn − mean(dn) − n mean(dn n))        dweight = Σ g n        dbias = Σ g
    """
    if not x.shape[-1:] == weight.shape == bias.shape:
        raise ValueError(f"x {x.shape} needs a weight and a bias as wide as its last axis")
    H, tokens = x.shape[-1], tuple(range(x.ndim - 1))
    mean = x[..., :1] + sum_over(xp, -1, difference, x, x[..., :1]) / H  # exact for a constant x
    r = 1 / xp.sqrt(sum_over(xp, -1, squared_distance, x, mean) / H + float(eps))
    y, n = standardised(xp, x, mean, r, weight, bias)

    def backward(g: Array) -> tuple[Array, Array, Array]:
        dn = g * weight
        means = sum_over(xp, -1, itself, dn) / H, dot_over(xp, -1, dn, n) / H
        dx = layer_norm_gradient(xp, dn, n, r, *means)
        return dx, dot_over(xp, tokens, g, n).reshape(H), column_sums(xp, g)

    return y, backward
