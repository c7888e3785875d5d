"""After a failure: which element is worst, and what the pattern suggests."""

import math

import numpy as np

from ..backend import Array
from .compare import Comparison

EXAMINED = 128  # elements that are measured one by one
RATIOS = {math.sqrt(2): "√2", math.sqrt(0.5): "√0.5"}


def diagnose(comparison: Comparison, i: int, v: Array) -> list[str]:
    """Lines that describe the fault in the gradient of variable i, which showed along v."""

    def slopes(direction: Array) -> Array:
        tangent, _ = comparison.tangent(comparison.point, {i: direction}, comparison.method)
        return comparison.upstreams @ tangent

    row = np.argmax(abs(comparison.claimed[i] @ v - slopes(v)))  # the most telling upstream
    claimed = comparison.claimed[i][row]

    def only(elements: Array, values: Array) -> Array:
        direction = np.zeros(v.size)
        direction[elements] = values
        return direction

    def gap(elements: Array) -> float:
        return abs(claimed[elements] @ v[elements] - slopes(only(elements, v[elements]))[row])

    suspects = np.arange(v.size)
    if not np.isfinite(claimed).all():
        suspects = np.flatnonzero(~np.isfinite(claimed))[:1]
    while len(suspects) > EXAMINED:
        suspects = max(np.array_split(suspects, 2), key=gap)
    said, true = claimed[suspects], np.array([slopes(only(j, 1))[row] for j in suspects])
    worst = int(np.argmax(abs(said - true)))
    index = tuple(
        map(int, np.unravel_index(suspects[worst], comparison.subject.variables[i].shape))
    )
    scope = "" if len(suspects) == v.size else f" of the {len(suspects)} examined"
    lines = [
        f"worst element{scope}: {list(index)}",
        f"  backward gives {said[worst]:+.15g}",
        f"  it should give {true[worst]:+.15g}",
    ]
    hint = _hint(said, true, worst) if claimed.any() else "the gradient is all zeros"
    return [*lines, f"hint: {hint}"] if hint else lines


def _hint(said: Array, true: Array, worst: int) -> str | None:
    if not np.isfinite(said[worst]):
        return "the gradient is NaN or infinite; `detect_nonfinite` finds where that starts"
    close = 1e-2 * abs(said[worst] - true[worst])
    if len(said) > 2 and np.count_nonzero(abs(said - true) > close) == 1:
        return "the elements around it are right"
    ratio = said[worst] / true[worst] if true[worst] else math.nan
    if np.all(abs(said - ratio * true) < close):
        if math.isclose(ratio, -1, rel_tol=1e-6):
            return "the sign is flipped"
        names = [f" = {name}" for r, name in RATIOS.items() if math.isclose(ratio, r, rel_tol=1e-6)]
        factor = f"1 {ratio - 1:+.1e}" if abs(ratio - 1) < 1e-4 else f"{ratio:.6g}"
        return f"the gradient is the true one times a constant, {factor}{''.join(names)}"
    if np.all(abs(np.sort(said) - np.sort(true)) < close):
        return "the right values are in the wrong places: a transpose or a shift?"
    return None
