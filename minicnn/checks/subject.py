"""The function under test, as the checks see it: NumPy vectors in, a NumPy vector out.

Each library has an adapter, a subclass that evaluates f at any point in float64, with its
randomness held, and leaves f's own objects as they were.
"""

import contextlib
import copy
import functools
import inspect
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, Self

import numpy as np

from ..backend import Array, is_array
from .nests import is_list_of_numbers, leaves, map_leaves
from .report import Report

P = ParamSpec("P")
Point = list[Array]  # a flat float64 array on the CPU for each variable
Gradients = Sequence[Array | None]  # one for each variable; None counts as zeros
FLOAT32, FLOAT16 = 1e-6, 3e-2  # the relative rounding of a few operations


class Unfit(TypeError):
    """f cannot be checked as it is, through no fault in its gradient."""


def inconclusive_if_unfit(check: Callable[P, Report]) -> Callable[P, Report]:
    @functools.wraps(check)
    @np.errstate(all="ignore")  # the checks try points outside the domain of f
    def guarded(*args: P.args, **kwargs: P.kwargs) -> Report:
        try:
            return check(*args, **kwargs)
        except Unfit as reason:
            return Report("inconclusive", str(reason))

    return guarded


class Subject:
    """f(*inputs) as a function of its variables: its float inputs and the parameters it uses."""

    part_kind = "op"  # what this library calls a function with a backward pass of its own
    ways_out = ".numpy(), .data or .detach()"  # of the graph
    advice: tuple[str, ...] = ()  # for any verdict but a pass
    takes_complex = False  # whether the complex step is worth a try
    reordering = 0.0  # the relative change of an output if other shapes add it in another order
    map_leaves = staticmethod(map_leaves)

    def __init__(self, f: Callable[..., Any], inputs: Sequence[Any], seed: int) -> None:
        self.f, self.inputs, self.seed = f, list(inputs), seed
        self.names: list[str] = []  # of the variables, as are the shapes and the point
        self.shapes: list[tuple[int, ...]] = []
        self.point: Point = []
        self.ignored: set[int] = set()  # float outputs that claim no gradient
        self.notes: list[str] = []  # what a report should add
        self.doubts: list[str] = []  # why it cannot be a pass
        self.rounding = 0.0  # of constants in f, if it was written for narrower floats
        self.slack = 0.0  # a relative error that is put down to such constants
        self.is_one_op = False
        self.mode: dict[str, bool] = {}  # attributes that f's modules have during a call
        self.op_name, self.source = "", ""  # of a part: its name, and its file and line

    def outputs(self, point: Point) -> list[Array]:
        """Every array in f's result."""
        raise NotImplementedError

    def backward(self, point: Point, upstream: Array) -> Gradients:
        """What the backward pass says for this upstream gradient."""
        raise NotImplementedError

    def backwards(self, point: Point, upstreams: Array) -> list[Gradients]:
        return [self.backward(point, upstream) for upstream in upstreams]

    def try_backward(self) -> None:
        """Raises what the backward pass raises."""
        self.gradients(self.point, np.ones((1, self.value(self.point).size)))

    def parts(self, point: Point) -> Sequence["Subject"]:
        """Each call of a hand-written backward pass inside f, alone, on the values that it met."""
        return []

    def scores(self) -> list[Array]:
        """Arrays inside f to which a mask may have been added, with their rows on the last axis."""
        return self.shaped(self.point)

    def repeats(self, other: "Subject") -> bool:
        pairs = zip(self.outputs(self.point), other.outputs(self.point))
        return all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)

    def require_repeatable(self) -> None:
        if not self.repeats(self):
            raise Unfit("f is not repeatable: it gave two values for the same input")

    def is_random(self) -> bool:
        other = copy.copy(self)
        other.seed += 1
        return not self.repeats(other)

    def like(self, array: Array, given: Any) -> Any:
        """A NumPy array as the kind of thing that the user gave."""
        return type(given)(array.tolist()) if isinstance(given, (list, tuple)) else array

    def vary(self, name: str, array: Array) -> None:
        self.names.append(name)
        self.shapes.append(array.shape)
        self.point.append(array.astype(np.float64).ravel())

    def shaped(self, point: Point) -> list[Array]:
        return [x.reshape(shape) for x, shape in zip(point, self.shapes)]

    def arrays(self, point: Point) -> dict[str, Array]:
        return dict(zip(self.names, self.shaped(point)))

    def arguments(self, change: Callable[[str, Any], Any]) -> list[Any]:
        return [self.map_leaves(change, x, f"input {i}") for i, x in enumerate(self.inputs)]

    def given(self) -> dict[str, Any]:
        """The leaves of the inputs, by name."""
        found: dict[str, Any] = {}
        self.arguments(found.setdefault)
        return found

    def float_inputs(self, is_own: Callable[[Any], bool] = is_array) -> dict[str, Any]:
        """Beside float arrays, a Python float is a setting, such as a dropout rate."""
        arrays = {k: np.array(x) if is_list_of_numbers(x) else x for k, x in self.given().items()}
        arrays = {k: x for k, x in arrays.items() if is_own(x) or is_array(x)}
        if names := [name for name, x in arrays.items() if "complex" in str(x.dtype)]:
            raise Unfit(f"{names[0]} is complex: give f its real and imaginary parts instead")
        return {k: x for k, x in arrays.items() if is_float(x)} or self.float_numbers()

    def float_numbers(self) -> dict[str, Array]:
        given = self.given().items()
        return {name: np.array(x) for name, x in given if isinstance(x, (float, np.floating))}

    def on(self, *inputs: Array) -> Self:
        """The same function and parameters on other inputs, which may have other shapes."""
        other = copy.copy(self)
        other.inputs = [self.like(x, given) for x, given in zip(inputs, self.inputs)]
        other.shapes, other.point = self.shapes[:], self.point[:]
        for name, x in ((f"input {i}", x) for i, x in enumerate(inputs)):
            if name in self.names:
                i = self.names.index(name)
                other.shapes[i], other.point[i] = x.shape, x.astype(np.float64).ravel()
        return other

    def compared(self, outputs: Sequence[Any]) -> list[int]:
        return [i for i, y in enumerate(outputs) if is_float(y) and i not in self.ignored]

    def value(self, point: Point) -> Array:
        """The outputs that have a gradient, as one vector."""
        outputs = self.outputs(point)
        return np.concatenate([outputs[i].ravel() for i in self.compared(outputs)] or [[]])

    def cut(self, g: Array, outputs: Sequence[Any]) -> dict[int, Array]:
        """A vector that is laid out like `value`, cut into an array for each output."""
        parts = {}
        for i in self.compared(outputs):
            size = int(np.prod(outputs[i].shape))
            parts[i], g = g[:size].reshape(outputs[i].shape), g[size:]
        return parts

    def gradients(self, point: Point, upstreams: Array) -> list[Array]:
        """`backward` as a matrix for each variable, with a row for each upstream row."""
        matrices = [np.zeros((len(upstreams), x.size), x.dtype) for x in point]
        for row, gradients in enumerate(self.backwards(point, upstreams)):
            for matrix, dx in zip(matrices, gradients):
                matrix[row] = 0 if dx is None else dx.ravel()
        return matrices

    @contextlib.contextmanager
    def global_generators_held(self) -> Iterator[None]:
        """For code that draws from `np.random.rand` or from Python's `random`."""
        saved = np.random.get_state(), random.getstate()  # noqa: NPY002
        np.random.seed(self.seed % 2**32)  # noqa: NPY002
        random.seed(self.seed)
        try:
            yield
        finally:
            np.random.set_state(saved[0])  # noqa: NPY002
            random.setstate(saved[1])


def is_float(x: Any) -> bool:
    """For an array of any library. Under the complex step, complex numbers stand for floats."""
    kind = getattr(x.dtype, "kind", "V")
    return kind in "fc" if kind != "V" else "float" in str(x.dtype)


def split_like(flat: Array, point: Point) -> Point:
    return np.split(flat, np.cumsum([x.size for x in point])[:-1])


def source_of(function: Any) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else "an unknown place"


def named_by(f: Any) -> dict[str, Any]:
    """What f is a method of, or mentions. A parameter there may never reach an op: a cut path."""
    if isinstance(f, functools.partial):
        return named_by(f.func) | leaves(f.args, "argument") | f.keywords
    if not inspect.isfunction(f):
        return {"": getattr(f, "__self__", f)}
    names = inspect.getclosurevars(f)
    return {**names.globals, **names.nonlocals}
