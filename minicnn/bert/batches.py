"""Texts of ids, in padded batches."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..backend import Array
from ..models.ultrafastbert import UNSCORED
from ..text import by_length


class Batch(NamedTuple):
    ids: Array  # (B, T)
    mask: Array  # (B, T), True at real tokens
    labels: Array  # (B,) for whole texts, or (B, T) for hidden tokens

    @property
    def tokens(self) -> int:
        return int(np.count_nonzero(self.labels != UNSCORED))

    def split(self, parts: int) -> list["Batch"]:
        groups = (np.array_split(array, min(parts, len(array))) for array in self)
        return [Batch(*group) for group in zip(*groups)]


class Rows:
    """Texts as rows of at most `positions` ids, `before` and `after` included.

    A longer text is cut evenly into several rows, so nothing of it is lost. `texts[r]` is the
    number of row r's text, and `long` maps each text that was cut to its length.
    """

    def __init__(
        self,
        texts: Sequence[Sequence[int]],
        positions: int,
        before: Sequence[int],
        after: Sequence[int],
    ) -> None:
        if (room := positions - len(before) - len(after)) < 1:
            raise ValueError(f"the model's {positions} positions leave no room for text")
        parts = [-(-len(ids) // room) for ids in texts]
        self.rows = [
            [*before, *ids[len(ids) * i // n : len(ids) * (i + 1) // n], *after]
            for ids, n in zip(texts, parts)
            for i in range(n)
        ]
        self.texts = np.repeat(np.arange(len(texts)), np.array(parts, int))
        self.lengths = np.array([len(row) for row in self.rows], int)
        self.long = {i: len(ids) + positions - room for i, ids in enumerate(texts) if parts[i] > 1}

    def padded(self, group: Array) -> tuple[Array, Array]:
        """The ids and the mask of these rows."""
        mask = np.arange(self.lengths[group].max()) < self.lengths[group, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = [i for row in group for i in self.rows[row]]
        return ids, mask

    def groups(
        self, tokens: int = 1024, rows: int = 10**9, seed: Sequence[int] = ()
    ) -> list[Array]:
        """Rows of similar length, within both limits. A seed shuffles them."""
        rng = np.random.default_rng(seed) if seed else None
        alike = by_length(self.lengths, self.lengths, tokens, rng)
        groups = [part for group in alike for part in np.array_split(group, -(-len(group) // rows))]
        return [groups[i] for i in rng.permutation(len(groups))] if rng else groups

    def endless(self, tokens: int, rows: int, seed: int, start: int) -> Iterator[Array]:
        """The groups of one shuffled pass after another, from number `start`."""
        first, skipped = divmod(start, len(self.groups(tokens, rows)))
        epochs = (self.groups(tokens, rows, (seed, epoch)) for epoch in itertools.count(first))
        return itertools.islice(itertools.chain.from_iterable(epochs), skipped, None)
