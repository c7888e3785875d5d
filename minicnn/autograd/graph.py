"""The recorded graph, and the walk that applies the chain rule to it."""

import itertools
import operator
import reprlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from ..backend import Array, freeze, is_array

Backward: TypeAlias = Callable[[Array], Sequence[Array]]
Source: TypeAlias = Any  # where a gradient goes next: a Node, or a leaf Tensor

_clock = itertools.count()


class Node:
    """One call of an op. It points only at its inputs, so a graph has no reference cycles."""

    __slots__ = ("name", "backward", "sources", "shape", "dtype", "time")

    def __init__(self, name: str, backward: Backward, sources: list[Source], output: Array) -> None:
        self.backward: Any = backward  # None once it has run
        self.name, self.sources = name, sources  # a source is None where no gradient is wanted
        self.shape, self.dtype, self.time = output.shape, output.dtype, next(_clock)

    def gradients(self, g: Array) -> Iterator[tuple[Source, Array]]:
        """Run the op's backward pass, and make sure that what it returns fits each source."""
        try:
            gradients = self.backward(g)
        except Exception as error:
            error.add_note(f"in the backward pass of the op {self.name!r}")
            raise
        if not isinstance(gradients, (tuple, list)) or len(gradients) > len(self.sources):
            raise TypeError(self.mistake(f"a tuple for its {len(self.sources)} inputs", gradients))
        for i, (source, dx) in enumerate(itertools.zip_longest(self.sources, gradients)):
            if source is not None:
                if getattr(dx, "shape", None) != source.shape or not hasattr(dx, "astype"):
                    raise ValueError(self.mistake(f"shape {source.shape} for input {i}", dx))
                yield source, dx if dx.dtype is source.dtype else dx.astype(source.dtype)

    def mistake(self, wanted: str, got: Any) -> str:
        got = f"an array of shape {got.shape}" if is_array(got) else reprlib.repr(got)
        return f"the backward pass of the op {self.name!r} must return {wanted}, not {got}"


def nodes_behind(root: Source) -> list[Node]:
    """Every node that `root` depends on, newest first: each comes before all of its inputs."""
    found, stack = set(), [root]
    while stack:
        node = stack.pop()
        if type(node) is Node and node not in found:
            if node.backward is None:
                raise RuntimeError(
                    f"an earlier backward pass freed this graph (at the op {node.name!r}): "
                    "run the forward pass again, or give that pass keep_graph=True"
                )
            found.add(node)
            stack += node.sources
    return sorted(found, key=operator.attrgetter("time"), reverse=True)


def walk(root: Source, upstream: Array, keep_graph: bool) -> Iterator[tuple[Source, Array]]:
    """Yield each node, then each leaf, with its whole gradient.

    A value used several times gets the sum of what its users send back. All of them are newer
    than it is, so the sum is complete when its turn comes.
    """
    pending = {root: upstream}
    for node in nodes_behind(root):
        g = freeze(pending.pop(node))  # several nodes may share this array
        yield node, g
        for source, gradient in node.gradients(g):
            pending[source] = pending[source] + gradient if source in pending else gradient
        if not keep_graph:
            node.backward = None  # frees the arrays that it kept from the forward pass
    yield from pending.items()
