"""Faster twins of plain functions. Importing this registers them; the math never does.

Numba and CuPy load when a twin first needs them.
"""

from . import (
    elementwise,
    forests,
    fusion,
    long_products,
    packing,
    ranking,
    replay,
    special,
    sums,
    weights,
    winograd,
)
from .switches import brief, disabled, sustained, without_numba
