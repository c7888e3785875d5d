"""Where the tokens went in a tree layer."""

import contextlib
from collections.abc import Iterator

import numpy as np

from .. import ops
from ..autograd import Call, watch
from ..backend import Array, to_device


class Routing:
    """The paths of one call of `hard_tree`, as NumPy arrays of shape (tokens, K, D).

    `nodes` numbers them within each tree, and `logits` holds the value that chose each turn.
    """

    def __init__(self, call: Call) -> None:
        self._w_in, self._bias = call.arrays[1], call.inputs[3]
        extras = (to_device(x, "cpu") for x in call.extras)
        self._rows, self.logits = (x.reshape(-1, *x.shape[-2:]) for x in extras)
        _, self.trees, self.depth = self._rows.shape
        self.nodes = self._rows % (2**self.depth - 1)

    @property
    def visits(self) -> Array:
        """(K, 2^D − 1): how many tokens reached each node."""
        return np.bincount(self._rows.ravel(), minlength=len(self._w_in)).reshape(self.trees, -1)

    @property
    def dead_leaves(self) -> float:
        """The share of the last level's nodes that no token reached."""
        return float(np.mean(self.visits[:, 2 ** (self.depth - 1) - 1 :] == 0))

    @property
    def margins(self) -> Array:
        """(tokens, K, D): the distance from each token to the plane of each node on its path."""
        return abs(self.logits) / np.linalg.norm(to_device(self._w_in, "cpu"), axis=1)[self._rows]

    def rebalance(self, rate: float = 0.0003) -> None:
        """Shift each visited node's bias toward an even split of these tokens.

        Under GELU a negative logit gives almost no output or gradient, and whole subtrees starve.
        Calling this after each update keeps them alive, with no extra term in the loss. A rate
        much above the default moves the planes faster than the units below them can follow.
        """
        turns = np.bincount(self._rows.ravel(), np.sign(self.logits).ravel(), len(self._w_in))
        lean = turns / np.maximum(self.visits.ravel(), 1)
        if self.logits.size:
            self._bias.data = self._bias.numpy() - rate * self.logits.std() * lean


@contextlib.contextmanager
def record_routings() -> Iterator[list[Routing]]:
    """Yields a list, which gets a Routing for each tree layer of depth 2 or more that runs."""
    found: list[Routing] = []
    with watch(lambda call: found.append(Routing(call)) if call.op is ops.hard_tree else None):
        yield found
