"""The normal distribution function, which NumPy lacks."""

import numpy as np

from .arrays import Array, device_of
from .threads import parallel_map, pieces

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


def normal_cdf(x: Array) -> Array:
    """Φ(x) = (1 + erf(x/√2)) / 2, for real or complex x."""
    if device_of(x) == "gpu":
        from cupyx.scipy.special import ndtr
    elif x.dtype != np.float32 or x.size < 1500:
        from scipy.special import ndtr
    else:
        flat, out = x.ravel(), np.empty(x.size, x.dtype)
        parts = pieces(flat, 1 << 19)
        parallel_map(lambda part: _single(flat[part], out[part]), parts, len(parts) > 8)
        return out.reshape(x.shape)
    return ndtr(x)


def _single(x: Array, out: Array) -> None:
    """Whole-array passes use vector instructions; SciPy goes element by element, 6 times slower."""
    x = x.clip(-6, 6)  # beyond which Φ rounds to 0 or 1
    square = x * x
    np.multiply(square, POLYNOMIAL[0], out=out)
    for coefficient in POLYNOMIAL[1:-1]:
        out += coefficient
        out *= square
    out += POLYNOMIAL[-1]
    out *= x
    np.tanh(out, out=out)
    out += 1
    out *= 0.5
