"""One training step, and the validation loss."""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from .. import ops
from ..autograd import grad, no_grad
from ..backend import Array, keep_freed_memory, keep_mask, parallel_map, seeded, thread_count
from ..models import ConvS2S
from ..nn import Optimizer
from ..text import PAD, UNK, Batch

MIN_SHARD_TOKENS = 256  # below this, a shard's own copy of the gradients costs more than it saves


def train_step(
    model: ConvS2S,
    optimizer: Optimizer,
    batch: Batch,
    smoothing: float = 0.0,
    scale_encoder_gradient: bool = False,
    word_dropout: float = 0.0,
    seed: int = 0,
) -> tuple[float, float]:
    """Update the model once. Returns the loss per target token and the norm of its gradient.

    The loss is a sum over sentences, so each core differentiates a shard of the batch and the
    gradients are added. Dropout depends only on the seed, the step and the shard.
    """
    keep_freed_memory()
    parameters, tokens = optimizer.parameters, batch.tokens
    on_cpu = parameters[0].device == "cpu"
    shards = batch.split(max(1, min(thread_count(), tokens // MIN_SHARD_TOKENS)) if on_cpu else 1)

    def differentiate(i: int) -> list[Array]:
        with seeded(seed, optimizer.steps, i):
            inputs = (_hide_words(ids, word_dropout) for ids in (shards[i].src, shards[i].prev))
            logits = model(*inputs, scale_encoder_gradient=scale_encoder_gradient)
        loss = ops.cross_entropy(logits, shards[i].tgt, smoothing, ignore=PAD).sum() / tokens
        del logits  # the largest array: let the backward pass free it
        return [loss.data, *grad(loss, parameters)]

    def total(parts: Sequence[Array]) -> Array:
        return None if parts[0] is None else functools.reduce(operator.add, parts)

    by_shard = parallel_map(differentiate, range(len(shards)))
    loss, *gradients = parallel_map(total, list(zip(*by_shard)), worthwhile=len(shards) > 1)
    for parameter, gradient in zip(parameters, gradients):
        parameter.grad = gradient
    norm = optimizer.step()
    optimizer.zero_grad()
    return float(loss), norm


def _hide_words(ids: Array, p: float) -> Array:
    return np.where(keep_mask(np, ids.shape, p) | (ids < UNK), ids, UNK) if p else ids


@no_grad()
def mean_loss(model: ConvS2S, batches: Sequence[Batch]) -> float:
    """The negative log-likelihood per target token, with no smoothing."""

    def loss(batch: Batch) -> float:
        return float(ops.cross_entropy(model(batch.src, batch.prev), batch.tgt, ignore=PAD).sum())

    return sum(parallel_map(loss, batches)) / sum(batch.tokens for batch in batches)
