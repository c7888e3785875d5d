"""Hold one function's backward pass against its numerical derivative.

For an upstream gradient g and a direction v, backward claims that the slope of g · f along v is
dx · v. The same slope is measured from values of f, and the two must agree to rounding.
"""

import functools
import math
from typing import Literal, NamedTuple

import numpy as np

from ..backend import Array
from .numeric import EPS, Line, complex_step, differences, norm
from .subject import Point, Subject

ROUNDING = 32 * EPS
SHARP = 3e-7  # a comparison counts only if it would show a relative error of this size
Directions = dict[int, Array]  # by the number of the variable


class Finding(NamedTuple):
    outcome: Literal["pass", "fail", "kink", "unsettled"]
    error: float = 0.0  # relative
    tolerance: float = 0.0  # relative
    where: "tuple[Comparison, int, Array] | None" = None  # with the variable and the direction


class Comparison:
    """A subject at one point. With `full`, g and v run through all unit vectors."""

    def __init__(self, subject: Subject, point: Point, method: str, full: bool = False) -> None:
        self.subject, self.point, self.method, self.full = subject, point, method, full
        self.rng = np.random.default_rng(subject.seed)
        y = subject.value(point)
        self.finite = np.isfinite(y)
        self.y = np.where(self.finite, y, 0)
        # Huge outputs, such as masked scores, get a small g, or their rounding would hide the rest.
        self.g = self.signs(y.size) * self.finite / np.maximum(1, abs(self.y) / 1e3)
        self.upstreams = np.diag(self.g) if full else self.g[None]

    @functools.cached_property
    def claimed(self) -> list[Array]:
        return self.subject.gradients(self.point, self.upstreams)

    def signs(self, size: int) -> Array:
        """Random numbers of both signs, none near 0: every element takes part."""
        u = self.rng.uniform(-1, 1, size)
        return u + np.copysign(0.5, u)

    def value(self, point: Point) -> Array:
        """NaN where f refuses the point, as it may a complex one."""
        try:
            return np.where(self.finite, self.subject.value(point), 0)
        except Exception:
            return np.full(self.y.shape, complex(np.nan, np.nan))

    def line(self, point: Point, v: Directions) -> Line:
        return lambda t: self.value([x + t * v[i] if i in v else x for i, x in enumerate(point)])

    def tangent(self, point: Point, v: Directions, method: str) -> tuple[Array, float]:
        """The derivative of every output along v, and the error that the method knows of."""
        if method == "complex":
            return complex_step(self.line(point, v)), 0.0
        scale = min(_scale(point[i]) for i in v)
        slope, error = differences(self.line(point, v), scale, self.g, method)
        return slope.real, error

    def judge(self, variables: list[int], thorough: bool) -> Finding:
        """The first finding that is not a pass, or else the pass with the largest error."""
        if self.at_kink():
            # No derivative exists here, but a fault that shows just beside the kink is a fault.
            beside = Comparison(self.subject, _moved(self.point, self.rng), self.method, self.full)
            finding = beside._judge(variables, thorough)
            return finding._replace(outcome="kink") if finding.outcome == "pass" else finding
        return self._judge(variables, thorough)

    def _judge(self, variables: list[int], thorough: bool) -> Finding:
        findings = []
        for i in variables:
            size = self.point[i].size
            directions = list(np.eye(size)) if self.full else [self.signs(size)]
            if thorough and not self.full:  # along the gradient, a uniform error adds up
                directions.append(np.copysign(self.signs(size), self.claimed[i][0]))
            for v in directions:
                findings.append(self.along(i, v)._replace(where=(self, i, v)))
                if findings[-1].outcome == "fail":
                    return findings[-1]
        return max(findings, key=lambda finding: (finding.outcome != "pass", finding.error))

    def measure(self, i: int, v: Array) -> tuple[float, float, float]:
        """The gap between claim and measurement, what error explains, and the size of both."""
        slope, tolerance = self.tangent(self.point, {i: v}, self.method)
        claim, measured = self.claimed[i] @ v, self.upstreams @ slope
        size = norm(self.g * slope) + norm(measured)
        gap = norm(claim - measured) if np.isfinite(claim).all() else math.inf
        tolerance += ROUNDING * (
            size + norm(np.nan_to_num(self.claimed[i], posinf=0, neginf=0) * v)
        )
        if self.method == "complex" and tolerance < gap < math.inf:
            # Rounding can be amplified. Both sides then move when the inputs move by a few ulps.
            again = [
                (dx[i] @ v, self.upstreams @ self.tangent(near, {i: v}, "complex")[0])
                for near, dx in self.neighbours
            ]
            moves = [norm(a - again[0][0]) + norm(b - measured) for a, b in again]
            tolerance += 4 * max(filter(math.isfinite, moves), default=0)
        return gap, tolerance, size

    def along(self, i: int, v: Array) -> Finding:
        gap, tolerance, size = self.measure(i, v)
        if not math.isfinite(tolerance + size) or (gap == math.inf and not self.finite.all()):
            return Finding("unsettled")
        error, margin = (x / size if size else math.inf if x else 0.0 for x in (gap, tolerance))
        if gap <= tolerance <= SHARP * size:
            return Finding("pass", error, margin)
        # Saturation computes a tiny slope as a difference of large numbers, as in 1 − tanh².
        largest = max(1, *(_scale(x) for x in self.point))
        floor = ROUNDING * norm(self.g * np.maximum(largest, abs(self.y))) * abs(v).max()
        if gap > tolerance + floor:
            return Finding("fail", error, margin)
        if tolerance > max(1e5 * floor, SHARP * size):
            return Finding("unsettled", error, margin)
        # The slope is too faint to judge here: look again where nothing saturates.
        gap, tolerance, size = self.tame.measure(i, v)
        if 1e-3 * size > tolerance and gap > tolerance:
            return Finding("fail", gap / size, tolerance / size)
        return Finding("pass")

    @functools.cached_property
    def tame(self) -> "Comparison":
        point = [x / max(1, _scale(x)) for x in _moved(self.point, self.rng)]
        return Comparison(self.subject, point, "richardson")

    @functools.cached_property
    def neighbours(self) -> list[tuple[Point, list[Array]]]:
        points = [point for _ in range(3) for point in self.straddle(4 * EPS)]
        return [(point, self.subject.gradients(point, self.upstreams)) for point in points]

    def straddle(self, distance: float) -> list[Point]:
        """Two points on opposite sides of this one, at a relative distance."""
        steps = [distance * self.signs(x.size) * _sizes(x) for x in self.point]
        return [[x + side * step for x, step in zip(self.point, steps)] for side in (1, -1)]

    def at_kink(self) -> bool:
        """Whether the value or the gradient jumps within a few ulps of the point."""

        def changes(distance: float) -> Array:
            a, b = self.straddle(distance)
            if not np.isfinite(dy := self.value(a) - self.value(b)).all():
                return np.full(2, np.inf)  # the edge of the domain, as for √x at 0
            da, db = (np.concatenate(self.subject.gradients(x, self.g[None]), 1) for x in (a, b))
            size = norm(self.g * self.y) + norm(np.nan_to_num(da)) + 1e-300
            return np.array([norm(self.g * dy), norm(da - db)]) / size

        near = changes(64 * EPS)
        # A steep slope changes a thousand times as much over a thousand times the distance.
        return bool(
            (near > 1e-8).any() and ((near > 1e-8) & (30 * near >= changes(64e3 * EPS))).any()
        )

    def complex_step_holds(self, variables: list[int]) -> bool:
        """Whether differences confirm the complex step, which `abs` and its kin silently break.

        The backward pass has no say in this. Points nearby are used, in case of a kink at this one.
        """
        for shrink in False, True:
            other = self.tame if shrink else self
            point = other.point if shrink else _moved(self.point, self.rng)
            v = {i: self.signs(point[i].size) for i in variables}
            slope, error = other.tangent(point, v, "richardson")
            gap = norm(other.g * (other.tangent(point, v, "complex")[0] - slope))
            size = norm(other.g * slope)
            if math.isnan(gap) and math.isfinite(error) or gap > error + ROUNDING * size and size:
                return False
            if gap <= error + ROUNDING * size <= SHARP * size and (size or shrink):
                return True
        return False


def _scale(x: Array) -> float:
    """The size of the largest ordinary element; 1 if there is none."""
    return float(abs(x).max(initial=0, where=abs(x) < 1e15)) or 1.0


def _sizes(x: Array) -> Array:
    return np.where((x == 0) | ~np.isfinite(x), _scale(x), abs(x))


def _moved(point: Point, rng: np.random.Generator) -> Point:
    return [x + rng.uniform(1e-4, 1e-2, x.size) * _sizes(x) for x in point]
