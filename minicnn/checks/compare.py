"""The verdict on a claimed slope. `judge_along` is the rule; the rest finds where to apply it."""

import math
from typing import Literal, NamedTuple

import numpy as np

from ..backend import Array
from .numeric import norm
from .site import ROUGH, SHARP, Site
from .trust import at_kink, methods_agree


class Finding(NamedTuple):
    outcome: Literal[
        "pass",
        "fail",
        "kink",  # no derivative exists here, and the gradient is right just beside
        "faint",  # the slope is lost in the rounding of the value, and so is the claim
        "swallowed",  # a huge number inside f rounds the steps away
        "unsettled",  # the measurement is too uncertain, or not finite
    ]
    error: float = 0.0  # relative
    tolerance: float = 0.0  # relative
    where: tuple[Site, int, Array] | None = None  # of a failure: the variable and the direction too
    notes: tuple[str, ...] = ()


def judge_along(site: Site, i: int, v: Array) -> Finding:
    """The rule, for variable i and the direction v.

    The gradient is wrong if the gap between the claimed slope and the measured one is larger than
    the errors of measuring could explain. It is right if the gap is not, and those errors are so
    small that a fault would have shown.
    """
    gap, tolerance, size = measured = site.measure(i, v, site.method)
    figures = measured.relative(gap), measured.relative(tolerance)
    if not math.isfinite(tolerance + size) or (gap == math.inf and not site.finite.all()):
        return Finding("unsettled")
    right, wrong = Finding("pass", *figures), Finding("fail", *figures, (site, i, v))
    unexplained = gap > tolerance + site.saturation
    sharp = tolerance <= SHARP * size  # the errors are small beside the slope
    flat = tolerance <= 1e-9 * norm(site.g * np.maximum(1, abs(site.y)))  # or beside the value

    # Noisy: only a gap far beyond the noise, or far within it, means anything.
    if not sharp and not flat:
        if unexplained and tolerance < ROUGH * size and gap > 32 * tolerance:
            return wrong
        close = tolerance < 1e-4 * size and gap <= SHARP * size
        return right if close else Finding("unsettled", *figures)
    # Wrong: nothing explains the gap.
    if unexplained:
        return wrong
    # Saturated: the slope is a difference of far larger numbers, as 1 − tanh² is.
    if gap > tolerance or not sharp:
        return judge_when_tame(site, i, v)
    # Right. But in one op, slopes that are all zero or spread widely could still hide a fault.
    uneven = site.subject.is_one_op and (not size or site.largest > 10)
    return tame if uneven and (tame := judge_when_tame(site, i, v)).outcome == "fail" else right


def judge_when_tame(site: Site, i: int, v: Array) -> Finding:
    """Look again at a point where less saturates, if f is defined there."""
    tame, still_faint = site.tame, True
    for method, floor in (site.method, tame.saturation), ("richardson", tame.resolution):
        gap, tolerance, size = tame.measure(i, v, method)
        usable = tolerance < 1e-3 * size and bool(tame.finite.all())
        wrong = usable and tolerance + floor < gap < math.inf
        if wrong and (method != "complex" or methods_agree(tame, [i])):
            where = Site(site.subject, tame.point, method, reach=site.reach), i, v
            return Finding("fail", gap / size, tolerance / size, where)
        if method == "complex":  # it sees any slope: only a steady gap below the floor is in doubt
            still_faint = 0 < tolerance <= SHARP * size < gap and floor >= 1e-3 * size
        elif usable:
            still_faint = False
    return Finding("faint" if still_faint else "pass")


def judge(site: Site, variables: list[int]) -> Finding:
    """At the point if that is possible, and otherwise beside it."""
    # On a kink: a fault that shows just beside it is still a fault.
    if at_kink(site):
        beside = judge_directions(site.beside, variables)
        return beside._replace(outcome="kink") if beside.outcome in ("pass", "faint") else beside
    here = judge_directions(site, variables)
    if here.outcome != "unsettled" or not site.beside.finite.all():
        return here
    # Near a kink or a pole: a pass from beside it counts if the two sides agree roughly here.
    beside = judge_directions(site.beside, variables)
    return beside if beside.outcome == "fail" or 0 < here.tolerance < ROUGH else here


def judge_directions(site: Site, variables: list[int]) -> Finding:
    """The first failure, or else the worst doubt, or else the worst pass."""
    findings = []
    for i in variables:
        for v in directions(site, i):
            findings.append(judge_along(site, i, v))
            if findings[-1].outcome == "fail":
                return findings[-1]
    if doubts := [finding for finding in findings if finding.outcome == "unsettled"]:
        return max(doubts, key=lambda finding: finding.tolerance or math.inf)
    return max((finding for finding in findings if finding.outcome == "pass"), default=findings[0])


def directions(site: Site, i: int) -> list[Array]:
    """A random one, and others for the faults that it could miss."""
    if site.full and i not in site.reach:
        return list(np.diag(1.0 * site.movable(i, site.method)))
    found, dx = [site.direction(i, site.method)], site.claimed[i][0]
    if site.subject.is_one_op and i not in site.reach:
        found.append(np.copysign(site.direction(i, site.method), dx))  # a uniform error adds up
        typical = np.median(abs(dx))
        if site.method != "complex" and 0 < 30 * typical < abs(dx).max():
            found.append(found[0] * typical / np.maximum(abs(dx), typical))  # spikes drown the rest
    if site.method == "complex" and not site.movable(i, "richardson").all():
        found.append(site.direction(i, "richardson"))  # clear of the rounding of mask values
    return found
