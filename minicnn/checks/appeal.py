"""Before a failure is reported: the ways in which right code can produce one."""

import numpy as np

from ..backend import Array
from .compare import Finding, judge
from .diagnose import Diagnosis
from .numeric import differences, norm, ordinary_size
from .site import Directions, Site
from .subject import FLOAT32, Point, Subject, split_like

HUGE = 1e10  # beside which the steps of differences are lost


def along_reachable_directions(whole: Subject, number: int, fault: Finding) -> Finding:
    """Judge a part again, only along directions in which f can move its inputs.

    The Cholesky factor of x.T @ x need not be right for a step that breaks the symmetry.
    """
    part = whole.parts(whole.point)[number]
    if fault.error < 1e-5 or not (reach := _reach(whole, number, part.point)):
        return fault  # to leave the domain is no small error
    variables = [i for i, x in enumerate(part.point) if x.size]
    again = judge(Site(part, part.point, "richardson", reach=reach), variables)
    # The share of the error that may be left. The direction is itself measured, so a trace remains.
    limits = {"pass": 1e-4, "kink": 1e-4, "fail": 1e-7, "unsettled": 1e-1, "faint": 0}
    left = again.error + again.tolerance
    if again.outcome == "fail" and limits["fail"] <= left / fault.error < 1e-3:
        note = f"along directions that its input can take, the error is only about {left:.0e}"
        return fault._replace(notes=(note,))
    if not left < limits[again.outcome] * fault.error or again == Finding("unsettled"):
        return fault
    return Finding("pass", again.error) if again.outcome == "fail" else again


def _reach(whole: Subject, number: int, inputs: Point) -> Directions:
    """How each variable of a part moves when those of f move at random."""
    site = Site(whole, whole.point, "central")
    v = [site.direction(i, "central") * min(1, ordinary_size(x)) for i, x in enumerate(site.point)]
    here = np.concatenate(inputs)

    def line(t: complex) -> Array:
        try:
            point = whole.parts([x + t * step for x, step in zip(whole.point, v)])[number].point
            return np.where(np.isfinite(here), np.concatenate(point), 0)
        except Exception:
            return here * np.nan

    tangent, _ = differences(line, 1, 1.0 * (abs(here) < HUGE), "richardson")
    moves = split_like(tangent, inputs)
    return {i: move / abs(move).max() for i, move in enumerate(moves) if norm(move) > 0}


def symmetric_reach(site: Site, i: int, v: Array) -> Directions:
    """A symmetric direction, if variable i is a symmetric matrix and f reads one triangle of it."""
    shape = site.subject.shapes[i]
    if i in site.reach or len(shape) < 2 or not shape[-1] == shape[-2] > 1:
        return {}
    x, step = site.point[i].reshape(shape), site.signs(v.size).reshape(shape)
    if not abs(x - x.swapaxes(-1, -2)).max() <= FLOAT32 * abs(x).max():
        return {}
    y, lower = site.value(site.point), np.tril(step, -1)
    sides = [site.line(site.point, {i: u.ravel()}) for u in (lower, lower.swapaxes(-1, -2))]
    if sum(np.array_equal(side(1e-6 * ordinary_size(x)), y) for side in sides) != 1:
        return {}
    return {i: (np.tril(step) + lower.swapaxes(-1, -2)).ravel()}


def steps_were_lost(site: Site, i: int, v: Array) -> bool:
    """Whether a huge number inside f swallows the steps, as in softmax(x − 1e30)."""
    if site.method == "complex" or not np.isfinite(site.claimed[i]).all():
        return False
    if has_masked_row(site.subject) or site.y.dtype == np.float16:
        return True
    if not site.subject.takes_complex:
        return False
    # Out of our sight it shows thus: the complex step confirms backward, and differences confirm
    # the complex step in every output that moved at all.
    gap, tolerance, size = site.measure(i, v, "complex")
    exact, _ = site.tangent(site.point, {i: v}, "complex")
    slope, error = site.tangent(site.point, {i: v}, site.method)
    return gap <= tolerance and norm(site.g * (exact - slope) * (slope != 0)) <= error + 1e-6 * size


def has_masked_row(subject: Subject) -> bool:
    rows = (x for x in subject.scores() if x.dtype.kind == "f" and x.ndim and x.shape[-1] > 1)
    return any(((x < -HUGE) & (x > -np.inf)).all(axis=-1).any() for x in rows)


def is_narrow_rounding(fault: Finding) -> bool:
    """Code that was written for float32 may round its constants differently in the two passes."""
    assert fault.where is not None
    if fault.error > (rounding := fault.where[0].subject.rounding):
        return False
    diagnosis = Diagnosis(*fault.where)
    sizes = abs(diagnosis.true)  # rounding spreads over the elements; a lone error is judged alone
    size = sizes[diagnosis.worst] + (0 if diagnosis.is_alone else np.median(sizes))
    return bool(diagnosis.wrong.max() <= rounding * size)
