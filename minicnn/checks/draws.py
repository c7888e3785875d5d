"""Random test cases, for `minicnn check` and, with Hypothesis choosing the sizes, for the tests.

The values are normal draws, because Hypothesis's favourite floats (0, equal values) would put
nearly every case on a kink.
"""

from collections.abc import Callable

import numpy as np

from ..backend import Array


class Draw:
    """`size(low, high)` picks each size. Calling the object gives a normal array of that shape."""

    def __init__(self, seed: int, size: Callable[[int, int], int] | None = None) -> None:
        self.rng = np.random.default_rng(seed)
        self.size = size or self.sizable

    def sizable(self, low: int, high: int) -> int:
        return int(self.rng.integers(max(low, high // 2), high + 1))

    def __call__(self, *shape: int) -> Array:
        return self.rng.normal(size=shape)

    def shape(self) -> tuple[int, ...]:
        return tuple(self.size(1, 4) for _ in range(self.size(0, 3)))

    def broadcastable(self) -> list[Array]:
        shape = self.shape()
        other = [n if self.size(0, 1) else 1 for n in shape][self.size(0, len(shape)) :]
        return [self(*shape), self(*other)][:: 1 if self.size(0, 1) else -1]

    def ids(self, count: int, *shape: int) -> Array:
        return self.rng.integers(count, size=shape)

    def lengths(self, batch: int, time: int) -> Array:
        """The first sentence is always padded."""
        return np.r_[self.size(1, time - 1), 1 + self.ids(time, batch - 1)]

    def sequences(self, max_time: int = 6, max_channels: int = 5) -> tuple[Array, Array]:
        B, T, C = self.size(1, 3), self.size(2, max_time), self.size(1, max_channels)
        return self(B, T, C), self.lengths(B, T)

    def kernel(self, channels: int, max_kernel: int = 5) -> list[Array]:
        k, out = self.size(1, max_kernel), 2 * self.size(1, 3)
        return [self(k, channels, out), self(out)]

    def forest(
        self, width: int, max_trees: int = 3, max_depth: int = 7
    ) -> tuple[list[Array], int, int]:
        K, D = self.size(1, max_trees), self.size(1, max_depth)
        rows = K * (2**D - 1)
        return [self(rows, width), self(rows, width), self(rows)], K, D


def real(lengths: Array, time: int) -> Array:
    """The mask of the positions that are not padding."""
    return np.arange(time) < lengths[:, None]
