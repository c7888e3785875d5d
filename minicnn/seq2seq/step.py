"""One training step, and the validation loss."""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from .. import ops
from ..autograd import grad, no_grad
from ..backend import (
    Array,
    array_module,
    keep_freed_memory,
    keep_mask,
    parallel_map,
    ranks,
    seeded,
    thread_count,
    to_device,
)
from ..models import ConvS2S
from ..nn import Optimizer
from ..text import PAD, UNK, Batch

# Tokens × width. A smaller shard loses more to the interpreter lock than it gains. Width counts up
# to 256 only, since a wider model also pays more for each shard's own copy of the gradients.
MIN_SHARD_SIZE = 256 * 256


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

    The loss is a sum over sentences, so each core of each MPI rank differentiates a shard of the
    batch and the gradients are added. Dropout depends only on the seed, the step and the shard.
    """
    keep_freed_memory()
    parameters, tokens = [p for p in optimizer.parameters if p.requires_grad], batch.tokens
    xp, on_cpu = array_module(parameters[0].data), parameters[0].device == "cpu"
    mine = batch.split(ranks.count())[ranks.rank() :][:1]  # none, if the sentences run out
    size = tokens // ranks.count() * min(model.config.embed_dim, 256)
    threads = min(thread_count(), size // MIN_SHARD_SIZE) if on_cpu else 1
    shards = [shard for part in mine for shard in part.split(max(1, threads))]

    def differentiate(i: int) -> list[Array]:
        with seeded(seed, optimizer.steps, i, ranks.rank()):
            inputs = (_hide_words(ids, word_dropout) for ids in (shards[i].src, shards[i].prev))
            logits = model(*inputs, scale_encoder_gradient=scale_encoder_gradient)
        loss = ops.cross_entropy(logits, shards[i].tgt, smoothing, ignore=PAD).sum() / tokens
        del logits  # the largest array: let the backward pass free it
        return [loss.data, *grad(loss, parameters)]

    def total(i: int) -> Array:
        parts = [shard[i] for shard in by_shard if shard[i] is not None]
        if not parts:  # the batch had no sentence left for this rank
            return xp.zeros(parameters[i - 1].shape if i else (), parameters[0].dtype)
        return functools.reduce(operator.add, parts)

    by_shard = parallel_map(differentiate, range(len(shards)))
    worthwhile = threads > 1 and sum(p.size for p in parameters) > 1 << 20
    loss, *gradients = ranks.add_up(parallel_map(total, range(1 + len(parameters)), worthwhile))
    for parameter, gradient in zip(parameters, gradients):
        parameter.grad = gradient
    # The only time in a step that we wait for a GPU.
    loss, norm = to_device(xp.stack([loss, optimizer.gradient_norm()]), "cpu").tolist()
    optimizer.step(norm if math.isfinite(loss) else math.nan)
    optimizer.zero_grad()
    return loss, norm


def _hide_words(ids: Array, p: float) -> Array:
    return np.where(keep_mask(np, ids.shape, p) | (ids < UNK), ids, UNK) if p else ids


@no_grad()
def mean_loss(model: ConvS2S, batches: Sequence[Batch]) -> float:
    """The negative log-likelihood per target token, with no smoothing."""

    def loss(batch: Batch) -> float:
        return float(ops.cross_entropy(model(batch.src, batch.prev), batch.tgt, ignore=PAD).sum())

    losses = parallel_map(loss, batches, worthwhile=model.device == "cpu")
    return sum(losses) / sum(batch.tokens for batch in batches)
