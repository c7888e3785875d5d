"""Hypothesis strategies for testing ops, yours included. They need the `test` extra.

Hypothesis chooses, and shrinks, the sizes and a seed; the values are normal draws from that seed.
"""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from ..backend import Array
from .draws import Draw


@st.composite
def draws(draw: st.DrawFn) -> Draw:
    """A `Draw` whose sizes Hypothesis picks. Use it with `st.data()`, or inside a strategy."""
    return Draw(draw(st.integers(0, 2**32)), lambda low, high: draw(st.integers(low, high)))


dtypes = st.sampled_from([np.float64, np.float32])
generators = draws().map(lambda d: d.rng)
shapes = draws().map(Draw.shape)


def arrays(shape: tuple[int, ...], dtype: Any = np.float64) -> st.SearchStrategy[Array]:
    """Standard normal arrays of one shape."""
    return draws().map(lambda d: d(*shape).astype(dtype))


def sequences(max_time: int = 9, max_channels: int = 5) -> st.SearchStrategy[tuple[Array, Array]]:
    """x (batch, time, channels) and the lengths of its sentences, at least one of them padded."""
    return draws().map(lambda d: d.sequences(max_time, max_channels))


def convolutions(max_kernel: int = 6) -> st.SearchStrategy[list[Array]]:
    """x (B, T, C), w (k, C, O) and b (O,), with O even."""
    return draws().map(lambda d: [x := d.sequences(9)[0], *d.kernel(x.shape[2], max_kernel)])


def forests(
    max_trees: int = 4, max_depth: int = 8
) -> st.SearchStrategy[tuple[list[Array], int, int]]:
    """The arrays x, w_in, w_out and bias of a tree layer, then K and D."""

    def forest(d: Draw) -> tuple[list[Array], int, int]:
        x = d(d.size(1, 12), d.size(1, 7))
        weights, K, D = d.forest(x.shape[1], max_trees, max_depth)
        return [x, *weights], K, D

    return draws().map(forest)
