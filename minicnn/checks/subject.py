"""The function under test, made repeatable and evaluated at any point without being disturbed."""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from ..autograd import Call, Node, Tensor, grad, no_grad, recording, watch
from ..backend import (
    Array,
    default_device,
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
        self,
        run: Callable[[], Any],
        tensors: dict[Tensor, str],
        seed: int,
        modules: Sequence[Module] = (),
        is_one_op: bool = False,
    ) -> None:
        self.run, self.seed, self.modules, self.is_one_op = run, seed, modules, is_one_op
        self.constants = {x: _wide(x.numpy()) for x in tensors if not x.requires_grad}
        self.variables = [x for x in tensors if x.requires_grad]
        self.names = [tensors[x] for x in self.variables]
        self.point = [_wide(x.numpy()).ravel() for x in self.variables]

    @classmethod
    def of(cls, f: Callable[..., Any], inputs: Sequence[Any], seed: int) -> Self:
        """f(*inputs), as a function of its float inputs and of all parameters that it uses."""
        tensors: dict[Tensor, str] = {}
        # Beside arrays, a Python float is a setting, such as a dropout rate.
        numbers_vary = not any(_is_float_array(y) for x in inputs for y in _leaves(x))

        def variable(x: Any, name: str) -> Any:
            if _is_nest(x):
                return type(x)(variable(item, f"{name}[{i}]") for i, item in enumerate(x))
            if _is_float_array(x) or (isinstance(x, float) and numbers_vary):
                x = Tensor(
                    x, requires_grad=True, device=x.device if isinstance(x, Tensor) else None
                )
                tensors[x] = name
            return x

        def run() -> Any:
            return f(*map(_as_intermediate, arguments))

        arguments = [variable(x, f"input {i}") for i, x in enumerate(inputs)]
        in_reach = Module()  # a module finds tensors in other modules, lists and dicts
        vars(in_reach).update(_named_by(f))
        tensors |= {p: f"parameter {name.lstrip('.')}" for name, p in in_reach.named_parameters()}
        modules = [module for _, module in in_reach.named_modules()]
        # What else f closes over shows up in the ops of two runs; what it makes, in one only.
        first, second = (cls(run, {}, seed, modules).calls() for _ in range(2))
        seen = {x for call in first for x in call.inputs if isinstance(x, Tensor)}
        for x in (x for call in second for x in call.inputs if isinstance(x, Tensor) and x in seen):
            tensors.setdefault(x, "a closed-over tensor")
        return cls(run, tensors, seed, modules)

    @classmethod
    def of_call(cls, call: Call, seed: int) -> Self:
        """One recorded op alone, on the values that it met."""
        arguments = [None if x is None else Tensor.wrap(x) for x in call.arrays]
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
        saved = {x: (x.data, x.node) for x in values}
        attributes = [(module, vars(module)) for module in self.modules]
        try:
            for module, own in attributes:  # forward may update running statistics: give it copies
                module.__dict__ = {k: x.copy() if is_array(x) else x for k, x in own.items()}
            for x, array in values.items():
                x.adopt(to_device(array.reshape(x.shape), device or x.device))
                x.node = None
            with (
                seeded(self.seed),  # the same dropout masks every time
                portable_masks(),
                using_device(device or default_device()),
                np.errstate(all="ignore"),
                warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning),
            ):
                yield
        finally:
            for x, (array, node) in saved.items():
                x.adopt(array)
                x.node = node
            for module, own in attributes:
                module.__dict__ = own


def _wide(array: Array) -> Array:
    return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array


def _is_nest(x: Any) -> bool:
    """A list of arrays or tensors, as opposed to a list of numbers."""
    return type(x) in (list, tuple) and any(
        isinstance(y, Tensor) or is_array(y) or _is_nest(y) for y in x
    )


def _leaves(x: Any) -> list[Any]:
    if isinstance(x, dict) or (isinstance(x, (tuple, list)) and _is_nest(list(x))):
        return [y for item in (x.values() if isinstance(x, dict) else x) for y in _leaves(item)]
    return [x]


def _is_float_array(x: Any) -> bool:
    if isinstance(x, list):
        x = np.asarray(x)
    return (isinstance(x, Tensor) or is_array(x)) and x.dtype.kind == "f"


def _as_intermediate(x: Any) -> Any:
    """f may write `x += 1`, which a leaf would take for the update of a parameter."""
    if isinstance(x, Tensor) and x.requires_grad:
        return Tensor.wrap(x.data, Node("input", lambda g: (g,), [x], x.data))
    return type(x)(map(_as_intermediate, x)) if _is_nest(x) else x


def _named_by(f: Any) -> dict[str, Any]:
    """What f is a method of, or mentions. A parameter there may never reach an op: a cut path."""
    if not inspect.isfunction(f):
        return {"": getattr(f, "__self__", f)}
    names = inspect.getclosurevars(f)
    return {**names.globals, **names.nonlocals}


def _outputs(result: Any, kinds: str) -> list[Any]:
    """The tensors in a result, of these kinds of dtype. Arrays beside them are an op's extras."""
    found = _leaves(result)
    tensors = [y for y in found if isinstance(y, Tensor)]
    outputs: list[Any] = tensors or [y if is_array(y) else np.asarray(y) for y in found]
    return [y for y in outputs if y.dtype.kind in kinds]
