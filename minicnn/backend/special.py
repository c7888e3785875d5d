"""Two functions that NumPy lacks, for real or complex numbers on either device."""

import functools
import importlib
from typing import Any

import numpy as np

from .arrays import Array, ArrayModule
from .sums import Axis, sum_over
from .twins import tunable


@tunable
def log_sum_exp(xp: ArrayModule, x: Array, axis: Axis) -> tuple[Array, Array]:
    """ln Σ e^x as two terms, `top + rest`: the largest x, and ln Σ e^(x − top).

    No power can overflow. Subtract top from x first: beside a large top, rest would be lost.
    """
    top = x.real.max(axis=axis, keepdims=True)
    return top, xp.log(sum_over(xp, axis, shifted_exp, x, top))


def shifted_exp(xp: ArrayModule, x: Array, top: Array) -> Array:
    return xp.exp(x - top)


@tunable
def normal_cdf(xp: ArrayModule, x: Array) -> Array:
    """Φ(x) = (1 + erf(x/√2)) / 2"""
    return _scipy_special(xp is np).ndtr(x)


@functools.cache
def _scipy_special(on_cpu: bool) -> Any:
    return importlib.import_module("scipy.special" if on_cpu else "cupyx.scipy.special")
