"""Hold one function's backward pass against its numerical derivative.

For an upstream gradient g and a direction v, backward claims that the slope of g · f along v is
dx · v. The same slope is measured from values of f, and the two must agree to rounding.
"""

import math
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from ..backend import Array
from .numeric import EPS, Line, complex_step, differences, norm, ordinary_size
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
        self.gain = 1 if subject.is_one_op else 1e4
        self.largest = max(1, *map(ordinary_size, point))
        y = subject.value(point)
        self.finite = np.isfinite(y)
        self.y = np.where(self.finite, y, 0)
        # Huge outputs, such as masked scores, get a small g, or their rounding would hide the rest.
        self.g = self.signs(y.size) * self.finite / np.maximum(1, abs(self.y) / 1e3)
        # The last row catches a backward pass that is not linear in g, such as one with abs(g).
        self.upstreams = np.vstack([np.diag(self.g) if full else self.g, -2 * self.g])

    def judge(self, variables: list[int]) -> Finding:
        """The first failure, or else the worst of the other findings."""
        if self.at_kink():
            # No derivative exists here, but a fault that shows just beside the kink is a fault.
            finding = self.beside.judge_smooth(variables)
            return finding._replace(outcome="kink") if finding.outcome == "pass" else finding
        finding = self.judge_smooth(variables)
        if finding.outcome == "unsettled" and self.beside.finite.all():
            # A kink or a pole is too close for sharp differences. Look beside it, and accept a
            # pass from there if they agree roughly here.
            beside = self.beside.judge_smooth(variables)
            return beside if beside.outcome == "fail" or 0 < finding.tolerance < 1e-2 else finding
        return finding

    def judge_smooth(self, variables: list[int]) -> Finding:
        findings = []
        for i in variables:
            size = self.point[i].size
            directions = list(np.eye(size)) if self.full else [self.signs(size)]
            if self.subject.is_one_op and not self.full:  # along dx, a uniform error adds up
                directions.append(np.copysign(self.signs(size), self.claimed[i][0]))
            for v in directions:
                findings.append(self.along(i, v))
                if findings[-1].outcome == "fail":
                    return findings[-1]
        doubts = [finding for finding in findings if finding.outcome != "pass"]
        return max(doubts, key=lambda f: f.tolerance or math.inf) if doubts else max(findings)

    def along(self, i: int, v: Array) -> Finding:
        gap, tolerance, size = self.measure(i, v, self.method)
        if not math.isfinite(tolerance + size) or (gap == math.inf and not self.finite.all()):
            return Finding("unsettled")
        error, margin = (x / size if size else math.inf if x else 0.0 for x in (gap, tolerance))
        if gap <= tolerance <= SHARP * size:
            # Where all is zero, or large inputs spread the slopes widely, a fault could hide.
            blind = self.subject.is_one_op and (not size or self.largest > 10)
            return (blind and self.fault_when_tame(i, v)) or Finding("pass", error, margin)
        faint = tolerance <= 1e-9 * norm(self.g * np.maximum(1, abs(self.y)))
        # A wide tolerance comes from noise, which chance can make look small: ask for a clear gap.
        clear = margin <= SHARP or (margin < 1e-2 and gap > 32 * tolerance)
        if gap > tolerance + self.saturation and (faint or clear):
            return Finding("fail", error, margin, (self, i, v))
        if not faint and margin > SHARP:
            return Finding("unsettled", error, margin)
        return self.fault_when_tame(i, v) or Finding("pass")  # saturation explains what we see

    def fault_when_tame(self, i: int, v: Array) -> Finding | None:
        """Look again at a point where less saturates, if f is defined there."""
        tame = self.tame
        for method, floor in (self.method, tame.saturation), ("richardson", tame.resolution):
            gap, tolerance, size = tame.measure(i, v, method)
            wrong = tolerance + floor < gap < math.inf and tolerance < 1e-3 * size
            if wrong and tame.finite.all() and (method != "complex" or tame.agreement([i])):
                where = Comparison(self.subject, tame.point, method), i, v
                return Finding("fail", gap / size, tolerance / size, where)
        return None

    def measure(self, i: int, v: Array, method: str) -> tuple[float, float, float]:
        """The gap between claim and measurement, how much of it error explains, and their size."""
        slope, tolerance = self.tangent(self.point, {i: v}, method)
        dx, measured = self.claimed[i], self.upstreams @ slope
        size = norm(self.g * slope) + norm(measured)
        if not np.isfinite(dx).all():
            return math.inf, tolerance, size
        gap, tolerance = norm(dx @ v - measured), tolerance + ROUNDING * (size + norm(dx * v))
        if method == "complex" and gap > tolerance:
            # Where rounding is amplified, both sides move when the inputs move by a few ulps.
            claims = [gradients[i] @ v for _, gradients in self.neighbours]
            slopes = [self.tangent(point, {i: v}, method)[0] for point, _ in self.neighbours]
            moves = [
                norm(a - claims[0]) + norm(self.upstreams @ (b - slope))
                for a, b in zip(claims, slopes)
            ]
            tolerance += 4 * max(filter(math.isfinite, moves), default=0)
        return gap, tolerance, size

    def complex_step_holds(self, variables: list[int]) -> bool:
        """Whether differences confirm the complex step, which `abs` and its kin silently break.

        The backward pass has no say in this.
        """
        if (here := self.agreement(variables)) is not None:
            return here
        nearby = self.beside.agreement(variables), self.tame.agreement(variables, or_flat=True)
        return True in nearby and False not in nearby

    def agreement(self, variables: list[int], or_flat: bool = False) -> bool | None:
        """Whether the two methods agree at this point; None if differences cannot tell."""
        v = {i: self.signs(self.point[i].size) for i in variables}
        slope, error = self.tangent(self.point, v, "richardson")
        gap = norm(self.g * (self.tangent(self.point, v, "complex")[0] - slope))
        size = norm(self.g * slope)
        if not gap <= error + ROUNDING * size + self.resolution or error == math.inf:
            return False if error < 1e-2 * size else None
        flat = not size or error <= 1e5 * self.resolution
        return True if 0 < error <= SHARP * size or (or_flat and flat) else None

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
        if not (large := near > 1e-8).any():
            return False
        # A steep slope, unlike a jump, changes much more over a thousand times the distance.
        return bool((large & (30 * near >= changes(64e3 * EPS))).any())

    @cached_property
    def claimed(self) -> list[Array]:
        return self.subject.gradients(self.point, self.upstreams)

    @cached_property
    def resolution(self) -> float:
        """Rounding of the output. In a whole function, a later op can amplify an earlier one's."""
        return ROUNDING * norm(self.g * self.y) * self.gain

    @cached_property
    def saturation(self) -> float:
        """The error of a tiny slope that is a difference of large numbers, as in 1 − tanh².

        Large inputs multiply that error.
        """
        terms = norm(self.g * np.maximum(self.largest, abs(self.y)))
        return self.gain * self.largest * ROUNDING * terms

    @cached_property
    def beside(self) -> "Comparison":
        """At a point nearby, away from any tie and from 0."""
        steps = [self.rng.uniform(1e-3, 1e-2, x.size) * ordinary_size(x) for x in self.point]
        point = [x + np.where(x < 0, -step, step) for x, step in zip(self.point, steps)]
        return Comparison(self.subject, point, self.method, self.full)

    @cached_property
    def tame(self) -> "Comparison":
        """At a point with no large numbers, and none at exactly 1, where clipping has its kink."""
        point = [x / max(1, 1.1 * ordinary_size(x)) for x in self.beside.point]
        return Comparison(self.subject, point, self.method)

    @cached_property
    def neighbours(self) -> list[tuple[Point, list[Array]]]:
        points = [point for _ in range(3) for point in self.straddle(4 * EPS)]
        return [(point, self.subject.gradients(point, self.upstreams)) for point in points]

    def straddle(self, distance: float) -> list[Point]:
        """Two points on opposite sides of this one, at a relative distance."""
        sizes = [np.where((x == 0) | ~np.isfinite(x), ordinary_size(x), x) for x in self.point]
        steps = [distance * self.signs(size.size) * size for size in sizes]
        return [[x + side * step for x, step in zip(self.point, steps)] for side in (1, -1)]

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
        scale = min(ordinary_size(point[i]) for i in v)
        slope, error = differences(self.line(point, v), scale, self.g, method)
        return slope.real, error
