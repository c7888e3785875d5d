"""The function under test, made repeatable and evaluated at any point without being disturbed."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from ..autograd import Call, Tensor, grad, no_grad, recording, watch
from ..backend import (
    Array,
    default_device,
    freeze,
    is_array,
    portable_masks,
    seeded,
    to_device,
    using_device,
)
from ..nn import Module

Point = list[Array]  # a flat float64 array on the CPU for each variable


class Subject:
    """`run()` as a function of the tensors that it reads, which are swapped during each call.

    Its variables are those that require a gradient. Its value is its float outputs as one vector.
    """

    def __init__(
        self, run: Callable[[], Any], tensors: dict[Tensor, str], seed: int, is_one_op: bool = False
    ) -> None:
        self.run, self.seed, self.is_one_op = run, seed, is_one_op
        self.constants = {x: _wide(x.numpy()) for x in tensors if not x.requires_grad}
        self.variables = [x for x in tensors if x.requires_grad]
        self.names = [tensors[x] for x in self.variables]
        self.point = [_wide(x.numpy()).ravel() for x in self.variables]

    @classmethod
    def of(cls, f: Callable[..., Any], inputs: Sequence[Any], seed: int) -> Self:
        """f(*inputs), as a function of its float inputs and of all parameters that it uses."""
        arguments, tensors = list(inputs), {}
        for i, x in enumerate(inputs):
            numeric = isinstance(x, (Tensor, float, list, np.floating)) or is_array(x)
            if numeric and to_device(x, "cpu").dtype.kind == "f":
                device = x.device if isinstance(x, Tensor) else None
                arguments[i] = Tensor(x, requires_grad=True, device=device)
                tensors[arguments[i]] = f"input {i}"
        if isinstance(owner := getattr(f, "__self__", f), Module):
            tensors |= {p: f"parameter {name}" for name, p in owner.named_parameters()}
        # What f closes over shows up in the ops of two runs; what it makes, in one only.
        first, second = (cls(lambda: f(*arguments), {}, seed).calls() for _ in range(2))
        seen = {x for call in first for x in call.inputs if isinstance(x, Tensor)}
        for x in (x for call in second for x in call.inputs if isinstance(x, Tensor) and x in seen):
            tensors.setdefault(x, "a closed-over tensor")
        return cls(lambda: f(*arguments), tensors, seed)

    @classmethod
    def of_call(cls, call: Call, seed: int) -> Self:
        """One recorded op alone, on the values that it met."""
        arguments = [None if x is None else Tensor._holding(x) for x in call.arrays]
        tensors = {x: f"input {i}" for i, x in enumerate(arguments) if x is not None}
        for x, given in zip(arguments, call.inputs):
            if x is not None:
                x.requires_grad = isinstance(given, Tensor) and given.requires_grad
        return cls(lambda: call.op(*arguments, **call.options), tensors, seed, is_one_op=True)

    def calls(self) -> list[Call]:
        calls: list[Call] = []
        with self._at(self.point), recording(True), watch(calls.append):
            self.run()
        return calls

    def outputs(self, point: Point, kinds: str = "fc") -> list[Array]:
        """Always computed on the CPU, so a GPU's backward pass meets an independent derivative."""
        with self._at(point, "cpu"), no_grad():
            return [to_device(y, "cpu") for y in _outputs(self.run(), kinds)]

    def value(self, point: Point) -> Array:
        return np.concatenate([y.ravel() for y in self.outputs(point)] or [[]])

    def gradients(self, point: Point, upstreams: Array) -> list[Array]:
        """What `backward` says: for each variable a matrix, with a row for each upstream row."""
        rows = [np.zeros((len(upstreams), x.size)) for x in point]
        with self._at(point), recording(True):
            outputs = _outputs(self.run(), "fc")
            cuts = np.cumsum([y.size for y in outputs])[:-1]
            for y, part in zip(outputs, np.split(upstreams, cuts, axis=1)):
                for m, g in enumerate(part if isinstance(y, Tensor) and y.requires_grad else []):
                    for row, dx in zip(rows, grad(y, self.variables, g.reshape(y.shape), True)):
                        row[m] += 0 if dx is None else to_device(dx, "cpu").ravel()
        return rows

    @contextlib.contextmanager
    def _at(self, point: Point, device: str | None = None) -> Iterator[None]:
        values = self.constants | dict(zip(self.variables, point))
        saved = {x: (x._data, x._node) for x in values}
        try:
            for x, array in values.items():
                x._data = freeze(to_device(array.reshape(x.shape), device or x.device))
                x._node = None
            with (
                seeded(self.seed),  # the same dropout masks every time
                portable_masks(),
                using_device(device or default_device()),
                np.errstate(all="ignore"),
                warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning),
            ):
                yield
        finally:
            for x, state in saved.items():
                x._data, x._node = state


def _wide(array: Array) -> Array:
    return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array


def _outputs(result: Any, kinds: str) -> list[Any]:
    """The tensors in a result, of these kinds of dtype. Arrays beside them are an op's extras."""
    if not isinstance(result, (tuple, list)):
        result = [result if isinstance(result, Tensor) or is_array(result) else np.asarray(result)]
    tensors = [y for y in result if isinstance(y, Tensor)] or filter(is_array, result)
    return [y for y in tensors if y.dtype.kind in kinds]
