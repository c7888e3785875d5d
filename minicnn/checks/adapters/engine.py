"""Functions of minicnn's tensors. Those that f reads are swapped during each call."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ... import backend
from ...autograd import Call, Node, Tensor, grad, no_grad, recording, watch
from ...backend import Array, device_of, is_array, to_device
from ...nn import Module
from ..nests import leaves
from ..subject import Gradients, Point, Subject, Unfit, is_float, named_by, source_of

UNDECORATED = "f returns a backward function that nothing runs: does it lack @mc.op?"


class OfTensors(Subject):
    """Its variables are those of its tensors that require a gradient."""

    takes_complex = True

    def __init__(self, f: Callable[..., Any], inputs: Sequence[Any], seed: int) -> None:
        super().__init__(f, inputs, seed)
        self.variables: list[Tensor] = []
        self.constants: dict[Tensor, Array] = {}
        self.modules: list[Module] = []
        self.device: str | None = None  # during a call
        self.values_on: str | None = "cpu"  # None: where each tensor lives

    def hold(self, name: str, x: Tensor) -> None:
        if not x.requires_grad:
            self.constants[x] = x.numpy().astype(np.float64) if is_float(x) else x.numpy()
        elif all(x is not known for known in self.variables):
            self.variables.append(x)
            self.vary(name, x.numpy())

    def run(self) -> Any:
        return self.f(*self.inputs)

    def result(self, point: Point) -> Any:
        """Computed on the CPU, so a GPU's backward pass meets an independent derivative."""
        with self._at(point, self.values_on), no_grad():
            return self.run()

    def try_the_cpu(self) -> None:
        if "cupy" in sys.modules:
            try:
                self.result(self.point)
            except Exception:  # f calls CuPy, or closes over one of its arrays
                self.values_on = None

    def outputs(self, point: Point) -> list[Array]:
        return [to_device(y, "cpu") for y in _outputs(self.result(point))]

    def backwards(self, point: Point, upstreams: Array) -> list[Gradients]:
        """One forward pass serves them all."""
        rows: list[Gradients] = []
        with self._at(point, self.values_on if _is_complex(point) else None), recording(True):
            outputs = _outputs(self.run())
            for upstream in upstreams:
                totals = [np.zeros_like(x) for x in point]
                for i, g in self.cut(upstream, outputs).items():
                    if isinstance(y := outputs[i], Tensor) and y.requires_grad:
                        for total, dx in zip(totals, grad(y, self.variables, g, True)):
                            total += 0 if dx is None else to_device(dx, "cpu").ravel()
                rows.append(totals)
        return rows

    def calls(self, point: Point) -> list[Call]:
        calls: list[Call] = []
        with self._at(point), recording(True), watch(calls.append):
            self.run()
        return calls

    @contextlib.contextmanager
    def _at(self, point: Point, device: str | None = None) -> Iterator[None]:
        values = self.constants | dict(zip(self.variables, self.shaped(point)))
        saved = {x: (x.data, x.node) for x in values}
        attributes = [(module, vars(module)) for module in self.modules]
        self.device = device
        try:
            for module, own in attributes:  # forward may update running statistics: give it copies
                copies = {k: _on(device, x).copy() for k, x in own.items() if is_array(x)}
                module.__dict__ = own | copies | self.mode
            for x, array in values.items():
                x.adopt(to_device(array, device or x.device))
                x.node = None
            with (
                backend.seeded(self.seed),  # the same dropout masks every time
                backend.portable_masks(),
                backend.complex_step() if _is_complex(point) else contextlib.nullcontext(),
                backend.using_device(device or backend.default_device()),
            ):
                yield
        finally:
            for x, (array, node) in saved.items():
                x.adopt(array)
                x.node = node
            for module, own in attributes:
                module.__dict__ = own


class OneOp(OfTensors):
    def __init__(self, call: Call, seed: int) -> None:
        inputs = [None if x is None else Tensor.wrap(x) for x in call.arrays]
        super().__init__(lambda *arrays: call.op(*arrays, **call.options), inputs, seed)
        self.is_one_op, self.op_name, self.source = True, call.op.__name__, source_of(call.op)
        code = inspect.unwrap(call.op).__code__
        parameters = code.co_varnames[1 : code.co_argcount]
        for i, (x, given) in enumerate(zip(inputs, call.inputs)):
            if x is not None:
                x.requires_grad = isinstance(given, Tensor) and given.requires_grad
                self.hold(", ".join([f"input {i}", *parameters[i : i + 1]]), x)
        self.try_the_cpu()


class Adapter(OfTensors):
    def __init__(self, f: Callable[..., Any], inputs: Sequence[Any], seed: int) -> None:
        super().__init__(f, inputs, seed)
        if inspect.isfunction(f) and f.__code__.co_varnames[:1] == ("xp",):
            raise Unfit(UNDECORATED)
        self.own: dict[str, Tensor] = {}
        for name, x in self.float_inputs(lambda x: isinstance(x, Tensor)).items():
            self.own[name] = self.variable(x)
            self.hold(name, self.own[name])
        in_reach = Module()  # a module finds tensors in other modules, lists and dicts
        given = {name: x for name, x in self.given().items() if isinstance(x, Module)}
        vars(in_reach).update(named_by(f) | given)
        self.modules = [module for _, module in in_reach.named_modules()]
        for name, parameter in in_reach.named_parameters():
            self.hold(f"parameter {name.lstrip('.')}", parameter)
        # What else f closes over shows up in the ops of two runs; what it makes, in one only.
        first, second = (
            {x: None for call in self.calls(self.point) for x in call.inputs if type(x) is Tensor}
            for _ in range(2)
        )
        for x in [x for x in second if x in first]:
            self.hold("a closed-over tensor", x)
        self.try_the_cpu()

    def variable(self, x: Any) -> Tensor:
        return Tensor(x, requires_grad=True, device=x.device if isinstance(x, Tensor) else None)

    def run(self) -> Any:
        def argument(name: str, given: Any) -> Any:
            if (x := self.own.get(name)) is not None:
                # f may write `x += 1`, which a leaf would take for the update of a parameter.
                return Tensor.wrap(x.data, Node("input", lambda g: (g,), [x], x.data))
            if isinstance(given, Tensor):
                return Tensor.wrap(to_device(given.data, self.device or given.device))
            return _on(self.device, given) if is_array(given) else given

        try:
            return self.f(*self.arguments(argument))
        except TypeError as error:
            if "'Tensor' does not support ufuncs" in str(error) or "minicnn.ops" in str(error):
                raise Unfit("f gives a tensor to NumPy: does it lack @mc.op?") from error
            raise

    def parts(self, point: Point) -> Sequence[Subject]:
        calls = [call for call in self.calls(point) if call.output.requires_grad]
        return [OneOp(call, self.seed) for call in calls if call.output.size]

    def scores(self) -> list[Array]:
        found = []
        for call in self.calls(self.point):
            axis = given if type(given := call.options.get("axis")) is int else -1
            rows = [x for x in call.arrays[:1] if x is not None and x.ndim > max(axis, 0)]
            found += [np.moveaxis(to_device(x, "cpu"), axis, -1) for x in rows]
        return found

    def like(self, array: Array, given: Any) -> Any:
        if isinstance(given, Tensor):
            return Tensor(array, device=given.device)
        return to_device(array, device_of(given)) if is_array(given) else super().like(array, given)


def _is_complex(point: Point) -> bool:
    return any(x.dtype.kind == "c" for x in point)


def _on(device: str | None, array: Array) -> Array:
    return to_device(array, "cpu") if device == "cpu" else array


def _outputs(result: Any) -> list[Any]:
    """The tensors in a result. Arrays beside them are an op's extras."""
    if isinstance(result, Tensor):
        return [result]
    found = list(leaves(result).values())
    if any(callable(y) and not isinstance(y, Module) for y in found):
        raise Unfit(UNDECORATED)
    if any(hasattr(y, "grad_fn") or hasattr(y, "aval") for y in found):
        raise Unfit("f returns arrays of PyTorch or JAX: give it inputs of that library too")
    tensors = [y for y in found if isinstance(y, Tensor)]
    arrays = [y if is_array(y) else np.asarray(y) for y in ([] if tensors else found)]
    return tensors or [y for y in arrays if y.dtype.kind in "biufc"]
