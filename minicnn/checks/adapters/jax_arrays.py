"""Functions of JAX's arrays, with `custom_vjp` and `custom_jvp`. Its keys hold its randomness."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...backend import Array
from ..nests import is_list_of_numbers, leaves, map_leaves
from ..subject import FLOAT16, FLOAT32, Gradients, Point, Subject, Unfit, is_float
from .jax_steps import alone, evaluate, narrows, steps, trace


class Adapter(Subject):
    """f is called in float64 if it allows that, or else traced as it came and then widened."""

    part_kind = "custom function"
    ways_out = "stop_gradient or a wrong custom rule"

    def __init__(self, f: Callable[..., Any], inputs: Sequence[Any], seed: int) -> None:
        super().__init__(f, inputs, seed)
        floats = self.float_inputs(lambda x: isinstance(x, jax.Array))
        for name, x in floats.items():
            self.vary(name, np.asarray(x))
        self.dtypes = [jax.dtypes.canonicalize_dtype(x.dtype) for x in floats.values()]
        self.is_widened = False  # while `_insists_on_float32` tries f out
        self.is_widened = bool(floats) and self._insists_on_float32()
        self.rounding = FLOAT32 * (self.is_widened or any(x.itemsize < 8 for x in self.dtypes))
        self.reordering = 2 * self.rounding  # some sums may still be taken in float32
        if self.is_widened and "f16[" in str(self._trace(self._run)):
            self.rounding = FLOAT16  # tracing has rounded the constants that far

    @staticmethod
    def map_leaves(change: Callable[[str, Any], Any], x: Any, name: str = "") -> Any:
        """Also through the containers that were registered with JAX."""

        def inside(path: Any, y: Any) -> Any:
            return map_leaves(change, y, name + jax.tree_util.keystr(path))

        return jax.tree_util.tree_map_with_path(inside, x, is_leaf=is_list_of_numbers)

    def outputs(self, point: Point) -> list[Array]:
        return self._call(self._run, point)

    def backward(self, point: Point, upstream: Array) -> Gradients:
        def pull(*arrays: Any) -> Any:
            outputs, vjp = jax.vjp(lambda *xs: [*filter(is_float, self._run(*xs))], *arrays[:-1])
            parts = self.cut(arrays[-1], outputs).values()
            return vjp([g.astype(y.dtype) for g, y in zip(parts, outputs)])

        return self._call(pull, point, upstream)

    def parts(self, point: Point) -> Sequence[Subject]:
        return [
            self._part(step, inputs, varying, used)
            for step, inputs, varying, used in self._varying_steps(point)
            if step.primitive.name in ("custom_vjp_call", "custom_jvp_call")
            and jax.__path__[0] not in _origin(step)
        ]

    def scores(self) -> list[Array]:
        found = super().scores()
        for step, inputs, *_ in self._varying_steps(self.point):
            if step.primitive.name == "reduce_max":  # as softmax takes it
                found.append(np.moveaxis(_numpy(inputs[0]), step.params["axes"][-1], -1))
            elif step.primitive.name.startswith(("add", "sub", "custom")):
                found += [_numpy(x) for x in inputs if is_float(jax.typeof(x))]
        return found

    def is_random(self) -> bool:
        """Whether f draws numbers for the batch, though from a key of its own."""
        try:
            draws = [x for x in self._trace(self._run).eqns if x.primitive.name == "random_bits"]
        except Exception:
            return False
        return any(x.params["shape"][:-1][:1] == (len(self.inputs[0]),) for x in draws)

    def like(self, array: Array, given: Any) -> Any:
        return jnp.asarray(array) if isinstance(given, jax.Array) else super().like(array, given)

    def _run(self, *variables: Any) -> list[Any]:
        result = self.f(*self.arguments(dict(zip(self.names, variables)).get))
        found = [y for x in jax.tree.leaves(result) for y in leaves(x).values()]
        arrays = [y for y in found if isinstance(getattr(y, "dtype", None), np.dtype)]  # no keys
        return [jnp.stack([y.real, y.imag], -1) if jnp.iscomplexobj(y) else y for y in arrays]

    def _call(self, function: Callable[..., Any], point: Point, *more: Array) -> list[Array]:
        program = self._trace(function, *more) if self.is_widened else None
        with self._in_float64():
            arrays = [jnp.array(x) for x in (*self.shaped(point), *more)]
            return [*map(_numpy, evaluate(program, arrays) if program else function(*arrays))]

    def _trace(self, function: Callable[..., Any], *more: Array) -> Any:
        return trace(function, [*map(jax.ShapeDtypeStruct, self.shapes, self.dtypes), *more])

    def _trace_in_float64(self) -> Any:
        with self._in_float64():
            return trace(self._run, self.shaped(self.point))

    def _insists_on_float32(self) -> bool:
        """As `x.astype(jnp.float32)` does, or `lax.conv` with a float32 kernel."""
        try:
            self._trace(self._run)
        except Exception:  # f branches on a value, so it can only be called
            return False
        try:
            self.outputs(self.point)
            return narrows(self._trace_in_float64().jaxpr)
        except Unfit:
            return True

    def _varying_steps(self, point: Point) -> list[tuple[Any, list[Any], list[int], list[int]]]:
        """The steps that the variables reach: their inputs, which vary, which outputs are used."""
        try:
            program = self._trace(self._run) if self.is_widened else self._trace_in_float64()
        except Exception:
            return []
        code, found = program.jaxpr, []
        moved = set(map(id, code.invars))
        wanted = {id(x) for step in code.eqns for x in step.invars} | set(map(id, code.outvars))
        with self._in_float64():
            *taken, _ = steps(program, [jnp.array(x) for x in self.shaped(point)])
        for step, inputs in taken:
            varying = [i for i, x in enumerate(step.invars) if id(x) in moved]
            used = [i for i, y in enumerate(step.outvars) if id(y) in wanted and is_float(y.aval)]
            if varying and used and step.primitive.name != "stop_gradient":
                moved |= {id(step.outvars[i]) for i in used}
                found.append((step, inputs, varying, used))
        return found

    def _part(self, step: Any, inputs: list[Any], varying: list[int], used: list[int]) -> Subject:
        def apply(*variables: Any) -> Any:
            given = dict(enumerate(inputs)) | dict(zip(varying, variables))
            outputs = alone(step, [jnp.asarray(x) for x in given.values()])
            return [outputs[i] for i in used]

        with contextlib.nullcontext() if self.is_widened else self._in_float64():
            part = Adapter(apply, [inputs[i] for i in varying], self.seed)
        part.is_one_op, part.rounding = True, self.rounding
        part.op_name, _, part.source = _origin(step).partition(" at ")
        return part

    @contextlib.contextmanager
    def _in_float64(self) -> Iterator[None]:
        try:
            with jax.enable_x64(bool(self.names) or jax.config.x64_enabled):
                yield
        except (TypeError, ValueError) as error:
            if "float64" not in str(error) or "float32" not in str(error):
                raise
            raise Unfit(f"f does not run in float64: {str(error).splitlines()[0]}") from None


def _origin(step: Any) -> str:
    return step.params["call_jaxpr"].jaxpr.debug_info.func_src_info


def _numpy(y: Any) -> Array:
    """The dtype tells how much of a value is rounding; NumPy has no bfloat16."""
    return y.astype(np.float32) if (y := np.asarray(y)).dtype == jnp.bfloat16 else y
