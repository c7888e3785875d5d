"""Two functions in float32, as formulas that are quick to vectorise."""

import numpy as np

from ..backend import Array, ArrayModule, normal_cdf
from ..backend.twins import twin
from ..ops.activations import logistic

# Φ(x) = (1 + tanh(x P(x²))) / 2 to within 3e-8, below float32's rounding. P is a minimax fit.
POLYNOMIAL = (
    1.75627732e-09,
    -1.32266276e-07,
    3.96477312e-06,
    -5.53063167e-05,
    -3.25947446e-05,
    0.0363330844,
    0.797884941,
)


@twin(of=normal_cdf, device="cpu", when=lambda x: x.size >= 1500 and x.dtype == np.float32)
def normal_cdf_by_polynomial(xp: ArrayModule, x: Array) -> Array:
    """SciPy goes element by element, several times slower."""
    x = xp.minimum(xp.maximum(x, -6), 6)  # beyond which Φ rounds to 0 or 1
    square, P = x * x, POLYNOMIAL[0]
    for coefficient in POLYNOMIAL[1:]:
        P = P * square + coefficient
    return (1 + xp.tanh(x * P)) * 0.5


@twin(of=logistic, device="cpu", when=lambda x: x.size >= 256 and x.dtype == np.float32)
@np.errstate(over="ignore")
def logistic_by_one_power(xp: ArrayModule, x: Array) -> Array:
    """For a real x, a power that overflows gives the right limit, 0."""
    return 1 / (1 + xp.exp(-x))
