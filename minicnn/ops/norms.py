"""Normalisation."""

from ..autograd import OpResult, op
from ..backend import Array, ArrayModule, sum_of_products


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
