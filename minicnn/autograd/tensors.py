"""Tensor: an array that remembers how it was computed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backend import (
    Array,
    aligned_copy,
    array_module,
    default_device,
    device_of,
    freeze,
    to_device,
)
from .graph import Node, Source, walk

if TYPE_CHECKING:
    from .primitives import Axis


def _operator(name: str, with_number: str = "") -> tuple[Callable[[Tensor, Any], Tensor], ...]:
    """The three methods behind a + b, b + a and a += b, for the op of that name.

    An operator that commutes may name a cheaper op, for when the other side is a Python number.
    """

    def plain(self: Tensor, other: Any) -> Tensor:
        if with_number and type(other) in (int, float) and self._data.dtype.kind in "fc":
            return getattr(primitives, with_number)(self, by=other)
        return getattr(primitives, name)(self, other)

    def reflected(self: Tensor, other: Any) -> Tensor:
        return plain(self, other) if with_number else getattr(primitives, name)(other, self)

    def augmented(self: Tensor, other: Any) -> Tensor:
        result = plain(self, other)
        if self.source is not self:
            return result
        # Returning a new tensor would make `p -= step` leave the model's parameter as it was.
        if result.requires_grad:
            raise RuntimeError("update a parameter inside `with minicnn.no_grad():`")
        self.data = result
        return self

    return plain, reflected, augmented


def _comparison(name: str) -> Callable[[Tensor, Any], Any]:
    """Comparisons have no gradient, so they give plain boolean arrays."""
    return lambda self, other: getattr(self._data, name)(to_device(_raw(other), self.device))


def _raw(value: Any) -> Any:
    return value._data if isinstance(value, Tensor) else value


class Tensor:
    """An array that never changes, and the op that made it. Build one with `minicnn.tensor`."""

    __slots__ = ("_data", "node", "requires_grad", "grad", "__weakref__")
    _data: Array
    node: Node | None
    requires_grad: bool
    grad: Array | None  # set by `backward`, on leaves only

    def __init__(
        self, data: Any, requires_grad: bool = False, dtype: Any = None, device: str | None = None
    ) -> None:
        data = _raw(data)
        array = to_device(data, device or ("gpu" if device_of(data) == "gpu" else default_device()))
        dtype = np.dtype(dtype or (np.float32 if array.dtype == np.float16 else array.dtype))
        if dtype.kind not in ("fc" if requires_grad else "biufc"):
            needed = "floats to have a gradient" if requires_grad else "numbers"
            raise TypeError(f"a tensor must hold {needed}, not {dtype}")
        self._data, self.node = freeze(aligned_copy(array, dtype)), None
        self.requires_grad, self.grad = requires_grad, None

    @staticmethod
    def wrap(array: Array, node: Node | None = None) -> Tensor:
        """Wrap, without a copy, an array that nobody else can write to."""
        self = Tensor.__new__(Tensor)
        self._data, self.node = freeze(array), node
        self.requires_grad, self.grad = node is not None, None
        return self

    def adopt(self, array: Array) -> None:
        """Hold this array from now on, with no copy and no check. Nobody may write to it."""
        self._data = freeze(array)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return Tensor(self, self.requires_grad, device=self.device)

    @property
    def source(self) -> Source:
        return (self.node or self) if self.requires_grad else None

    def backward(self, upstream: Any = None, keep_graph: bool = False) -> None:
        """Add the gradient of Σ self * upstream to `.grad` of every leaf that it depends on."""
        for leaf, g in backward_walk(self, upstream, keep_graph):
            if isinstance(leaf, Tensor):
                total = g if leaf.grad is None else leaf.grad + g
                leaf.grad = array_module(total).array(total)  # a copy that it owns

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

    @property
    def shape(self) -> tuple[int, ...]:
        return self._data.shape

    @property
    def ndim(self) -> int:
        return self._data.ndim

    @property
    def size(self) -> int:
        return self._data.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._data.dtype

    @property
    def device(self) -> str:
        return device_of(self._data)

    def numpy(self) -> np.ndarray[Any, Any]:
        """The values as a read-only NumPy array, outside the graph."""
        return freeze(to_device(self._data, "cpu")).view()

    def item(self) -> Any:
        return self._data.item()

    def detach(self) -> Tensor:
        """The same values, through which no gradient flows."""
        return Tensor.wrap(self._data)

    def to(self, device: str) -> Tensor:
        return self if device == self.device else primitives.transfer(self, device=device)

    def sum(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        return primitives.sum(self, axis=axis, keepdims=keepdims)

    def mean(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        axes = range(self.ndim) if axis is None else np.atleast_1d(axis)
        return self.sum(axis, keepdims) / math.prod(self.shape[i] for i in axes)

    def max(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        return primitives.max(self, axis=axis, keepdims=keepdims)

    def min(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        return -(-self).max(axis, keepdims)

    def reshape(self, *shape: Any) -> Tensor:
        return primitives.reshape(self, shape=shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tensor:
        order = np.ravel(axes).tolist() or range(self.ndim)[::-1]
        return primitives.transpose(self, axes=tuple(order))

    @property
    def T(self) -> Tensor:
        return self.transpose()

    def exp(self) -> Tensor:
        return primitives.exp(self)

    def log(self) -> Tensor:
        return primitives.log(self)

    def sqrt(self) -> Tensor:
        return self**0.5

    def tanh(self) -> Tensor:
        return primitives.tanh(self)

    def relu(self) -> Tensor:
        return primitives.relu(self)

    __add__, __radd__, __iadd__ = _operator("add", "shift")
    __sub__, __rsub__, __isub__ = _operator("subtract")
    __mul__, __rmul__, __imul__ = _operator("multiply", "scale")
    __truediv__, __rtruediv__, __itruediv__ = _operator("divide")
    __matmul__, __rmatmul__, __imatmul__ = _operator("matmul")
    __pow__, __rpow__, __ipow__ = _operator("power")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("__lt__", "__le__", "__gt__", "__ge__"))
    __eq__, __ne__ = map(_comparison, ("__eq__", "__ne__"))
    __hash__ = object.__hash__

    def __neg__(self) -> Tensor:
        return self * -1

    def __abs__(self) -> Tensor:
        return primitives.absolute(self)

    def __getitem__(self, key: Any) -> Tensor:
        parts = key if isinstance(key, tuple) else (key,)
        return primitives.index(self, key=tuple(map(_raw, parts)))

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self._data)

    def __float__(self) -> float:
        return float(self.item())

    def __repr__(self) -> str:
        origin = f", op={self.node.name}" if self.node else ", requires_grad=True"
        values = np.array2string(self.numpy(), separator=", ", prefix="tensor(")
        return f"tensor({values}, {self.dtype}, {self.device}{origin * self.requires_grad})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        """A copy: whoever takes it could write to it."""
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


def grad(
    output: Tensor, inputs: Sequence[Tensor], upstream: Any = None, keep_graph: bool = False
) -> list[Array | None]:
    """The gradient of Σ output * upstream for each input, leaf or not; None if it is unused.

    Unlike `backward` this sets no `.grad`, so threads can share parameters. The arrays are
    read-only.
    """
    found = dict.fromkeys(x.source for x in inputs)
    for source, g in backward_walk(output, upstream, keep_graph):
        if source in found:
            found[source] = freeze(g)
    return [found[x.source] for x in inputs]


def backward_walk(
    output: Tensor, upstream: Any, keep_graph: bool
) -> Iterator[tuple[Source, Array]]:
    if not output.requires_grad:
        raise RuntimeError(
            "this tensor has no gradient: none of its inputs has requires_grad=True, "
            "or it was computed under no_grad"
        )
    if upstream is None and output.size == 1:
        upstream = np.ones(output.shape)
    if upstream is None or np.shape(_raw(upstream)) != output.shape:
        raise ValueError(f"this tensor needs an upstream gradient of its shape, {output.shape}")
    upstream = Tensor(upstream, dtype=output.dtype, device=output.device)
    return walk(output.source, upstream._data, keep_graph)


from . import primitives  # noqa: E402  (its ops return tensors, so it comes last)
