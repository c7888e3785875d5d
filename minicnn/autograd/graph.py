"""The recorded graph, and the walk that applies the chain rule to it."""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..backend import Array, freeze, is_array

Backward: TypeAlias = Callable[[Array], Sequence[Array]]
Source: TypeAlias = Any  # where a gradient goes next: a Node, or a leaf Tensor

_clock = itertools.count()


class Node:
    """One call of an op. It points only at its inputs, so a graph has no reference cycles."""

    __slots__ = ("name", "backward", "sources", "shape", "dtype", "time")

    def __init__(self, name: str, backward: Backward, sources: list[Source], output: Array) -> None:
        self.name = name
        self.backward: Backward | None = backward
        self.sources = sources  # one for each positional input; None where no gradient is wanted
        self.shape, self.dtype = output.shape, output.dtype
        self.time = next(_clock)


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
        for source, gradient in zip(node.sources, _input_gradients(node, g)):
            if source is not None:
                usual = type(gradient) is type(g) and gradient.dtype is source.dtype
                if not usual or gradient.shape != source.shape:
                    gradient = _checked(node, source, gradient)
                pending[source] = pending[source] + gradient if source in pending else gradient
        if not keep_graph:
            node.backward = None  # frees the arrays that it kept from the forward pass
    yield from pending.items()


def _input_gradients(node: Node, g: Array) -> Sequence[Array]:
    assert node.backward is not None
    try:
        gradients = node.backward(g)
    except Exception as error:
        error.add_note(f"in the backward pass of the op {node.name!r}")
        raise
    if not isinstance(gradients, (tuple, list)) or len(gradients) != len(node.sources):
        raise TypeError(
            f"the backward pass of the op {node.name!r} must return a tuple with one entry "
            f"for each of its {len(node.sources)} positional inputs"
        )
    return gradients


def _checked(node: Node, source: Source, gradient: Array) -> Array:
    shape = getattr(gradient, "shape", None)
    if shape != source.shape or not (is_array(gradient) or isinstance(gradient, np.generic)):
        got = f"a gradient of shape {shape}" if is_array(gradient) else repr(gradient)
        position = next(i for i, other in enumerate(node.sources) if other is source)
        raise ValueError(
            f"the backward pass of the op {node.name!r} returned {got} for input {position}, "
            f"which needs an array of shape {source.shape}"
        )
    return gradient if gradient.dtype == source.dtype else gradient.astype(source.dtype)
