"""What the loop needs to know of a model and its data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..autograd import Tensor
from ..backend import Array
from ..nn import Module
from .folder import Contents
from .step import Examples


class Task(ABC):
    """A subclass sets these attributes, and supplies the batches and the measure.

    `loss(model, *prepare(shard), **settings)` is the sum of a shard's `tokens` terms. A GPU may
    record it once and replay it, so it is a module-level function that does nothing to its arrays
    that only NumPy can. Work on the host, such as masking words at random, goes in `prepare`.
    """

    model: Module
    loss: Callable[..., Tensor]
    settings: dict[str, Any]  # the keywords of `loss`
    width: int  # of the model, which decides whether a batch is worth sharing among the cores
    epoch: int  # batches in one pass over the training data
    contents: Contents  # what the model's folder holds besides the weights

    @abstractmethod
    def batches(self, start: int) -> Iterator[Examples]:
        """Without end, from number `start`. Each depends on the recipe and its number alone."""

    def prepare(self, shard: Any) -> Sequence[Array]:
        """The arrays of `loss`. Here `backend.generator()` depends on the seed, step and shard."""
        return tuple(shard)

    @abstractmethod
    def measure(self) -> dict[str, float]:
        """The validation "loss" and, if the recipe's `keep_best` is another, that measure.

        There, higher is better. The model is in eval mode, with the same random numbers each time.
        """
