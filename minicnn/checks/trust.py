"""Two doubts that come before any comparison: does a derivative exist, and can we measure it?"""

import math

import numpy as np

from ..backend import Array
from .numeric import EPS, norm
from .site import ROUGH, ROUNDING, SHARP, Site


def at_kink(site: Site) -> bool:
    """Whether the value or the gradient jumps within a few ulps of the point."""

    def changes(distance: float) -> Array:
        a, b = site.straddle(distance)
        if not np.isfinite(dy := site.value(a) - site.value(b)).all():
            return np.full(2, np.inf)  # the edge of the domain, as for √x at 0
        da, db = (np.concatenate(site.gradients(x, site.g[None]), 1) for x in (a, b))
        size = norm(site.g * site.y) + norm(np.nan_to_num(da)) + 1e-300
        return np.array([norm(site.g * dy), norm(da - db)]) / size

    near = changes(64 * EPS)
    if not (large := near > 1e-8).any():
        return False
    # A steep slope, unlike a jump, changes much more over a thousand times the distance.
    return bool((large & (30 * near >= changes(64e3 * EPS))).any())


def complex_step_holds(site: Site, variables: list[int]) -> bool | None:
    """Whether differences confirm the complex step, which `abs` and its kin silently break.

    None if they cannot tell, here or nearby. The backward pass has no say in this.
    """
    if (here := methods_agree(site, variables)) is not None:
        return here
    nearby = methods_agree(site.beside, variables), methods_agree(site.tame, variables, True)
    return False if False in nearby else True if True in nearby else None


def methods_agree(site: Site, variables: list[int], or_flat: bool = False) -> bool | None:
    v = {i: site.direction(i, "richardson") for i in variables}
    slope, error = site.tangent(site.point, v, "richardson")
    gap = norm(site.g * (site.tangent(site.point, v, "complex")[0] - slope))
    size = norm(site.g * slope)
    if not gap <= error + ROUNDING * size + site.resolution or error == math.inf:
        return False if error < ROUGH * size else None
    flat = not size or error <= 1e5 * site.resolution
    return True if 0 < error <= SHARP * size or (or_flat and flat) else None
