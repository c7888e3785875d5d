"""Derivatives from values alone. Each takes `line`, the function t ↦ f(x + t v), at t = 0."""

import math
import warnings
from collections.abc import Callable

import numpy as np

from ..backend import Array

Line = Callable[[complex], Array]
EPS = float(np.finfo(np.float64).eps)


def norm(x: Array) -> float:
    """‖x‖₂, also where the squares would overflow or vanish."""
    top = float(np.abs(x).max(initial=0))
    return top * float(np.linalg.norm(x / top)) if 0 < top < math.inf else top


def ordinary_size(x: Array) -> float:
    """The largest magnitude in x, leaving out mask values such as −1e9; 1 if there is none."""
    return float(abs(x).max(initial=0, where=np.isfinite(x) & (x > -1e8))) or 1.0


def complex_step(line: Line, h: float = 2.0**-200) -> Array:
    """f(x + i h v) = f(x) + i h f'(x) v + O(h²).

    Nothing is subtracted, so h can be tiny; and the real part stays put, so no branch changes.
    """
    with warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning):
        return line(1j * h).imag / h


def central(line: Line, h: float) -> Array:
    """Truncation costs O(h²) and rounding O(eps / h): at best about eps^(2/3)."""
    return (line(h) - line(-h)) / (2 * h)


def richardson(line: Line, h: float) -> Array:
    """Two central differences, mixed so that their h² terms cancel: at best about eps^(4/5)."""
    return (16 * central(line, h) - central(line, 4 * h)) / 15


FORMULAS = {"complex": complex_step, "richardson": richardson, "central": central}


def differences(line: Line, scale: float, weights: Array, method: str) -> tuple[Array, float]:
    """Try ever smaller steps. Returns the best estimate, and a bound on ‖weights · its error‖.

    `scale` is the size of x. A function may vary on that scale, or on the scale of 1.
    """
    known: dict[complex, Array] = {}

    def at(t: complex) -> Array:
        return known[t] if t in known else known.setdefault(t, line(t))

    def bend(h: float) -> Array:
        """The right slope less the left: O(h) where f is smooth, a constant across a kink."""
        return ((at(h) - at(0)) - (at(0) - at(-h))) / h

    best, best_error = np.full(at(0).shape, np.nan), math.inf
    h = max(scale, 1) / 64
    while (h := h / 4) > 1e-12 * min(scale, 1):
        estimate, previous = (FORMULAS[method](at, step) for step in (h, 4 * h))
        ulps = np.finfo(at(0).dtype).eps * at(0) * (at(h) != at(-h))
        rounding = (norm(weights * ulps) + EPS * scale * norm(weights * estimate)) / h  # of f; of x
        kink = norm(weights * (4 * bend(h) - bend(4 * h)))
        error = 4 * (norm(weights * (estimate - previous)) + kink + rounding)
        if error < best_error:
            # Where f rounds its input, as x − 1e9 does, the steps h and 4h can err alike.
            error = max(error, 4 * norm(weights * (estimate - FORMULAS[method](at, 1.37 * h))))
        if error < best_error:
            jump = norm(weights * (estimate - best))
            if best_error < norm(weights * best) and jump > error + best_error:
                # It contradicts a usable estimate, as when the step is lost in rounding inside f.
                return best, jump if estimate.any() else best_error
            best, best_error = estimate, error
        if 16 * rounding >= best_error:  # smaller steps can only be worse
            break
    return best, best_error
