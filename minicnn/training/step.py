"""One update of any model, on all cores and ranks."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

from .. import accel
from ..autograd import Tensor
from ..backend import (
    Array,
    array_module,
    keep_freed_memory,
    parallel_map,
    ranks,
    seeded,
    thread_count,
    to_device,
)
from ..nn import Module, Optimizer
from ..nn.module import differentiate

# Tokens × width. A smaller shard loses more to the interpreter lock than it gains. Width counts up
# to 256 only, since a wider model also pays more for each shard's own copy of the gradients.
MIN_SHARD_SIZE = 256 * 256


class Examples(Protocol):
    """A batch: a named tuple of NumPy arrays, the first of which holds the input's ids."""

    @property
    def tokens(self) -> int:
        """How many terms its loss has."""

    def split(self, parts: int) -> Sequence[Self]: ...

    def __getitem__(self, i: int, /) -> Array: ...


@accel.sustained()
def update(
    model: Module,
    optimizer: Optimizer,
    batches: Sequence[Examples],
    loss: Callable[..., Tensor],
    width: int,
    seed: int = 0,
    prepare: Callable[[Any], Sequence[Array]] = tuple,
    **settings: Any,
) -> tuple[float, float]:
    """Update the model once. Returns the mean loss over all `batches`, and its gradient's norm.

    `loss(model, *prepare(shard), **settings)` is a sum over examples, so each core of each MPI rank
    differentiates a shard of a batch and the gradients are added. Random numbers depend only on the
    seed, the step and the shard. `width` is the model's, and decides whether shards pay.
    """
    keep_freed_memory()
    parameters = [p for p in optimizer.parameters if p.requires_grad]
    xp, on_cpu = array_module(parameters[0].data), parameters[0].device == "cpu"
    rank, rank_count = ranks.rank(), ranks.count()
    tokens = sum(batch.tokens for batch in batches)
    found: list[list[Array]] = []

    def of_shard(job: tuple[int, Examples]) -> list[Array]:
        with seeded(seed, optimizer.steps, job[0], rank):
            return differentiate(xp, model, parameters, loss, prepare(job[1]), settings, tokens)

    def total(i: int) -> Array:
        parts = [shard[i] for shard in found if shard[i] is not None]
        return functools.reduce(operator.add, parts) if parts else None

    first = 0
    for batch in batches:
        mine = batch.split(rank_count)[rank:][:1]  # none, if the sentences run out
        size = batch[0].size // rank_count * min(width, 256)
        threads = min(thread_count(), size // MIN_SHARD_SIZE) if on_cpu else 1
        shards = [shard for part in mine for shard in part.split(max(1, threads))]
        found += parallel_map(of_shard, list(enumerate(shards, first)))
        worthwhile = threads > 1 and sum(p.size for p in parameters) > 1 << 20
        if len(found) != 1:
            found = [parallel_map(total, range(1 + len(parameters)), worthwhile)]
        first += len(shards)
    mean, *gradients = _over_ranks(found[0], parameters) if rank_count > 1 else found[0]
    for parameter, gradient in zip(parameters, gradients):
        parameter.grad = gradient
    # The only time in a step that we wait for a GPU.
    mean, norm = to_device(xp.stack([mean, optimizer.gradient_norm()]), "cpu").tolist()
    optimizer.step(norm if math.isfinite(mean) else math.nan)
    optimizer.zero_grad()
    return mean, norm


def _over_ranks(own: list[Array], parameters: list[Tensor]) -> list[Array]:
    """The sums of the loss and the gradients. What no rank has a gradient for still gets None."""
    xp, shapes = array_module(parameters[0].data), [(), *(p.shape for p in parameters)]
    used = map(any, zip(*ranks.gather([x is not None for x in own])))
    filled = [xp.zeros(s, parameters[0].dtype) if x is None else x for x, s in zip(own, shapes)]
    return [x if is_used else None for x, is_used in zip(ranks.add_up(filled), used)]
