"""A subject at one point: what its backward pass claims there, and what its values show.

For an upstream gradient g and a direction v, backward claims that the slope of g · f along v is
dx · v. The same slope is measured from values of f alone.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..backend import Array
from .numeric import EPS, Line, complex_step, differences, norm, ordinary_size
from .subject import Point, Subject

ROUNDING = 32 * EPS
SHARP = 3e-7  # a measurement is sharp if it would show a relative error of this size
ROUGH = 1e-2  # one that would not show this much says nothing at all
LOUD = 1024.0  # a power of two, so scaling by it is exact
Directions = dict[int, Array]  # by the number of the variable


class Measurement(NamedTuple):
    gap: float  # between the claimed slope and the measured one
    tolerance: float  # how much of the gap the errors of measuring could explain
    size: float  # of the slope

    def relative(self, x: float) -> float:
        return x / self.size if self.size else math.inf if x else 0.0


class Site:
    """With `full`, g and v run through all unit vectors; otherwise they are random.

    `reach` gives, for some variables, the only direction in which they may move.
    """

    def __init__(
        self,
        subject: Subject,
        point: Point,
        method: str,
        full: bool = False,
        reach: Directions | None = None,
    ) -> None:
        self.subject, self.point, self.method, self.full = subject, point, method, full
        self.reach, self.rng = reach or {}, np.random.default_rng(subject.seed)
        self.largest = max([1, *map(ordinary_size, point)])
        try:
            y = subject.value(point)
        except Exception:  # a point that we chose may lie outside f's domain
            y = subject.value(subject.point) * np.nan
        self.finite = np.isfinite(y)
        self.y = np.where(self.finite, y, 0)
        # Huge outputs, such as masked scores, get a small g, or their rounding would hide the rest.
        self.g = self.signs(y.size) * self.finite / np.maximum(1, abs(self.y) / 1e3)
        self.upstreams = np.vstack([np.diag(self.g) if full else self.g, -2 * self.g])

    # What backward claims

    @cached_property
    def claimed(self) -> list[Array]:
        """For each variable, a row of its gradient for each row of `upstreams`."""
        return self.claimed_at(self.point)

    def claimed_at(self, point: Point) -> list[Array]:
        """The last upstream goes in negated and loud, so an `abs(g)` or a `clip(g)` shows."""
        volume = np.r_[np.ones(len(self.upstreams) - 1), LOUD][:, None]
        return [dx / volume for dx in self.gradients(point, self.upstreams * volume)]

    def gradients(self, point: Point, upstreams: Array) -> list[Array]:
        try:
            return self.subject.gradients(point, upstreams)
        except Exception:
            return [np.full((len(upstreams), x.size), np.nan) for x in point]

    # What the values show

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

    # The two together

    def measure(self, i: int, v: Array, method: str) -> Measurement:
        slope, tolerance = self.tangent(self.point, {i: v}, method)
        dx, measured = self.claimed[i], self.upstreams @ slope
        size = norm(self.g * slope) + norm(measured)
        if not np.isfinite(dx).all():
            return Measurement(math.inf, tolerance, size)
        terms = size + norm(dx * v)
        gap = max(norm(dx @ v - measured) - self.subject.slack * terms, 0)
        tolerance += ROUNDING * terms
        if method == "complex" and gap > tolerance:
            tolerance += 4 * self.jitter(i, v, slope)
        return Measurement(gap, tolerance, size)

    def jitter(self, i: int, v: Array, slope: Array) -> float:
        """Where rounding is amplified, both sides move when the inputs move by a few ulps."""
        claims = [gradients[i] @ v for _, gradients in self.neighbours]
        slopes = [self.tangent(point, {i: v}, "complex")[0] for point, _ in self.neighbours]
        moves = [
            norm(a - claims[0]) + norm(self.upstreams @ (b - slope)) for a, b in zip(claims, slopes)
        ]
        return max(filter(math.isfinite, moves), default=0)

    @cached_property
    def resolution(self) -> float:
        """Rounding of the output. In a whole function, a later op can amplify an earlier one's."""
        return self.amplified(norm(self.g * self.y))

    @cached_property
    def saturation(self) -> float:
        """The error of a tiny slope that is a difference of large numbers, as in 1 − tanh².

        Large inputs multiply that error.
        """
        return self.largest * self.amplified(norm(self.g * np.maximum(self.largest, abs(self.y))))

    def amplified(self, terms: float) -> float:
        return ROUNDING * terms * (1 if self.subject.is_one_op else 1e4)

    # Directions, and other points

    def signs(self, size: int) -> Array:
        """Random numbers of both signs, none near 0: every element takes part."""
        u = self.rng.uniform(-1, 1, size)
        return u + np.copysign(0.5, u)

    def direction(self, i: int, method: str) -> Array:
        v = self.reach[i] if i in self.reach else self.signs(self.point[i].size)
        return v * self.movable(i, method)

    def movable(self, i: int, method: str) -> Array:
        """A real step is lost in the rounding of a mask value such as −1e30."""
        return (method == "complex") | (self.point[i] > -1e8 * max(1, ordinary_size(self.point[i])))

    @cached_property
    def beside(self) -> "Site":
        """At a point nearby, away from any tie and from 0."""
        point = []
        for i, x in enumerate(self.point):
            outward = np.where(x < 0, -1, 1) * self.rng.uniform(0.1, 1, x.size)
            point.append(x + 1e-2 * ordinary_size(x) * self.reach.get(i, outward))
        return Site(self.subject, point, self.method, self.full, self.reach)

    @cached_property
    def tame(self) -> "Site":
        """At a point with no large numbers. None is 1, where clipping has its kink, or ties."""
        sizes = [self.rng.uniform(1.1, 1.2) * ordinary_size(x) for x in self.beside.point]
        point = [x / max(1, size) for x, size in zip(self.beside.point, sizes)]
        return Site(self.subject, point, self.method, reach=self.reach)

    @cached_property
    def neighbours(self) -> list[tuple[Point, list[Array]]]:
        points = [point for _ in range(3) for point in self.straddle(4 * EPS)]
        return [(point, self.claimed_at(point)) for point in points]

    def straddle(self, distance: float) -> list[Point]:
        """Two points on opposite sides of this one, at a relative distance."""
        sizes = [np.where((x == 0) | ~np.isfinite(x), ordinary_size(x), x) for x in self.point]
        steps = [distance * self.signs(size.size) * size for size in sizes]
        return [[x + side * step for x, step in zip(self.point, steps)] for side in (1, -1)]
