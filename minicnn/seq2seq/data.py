"""From pairs of sentences to the batches of a training run."""

import itertools
from collections.abc import Iterator

import numpy as np

from ..backend import Array
from ..text import TOKENIZERS, UNK, Batch, Pair, Sentences, Tokenizer, by_length
from ..training.console import log
from .recipes import Recipe
from .storage import SIDES
from .translator import Translator

NOTABLY_UNKNOWN = 0.1


def learn_tokenizers(pairs: list[Pair], recipe: Recipe) -> tuple[Tokenizer, Tokenizer]:
    if not (complete := [pair for pair in pairs if all(pair)]):
        raise ValueError("the training data has no pair with text on both sides")
    sources = [source.lower() if recipe.lowercase_source else source for source, _ in complete]
    targets = [target for _, target in complete]
    kinds = TOKENIZERS[recipe.tokenizer], TOKENIZERS[recipe.target_tokenizer or recipe.tokenizer]
    limits = recipe.min_count, recipe.subwords
    if recipe.share_embeddings:
        joint = kinds[0].learn(sources + targets, *limits)
        return joint, joint
    return kinds[0].learn(sources, *limits), kinds[1].learn(targets, *limits)


class Dataset:
    """Pairs as ids. Those with an empty or over-long side are reported and left out."""

    def __init__(self, name: str, pairs: list[Pair], translator: Translator, recipe: Recipe):
        self.max_tokens, self.mixed = recipe.max_tokens, recipe.mixed_batches
        self.src = Sentences(translator.encode(source) for source, _ in pairs)
        self.tgt = Sentences(translator.turn(translator.target.encode(line)) for _, line in pairs)
        lengths = np.stack([self.src.lengths, self.tgt.lengths]) - 1
        config = translator.model.config
        limit = min(recipe.max_length, config.max_source_length - 1, config.max_target_length - 1)
        empty, long = lengths.min(axis=0) == 0, lengths.max(axis=0) > limit
        for bad, why in (empty, "an empty side"), (long, f"over {limit} tokens"):
            if len(lines := np.flatnonzero(bad) + 1):
                listed = ", ".join(map(str, lines[:5])) + ", ..." * (len(lines) > 5)
                log.warning(f"left out {len(lines):,} {name} pairs with {why} (number {listed})")
        self.usable = np.flatnonzero(~empty & ~long)
        if not len(self.usable):
            raise ValueError(f"the {name} data has no usable pair")
        for side, sentences, total in zip(SIDES, (self.src, self.tgt), lengths.sum(axis=1)):
            if (unknown := np.count_nonzero(sentences.ids == UNK) / total) > NOTABLY_UNKNOWN:
                log.warning(f"{unknown:.0%} of the {name} data's {side} tokens are unknown")

    def groups(self, rng: np.random.Generator | None = None) -> list[Array]:
        lengths = self.src.lengths[self.usable], self.tgt.lengths[self.usable]
        if self.mixed:  # a batch whose targets are all short teaches the model to stop early
            lengths = (np.maximum(*lengths),) * 2
        return [self.usable[group] for group in by_length(*lengths, self.max_tokens, rng)]

    def batch(self, group: Array) -> Batch:
        return Batch(self.src.padded(group), self.tgt.padded(group))

    def endless(self, seed: int, start: int) -> Iterator[Batch]:
        """Epoch after epoch, from batch number `start`. The order depends on the seed alone."""
        first_epoch, skipped = divmod(start, len(self.groups()))
        epochs = (
            self.groups(np.random.default_rng((seed, i))) for i in itertools.count(first_epoch)
        )
        return map(
            self.batch, itertools.islice(itertools.chain.from_iterable(epochs), skipped, None)
        )
