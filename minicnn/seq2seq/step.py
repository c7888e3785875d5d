"""A ConvS2S's training step, and its validation loss."""

import functools
from collections.abc import Sequence

import numpy as np

from .. import ops
from ..autograd import Tensor, no_grad
from ..backend import Array, keep_mask, parallel_map
from ..ids import PAD, UNK
from ..models import ConvS2S
from ..nn import Optimizer
from ..text import Batch
from ..training.step import update
from .consistency import disagreement


def train_step(
    model: ConvS2S,
    optimizer: Optimizer,
    batch: Batch,
    smoothing: float = 0.0,
    scale_encoder_gradient: bool = False,
    word_dropout: float = 0.0,
    seed: int = 0,
) -> tuple[float, float]:
    """Update the model once. Returns the loss per target token and the norm of its gradient."""
    prepare = functools.partial(inputs, word_dropout=word_dropout)
    settings = {"smoothing": smoothing, "scale_encoder_gradient": scale_encoder_gradient}
    width = model.config.embed_dim
    return update(model, optimizer, [batch], summed_loss, width, seed, prepare, **settings)


def inputs(shard: Batch, word_dropout: float, twice: bool = False) -> tuple[Array, ...]:
    if twice:  # each copy gets its own masks
        shard = Batch(*(np.tile(side, (2, 1)) for side in shard))
    return *(_hide_words(ids, word_dropout) for ids in (shard.src, shard.prev)), shard.tgt


def summed_loss(
    model: ConvS2S, src: Array, prev: Array, tgt: Array, smoothing: float, **options: bool
) -> Tensor:
    return ops.cross_entropy(model(src, prev, **options), tgt, smoothing, ignore=PAD).sum()


def consistent_loss(
    model: ConvS2S,
    src: Array,
    prev: Array,
    tgt: Array,
    smoothing: float,
    consistency: float,
    **options: bool,
) -> Tensor:
    """For a batch that is there twice: the mean of its two losses, and of its two divergences."""
    logits = model(src, prev, **options)
    loss = ops.cross_entropy(logits, tgt, smoothing, ignore=PAD).sum()
    apart = disagreement(logits.reshape(2, -1, logits.shape[-1]))
    return (loss + consistency * (apart * (tgt[: len(tgt) // 2] != PAD).ravel()).sum()) / 2


def _hide_words(ids: Array, p: float) -> Array:
    return np.where(keep_mask(np, ids.shape, p) | (ids < UNK), ids, UNK) if p else ids


@no_grad()
def mean_loss(model: ConvS2S, batches: Sequence[Batch]) -> float:
    """The negative log-likelihood per target token, with no smoothing."""

    def loss(batch: Batch) -> float:
        return float(ops.cross_entropy(model(batch.src, batch.prev), batch.tgt, ignore=PAD).sum())

    losses = parallel_map(loss, batches, worthwhile=model.device == "cpu")
    return sum(losses) / sum(batch.tokens for batch in batches)
