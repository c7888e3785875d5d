"""Tensor: an array that remembers how it was computed."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from .. import backend
from ..backend import Array, freeze, to_device
from .graph import Node, Source, walk

WithOps: Any = object  # tells type checkers that a Tensor has more methods than stand here


class Tensor(WithOps):  # type: ignore[misc]
    """An array that never changes, and the op that made it. Build one with `minicnn.tensor`.

    Its operators, and methods such as `sum`, are ops: `ops/methods.py` attaches them.
    """

    __slots__ = ("_data", "node", "requires_grad", "grad", "__weakref__")
    _data: Array
    node: Node | None
    requires_grad: bool
    grad: Array  # None until `backward` sets it, on leaves only

    def __init__(
        self, data: Any, requires_grad: bool = False, dtype: Any = None, device: str | None = None
    ) -> None:
        refuse_tensors(data)
        array = data.data if isinstance(data, Tensor) else backend.as_array(data)
        dtype = backend.held_dtype(array.dtype, dtype)
        if requires_grad and dtype.kind not in "fc":
            raise TypeError(f"a tensor must hold floats to have a gradient, not {dtype}")
        device = device or ("gpu" if backend.device_of(array) == "gpu" else None)
        self.adopt(backend.own_copy(to_device(array, device or backend.default_device()), dtype))
        self.node, self.requires_grad, self.grad = None, requires_grad, None

    @staticmethod
    def wrap(array: Array, node: Node | None = None) -> Tensor:
        """A tensor of an array that nobody else will write to, with no copy."""
        x = Tensor.__new__(Tensor)
        x._data, x.node, x.requires_grad, x.grad = freeze(array), node, node is not None, None
        return x

    def adopt(self, array: Array) -> None:
        """Hold such an array from now on, with no copy and no check."""
        self._data = freeze(array)

    @property
    def source(self) -> Source:
        """Where its gradient goes: to the op that made it, to itself if a leaf, or nowhere."""
        return (self.node or self) if self.requires_grad else None

    def backward(self, upstream: Any = None, keep_graph: bool = False) -> None:
        """Add the gradient of Σ self * upstream to `.grad` of every leaf that it depends on."""
        for leaf, g in backward_walk(self, upstream, keep_graph):
            if isinstance(leaf, Tensor):
                leaf.grad = backend.array_module(g).array(g if leaf.grad is None else leaf.grad + g)

    @property
    def data(self) -> Array:
        """The values, read-only. Assigning replaces them; graphs keep the values they used."""
        return self._data

    @data.setter
    def data(self, values: Any) -> None:
        new = Tensor(values, dtype=self.dtype, device=self.device)
        if new.shape != self.shape:
            raise ValueError(f"a tensor of shape {self.shape} cannot take values of {new.shape}")
        if self.node is not None:
            raise RuntimeError(f"the output of the op {self.node.name!r} cannot be changed")
        self._data = new._data

    shape = property(attrgetter("_data.shape"))
    ndim = property(attrgetter("_data.ndim"))
    size = property(attrgetter("_data.size"))
    dtype = property(attrgetter("_data.dtype"))
    device = property(lambda self: backend.device_of(self._data))

    def numpy(self) -> np.ndarray[Any, Any]:
        """The values as a read-only NumPy array, outside the graph."""
        return freeze(to_device(self._data, "cpu")).view()

    def item(self) -> Any:
        return self._data.item()

    def detach(self) -> Tensor:
        """The same values, through which no gradient flows."""
        return Tensor.wrap(self._data)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles are leaves, and as read-only as the original."""
        return Tensor, (self._data, self.requires_grad, None, self.device)

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self._data)

    def __float__(self) -> float:
        return float(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        origin = f", op={self.node.name}" if self.node else ", requires_grad=True"
        values = np.array2string(self.numpy(), separator=", ", prefix="tensor(")
        return f"tensor({values}, {self.dtype}, {self.device}{origin * self.requires_grad})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        if copy is False:
            raise BufferError("a tensor never changes, so it is exported only as a copy")
        return self._data.copy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._data.__dlpack_device__()

    # NumPy's functions would drop the graph without a word, so tensors refuse them.
    __array_ufunc__ = None

    def __array_function__(self, function: Any, *_: Any) -> None:
        raise TypeError(f"np.{function.__name__} has no gradient: use minicnn.ops, or .numpy()")


def tensor(
    data: Any, requires_grad: bool = False, dtype: Any = None, device: str | None = None
) -> Tensor:
    """A leaf tensor with its own copy of `data`. float16 is widened; other dtypes are kept."""
    return Tensor(data, requires_grad, dtype, device)


def refuse_tensors(values: Any) -> Any:
    """Made into one array, the tensors in a list would silently lose their gradients."""
    for x in values if isinstance(values, (list, tuple, deque)) else ():
        if isinstance(x, Tensor) and x.requires_grad:
            raise TypeError("a list of tensors would cut their graph: join them with ops.stack")
        refuse_tensors(x)


def grad(
    output: Tensor, inputs: Sequence[Tensor], upstream: Any = None, keep_graph: bool = False
) -> list[Array | None]:
    """The gradient of Σ output * upstream for each input, leaf or not; None if it is unused.

    Unlike `backward` this sets no `.grad`, so threads can share parameters. The arrays are
    read-only.
    """
    if isinstance(inputs, Tensor) or not isinstance(output, Tensor):
        raise TypeError("grad takes a tensor and a list of tensors: (dx,) = grad(y, [x])")
    sources = [x.source for x in inputs]
    found = dict.fromkeys(sources)
    for source, g in backward_walk(output, upstream, keep_graph):
        if source in found:
            found[source] = freeze(g)
    return [found[source] for source in sources]


def backward_walk(y: Tensor, upstream: Any, keep_graph: bool) -> Iterator[tuple[Source, Array]]:
    if not y.requires_grad:
        raise RuntimeError("this tensor has no gradient: no input requires one, or no_grad was on")
    if upstream is None and y.size == 1:
        return walk(y.source, backend.array_module(y._data).ones_like(y._data), keep_graph)
    if upstream is None or (g := Tensor(upstream, dtype=y.dtype, device=y.device)).shape != y.shape:
        raise ValueError(f"this tensor needs an upstream gradient of its shape, {y.shape}")
    return walk(y.source, g._data, keep_graph)
