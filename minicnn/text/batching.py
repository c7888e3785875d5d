"""Sentences of ids, grouped into padded batches of similar length."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..backend import Array
from ..ids import EOS, PAD


class Sentences:
    """Many sentences, each with EOS appended, end to end in one array."""

    def __init__(self, sentences: Iterable[Sequence[int]]) -> None:
        tokens = itertools.chain.from_iterable((*ids, EOS) for ids in sentences)
        self.ids = np.fromiter(tokens, np.int32)
        ends = np.flatnonzero(self.ids == EOS) + 1
        self.lengths = np.diff(ends, prepend=0)
        self.starts = ends - self.lengths

    def padded(self, chosen: Array) -> Array:
        """The chosen sentences as the rows of a matrix, padded on the right."""
        lengths = self.lengths[chosen, None]
        offsets = np.arange(lengths.max())
        ids = self.ids.take(self.starts[chosen, None] + offsets, mode="clip")
        return np.where(offsets < lengths, ids, PAD).astype(np.int64)


class Batch(NamedTuple):
    src: Array  # (B, S)
    tgt: Array  # (B, T)

    @property
    def prev(self) -> Array:
        """The decoder's input: EOS, then the target without its last token."""
        shifted = np.pad(self.tgt[:, :-1], ((0, 0), (1, 0)), constant_values=EOS)
        return np.where(self.tgt == PAD, PAD, shifted)

    @property
    def tokens(self) -> int:
        return int(np.count_nonzero(self.tgt != PAD))

    def split(self, parts: int) -> list["Batch"]:
        """At most `parts` batches of nearly equal size, each without needless padding."""
        if parts == 1:
            return [self]
        groups = zip(*(np.array_split(side, min(parts, len(side))) for side in self))
        return [Batch(*(side[:, (side != PAD).any(axis=0)] for side in group)) for group in groups]


def by_length(
    src_lengths: Array, tgt_lengths: Array, max_tokens: int, rng: np.random.Generator | None = None
) -> list[Array]:
    """Group sentence numbers so that no side of a batch, padding included, exceeds `max_tokens`.

    A longer sentence gets a batch to itself. With `rng`, ties and the batches are shuffled.
    """
    longest = np.maximum(src_lengths, tgt_lengths)
    ties = rng.random(len(longest)) if rng else np.arange(len(longest))
    # The difference runs up and down in turn, so that neighbours are alike on both sides.
    difference = (src_lengths - tgt_lengths) * (1 - 2 * (longest % 2))
    order = np.lexsort((ties, difference, longest))
    cuts, start = [], 0
    for i, length in enumerate(longest[order].tolist()):
        if (i + 1 - start) * length > max_tokens and i > start:
            cuts.append(start := i)
    batches = np.split(order, cuts) if len(order) else []
    return [batches[i] for i in rng.permutation(len(batches))] if rng else batches
