"""After a failure: which element is worst, and what the pattern suggests."""

import math

import numpy as np

from ..backend import Array
from .numeric import norm
from .site import Site

EXAMINED = 128  # elements that are measured one by one
RATIOS = {math.sqrt(2): "√2", math.sqrt(0.5): "√0.5"}


class Diagnosis:
    """The fault in the gradient of variable i, which showed along v, element by element."""

    def __init__(self, site: Site, i: int, v: Array) -> None:
        def slopes(elements: Array, values: Array) -> Array:
            direction = np.zeros(v.size)
            direction[elements] = values
            return site.upstreams @ site.tangent(site.point, {i: direction}, site.method)[0]

        def gaps(elements: Array) -> Array:
            return abs(site.claimed[i][:, elements] @ v[elements] - slopes(elements, v[elements]))

        self.site, self.i = site, i
        suspects = np.flatnonzero(site.movable(i, site.method))
        row = np.argmax(gaps(suspects))  # the most telling upstream
        self.claimed = site.claimed[i][row]
        if not np.isfinite(self.claimed).all():
            suspects = np.flatnonzero(~np.isfinite(self.claimed))[:1]
        few = EXAMINED if len(suspects) <= EXAMINED or site.method == "complex" else EXAMINED // 8
        while len(suspects) > few:
            suspects = max(np.array_split(suspects, 2), key=lambda half: gaps(half)[row])
        self.suspects, self.said = suspects, self.claimed[suspects]
        self.true = np.array([slopes(j, 1)[row] for j in suspects])
        self.wrong = abs(self.said - self.true)
        self.worst = int(np.argmax(self.wrong))

    @property
    def error(self) -> float:
        """Of the worst element, relative to its true value; 1 if that is as good as 0."""
        wrong, true = float(self.wrong[self.worst]), abs(float(self.true[self.worst]))
        return math.inf if not math.isfinite(wrong) else wrong / true if true > 1e-9 * wrong else 1

    @property
    def is_alone(self) -> bool:
        others = np.count_nonzero(self.wrong > 1e-2 * self.wrong[self.worst]) - 1
        return len(self.wrong) > 2 and not others

    def lines(self) -> list[str]:
        index = np.unravel_index(self.suspects[self.worst], self.site.subject.shapes[self.i])
        count = len(self.suspects)
        scope = "" if count == self.claimed.size else f" of the {count} examined"
        return [
            f"worst element{scope}: {list(map(int, index))}",
            f"  backward gives {self.said[self.worst]:+.15g}",
            f"  it should give {self.true[self.worst]:+.15g}",
            *(f"hint: {hint}" for hint in [self.hint()] if hint),
        ]

    def hint(self) -> str | None:
        said, true, worst = self.said, self.true, self.worst
        rows, close = self.site.claimed[self.i], 1e-2 * self.wrong[worst]
        if not np.isfinite(said[worst]):
            return "the gradient is NaN or infinite; `detect_nonfinite` finds where that starts"
        if norm(rows[-1] + 2 * rows[:-1].sum(axis=0)) > 1e-4 * norm(rows):
            return "the backward pass is not linear in g"
        if not self.claimed.any():
            return "the gradient is all zeros"
        if self.is_alone:
            return "the elements around it are right"
        ratio = said[worst] / true[worst] if true[worst] else math.nan
        if np.all(abs(said - ratio * true) < close):
            if math.isclose(ratio, -1, rel_tol=1e-6):
                return "the sign is flipped"
            names = [f" = {k}" for r, k in RATIOS.items() if math.isclose(ratio, r, rel_tol=1e-6)]
            factor = f"1 {ratio - 1:+.1e}" if abs(ratio - 1) < 1e-4 else f"{ratio:.6g}"
            return f"the gradient is the true one times a constant, {factor}{''.join(names)}"
        if np.all(abs(np.sort(said) - np.sort(true)) < close):
            return "the right values are in the wrong places: a transpose or a shift?"
        return None
