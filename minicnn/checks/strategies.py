"""Hypothesis strategies for testing ops, yours included. They need the `test` extra.

Hypothesis chooses, and shrinks, the shapes and a seed. The values are normal draws from that seed,
because its own favourite floats (0, equal values) would put nearly every case on a kink.
"""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from ..backend import Array

dtypes = st.sampled_from([np.float64, np.float32])
generators = st.integers(0, 2**32).map(np.random.default_rng)
shapes = st.lists(st.integers(1, 4), max_size=3).map(tuple)


def arrays(shape: tuple[int, ...], dtype: Any = np.float64) -> st.SearchStrategy[Array]:
    """Standard normal arrays of one shape."""
    return generators.map(lambda rng: rng.normal(size=shape).astype(dtype))


@st.composite
def sequences(draw: st.DrawFn, max_time: int = 9, max_channels: int = 5) -> tuple[Array, Array]:
    """x (batch, time, channels) and the lengths of its sentences, at least one of them padded."""
    time, channels = draw(st.integers(2, max_time)), draw(st.integers(1, max_channels))
    lengths = [draw(st.integers(1, time - 1)), *draw(st.lists(st.integers(1, time), max_size=2))]
    return draw(arrays((len(lengths), time, channels))), np.array(lengths)


@st.composite
def convolutions(draw: st.DrawFn, max_kernel: int = 6) -> list[Array]:
    """x (B, T, C), w (k, C, O) and b (O,), with O even."""
    (x, _), rng = draw(sequences()), draw(generators)
    k, out = draw(st.integers(1, max_kernel)), 2 * draw(st.integers(1, 3))
    return [x, rng.normal(size=(k, x.shape[2], out)), rng.normal(size=out)]


@st.composite
def forests(
    draw: st.DrawFn, max_trees: int = 4, max_depth: int = 8
) -> tuple[list[Array], int, int]:
    """The arrays x, w_in, w_out and bias of a tree layer, then K and D."""
    tokens, width, K, D = (draw(st.integers(1, high)) for high in (12, 7, max_trees, max_depth))
    rng, rows = draw(generators), K * (2**D - 1)
    sizes = (tokens, width), (rows, width), (rows, width), (rows,)
    return [rng.normal(size=size) for size in sizes], K, D
