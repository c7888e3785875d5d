"""Normalisation."""

from ..autograd import OpResult, op
from ..backend import Array, ArrayModule, sum_of_products
from .dense import as_rows


@op
def weight_norm(xp: ArrayModule, v: Array, gain: Array) -> OpResult:
    """w = gain · v / ‖v‖ (Salimans and Kingma 2016). The norm runs over the axes where gain is 1.

    For one output unit let n = ‖v‖. Then ∂n/∂v = v / n, and

        dgain = (g · v) / n
        dv    = (gain / n) (g − v dgain / n).

    dv is g less its part along v: changing the length of v changes nothing.
    """
    if gain.ndim != v.ndim:
        raise ValueError(f"the gain needs as many axes as v {v.shape}, but it is {gain.shape}")
    axes = tuple(i for i, size in enumerate(gain.shape) if size == 1)
    n = xp.sqrt(sum_of_products(v, v, axes))

    def backward(g: Array) -> tuple[Array, Array]:
        dgain = sum_of_products(g, v, axes) / n
        dv = v * (-dgain / n)
        dv += g
        dv *= gain / n
        return dv, dgain

    return v * (gain / n), backward


@op
def layer_norm(
    xp: ArrayModule, x: Array, weight: Array, bias: Array, *, eps: float = 1e-5
) -> OpResult:
    """Standardise each vector along the last axis (Ba et al. 2016):

        c = x − mean(x)        r = 1 / √(mean(c²) + eps)        n = r c        y = weight n + bias

    With dn = g weight and ∂r/∂c = −r³ c / H, dc = r (dn − n mean(dn n)). Centring passes that on
    less its mean, and mean(n) = 0, so

        dx = r (dn − mean(dn) − n mean(dn n))        dweight = Σ g n        dbias = Σ g
    """
    if not x.shape[-1:] == weight.shape == bias.shape:
        raise ValueError(f"x {x.shape} needs a weight and a bias as wide as its last axis")
    H = x.shape[-1]
    n = x - x.mean(axis=-1, keepdims=True)
    r = 1 / xp.sqrt(sum_of_products(n, n, (-1,)) / H + eps)
    n *= r

    def backward(g: Array) -> tuple[Array, Array, Array]:
        dn = g * weight
        dx = r * (dn - dn.mean(axis=-1, keepdims=True) - n * (sum_of_products(dn, n, (-1,)) / H))
        return dx, as_rows(g * n).sum(axis=0), as_rows(g).sum(axis=0)

    return n * weight + bias, backward
