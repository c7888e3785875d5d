"""Masked-language modelling as a task for the training loop."""

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import ops, training
from ..autograd import Tensor
from ..backend import Array
from ..ids import PAD
from ..models.ultrafastbert import UNSCORED, UltraFastBERT
from ..text import File, Subwords, clean, read_lines
from ..training import Folder, Task, setting
from .batches import Batch, Rows
from .language_model import LanguageModel
from .vocabulary import Learned

HIDDEN = 0.15  # the share of the tokens that is asked for


@dataclass(frozen=True, kw_only=True)
class PretrainRecipe(training.Recipe):
    """The model's shape and its batches, besides the settings of any training."""

    subwords: int = setting(4000, "size of the vocabulary", low=8)
    width: int = setting(128, "of the model", low=2)
    layers: int = setting(4, "of attention and trees", low=1, high=1000)
    heads: int = setting(4, "of attention in each layer", low=1)
    trees: tuple[int, int] = setting((4, 6), "KxD: K trees of D levels; Kx1 is a dense layer")
    positions: int = setting(64, "most tokens read together; longer lines are cut up", low=1)
    dropout: float = setting(0.0, "everywhere", high=0.99)
    max_tokens: int = setting(2048, "in a batch, padding included", low=1)


_SMALL = PretrainRecipe(optimizer="muon", lr=4e-3, warmup=100, total_steps=5000, weight_decay=0.05)
_TINY_SHAPE: dict[str, Any] = {
    "width": 64,
    "layers": 2,
    "heads": 2,
    "trees": (2, 4),
    "positions": 32,
}
PRESETS = {
    "small": _SMALL,
    "tiny": replace(
        _SMALL, lr=1e-2, total_steps=1000, subwords=1000, max_tokens=1024, **_TINY_SHAPE
    ),
}


def pretrain(
    train: File | Sequence[str],
    valid: File | Sequence[str],
    out: File,
    preset: str | None = None,
    *,
    device: str | None = None,
    encoding: str = "utf-8",
    **options: Any,
) -> LanguageModel:
    """Train an UltraFastBERT on plain text, keep it in the folder `out`, and return the best one.

    `train` and `valid` are each a file or a list of lines. `options` are fields of
    `PretrainRecipe`, or `max_steps`, `save_every`, `resume` and `overwrite` as in `minicnn.train`.
    """
    data = {}
    for name, text in ("training", train), ("validation", valid):
        lines = read_lines(text, encoding) if isinstance(text, (str, os.PathLike)) else text
        data[name] = [line for line in map(clean, lines) if line]
        if not data[name]:
            raise ValueError(f"the {name} text is empty")
    task = functools.partial(Pretraining, data["training"], data["validation"])
    training.train(task, LanguageModel.kind, PRESETS, data, out, preset, device=device, **options)
    return LanguageModel.load(out, device)


def summed_loss(
    model: LanguageModel, ids: Array, mask: Array, asked: Array, right: Array
) -> Tensor:
    return ops.cross_entropy(model.bert(ids, mask, asked), right).sum()


class Pretraining(Task):
    model: LanguageModel

    def __init__(
        self, train: list[str], valid: list[str], recipe: PretrainRecipe, stored: Folder | None
    ) -> None:
        model = self.model = LanguageModel.load(stored) if stored else untrained(train, recipe)
        self.recipe, self.loss, self.settings = recipe, summed_loss, {}
        self.rows, self.valid = (
            model.rows(list(map(model.vocabulary.encode, lines))) for lines in (train, valid)
        )
        self.width, self.contents = recipe.width, model.contents()
        self.epoch = len(self.rows.groups(recipe.max_tokens))

    def hide(self, rows: Rows, group: Array, *seed: int) -> Batch:
        """Of the tokens asked for, 80% are masked, 10% are swapped for others and 10% stay."""
        (ids, mask), rng = rows.padded(group), np.random.default_rng(seed)
        ranks = np.where(mask, rng.random(ids.shape), 1).argsort(axis=1).argsort(axis=1)
        asked = ranks < np.maximum(1, np.round(HIDDEN * rows.lengths[group, None]))
        luck = np.where(asked, rng.random(ids.shape), 1)
        shown = np.where(luck < 0.9, rng.choice(ids[mask], ids.shape), ids)
        shown[luck < 0.8] = self.model.vocabulary.mask
        return Batch(shown, mask, np.where(asked, ids, UNSCORED))

    def batches(self, start: int) -> Iterator[Batch]:
        seed, tokens = self.recipe.seed, self.recipe.max_tokens
        for number, group in enumerate(self.rows.endless(tokens, tokens, seed, start), start):
            yield self.hide(self.rows, group, seed, number, 1)

    def prepare(self, shard: Batch) -> tuple[Array, ...]:
        asked = np.flatnonzero(shard.labels != UNSCORED)
        return shard.ids, shard.mask.astype(int), asked, shard.labels.ravel()[asked]

    def measure(self) -> dict[str, float]:
        def score(group: Array) -> tuple[float, int]:
            batch = self.hide(self.valid, group, group[0])  # alike in every run
            return summed_loss(self.model, *self.prepare(batch)).item(), batch.tokens

        loss, tokens = np.sum(self.model.over(self.valid, score), axis=0)
        return {"loss": loss / tokens}


def untrained(lines: list[str], recipe: PretrainRecipe) -> LanguageModel:
    vocabulary = Learned(Subwords.learn(lines, 1, recipe.subwords).to_bytes())
    bert = UltraFastBERT(
        *(vocabulary.size, recipe.width, recipe.layers, recipe.heads, *recipe.trees),
        dropout=recipe.dropout,
        init_std=0.55 / recipe.width**0.5,  # the published 0.02 at a width of 768
        positions=recipe.positions,
        padding=PAD,
    )
    # Until attention finds the neighbours, no context helps, and the loss stalls. With keys that
    # equal the queries, and louder positions, it leans toward them from the start.
    bert.position_scale.data = 2 * bert.position_scale.numpy()
    for weight in (layer.query_key_value.weight for layer in bert.layers):
        q, _, v = np.split(weight.numpy().reshape(recipe.heads, -1), 3, axis=1)
        weight.data = np.hstack([2 * q, 2 * q, v]).reshape(weight.shape)
    return LanguageModel(bert, vocabulary)
