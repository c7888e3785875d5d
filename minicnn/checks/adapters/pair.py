"""A forward function and a backward function of plain NumPy arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...backend import Array, device_of, is_array, to_device
from ..nests import leaves, map_leaves
from ..subject import FLOAT32, Gradients, Point, Subject, Unfit, is_float, named_by


class Pair(Subject):
    """`backward(g, *inputs)` gives a gradient for each input, or for each float input."""

    takes_complex = True

    def __init__(
        self, f: Callable[..., Any], backward: Callable[..., Any], inputs: Sequence[Any], seed: int
    ) -> None:
        super().__init__(f, inputs, seed)
        self.pull, self.is_one_op = backward, True
        self.floats = {name: to_device(x, "cpu") for name, x in self.float_inputs().items()}
        self.rounding = FLOAT32 * any(x.itemsize < 8 for x in self.floats.values())
        for name, x in (self.floats | self.float_numbers()).items():
            self.vary(name, x)

    def try_backward(self) -> None:
        """None may be a gradient that was forgotten, or one that nobody wants, as of a target."""
        y = self.value(self.point)
        try:
            said = self.backward(self.point, np.ones(y.size))
        except Exception as problem:
            if len(self.outputs(self.point)) == 1:
                raise
            advice = "f gives several arrays, and so g holds several: is one of them a cache?"
            raise Unfit(f"backward does not run ({problem}); {advice}") from None
        for i in reversed([i for i, dx in enumerate(said) if dx is None]):
            moved = [*self.point[:i], 1.01 * self.point[i] + 0.01, *self.point[i + 1 :]]
            is_setting = self.names[i] not in self.floats
            if not is_setting and not np.array_equal(y, self.value(moved), equal_nan=True):
                self.doubts.append(
                    f"backward gives None for {self.names[i]}, on which the output depends: "
                    "if that is a constant, let f close over it"
                )
            del self.names[i], self.shapes[i], self.point[i]

    def outputs(self, point: Point) -> list[Array]:
        with self.global_generators_held():
            return [_host(y) for y in leaves(self.f(*self._copies(point))).values()]

    def scores(self) -> list[Array]:
        masks = [x for x in named_by(self.f).values() if isinstance(x, np.ndarray) and is_float(x)]
        return super().scores() + masks

    def _copies(self, point: Point) -> list[Any]:
        """Either function may write to its arguments."""
        numbers, values = self.float_numbers(), self.arrays(point)

        def copy(name: str, given: Any) -> Any:
            x = values.get(name, given)
            return x if not is_array(x) else x[()] if name in numbers else _like(given, x.copy())

        return self.arguments(copy)

    def backward(self, point: Point, upstream: Array) -> Gradients:
        with self.global_generators_held():
            result = self.f(*self._copies(point))  # a layer may keep what its backward pass needs
        outputs = leaves(result)
        parts = self.cut(upstream.copy(), [_host(y) for y in outputs.values()])
        g = {name: _like(y, parts.get(i)) for i, (name, y) in enumerate(outputs.items())}
        with self.global_generators_held():
            said = self.pull(map_leaves(lambda name, _: g[name], result), *self._copies(point))
        bare = type(said) not in (tuple, list) or len(self.inputs) == 1 != len(said)
        return self._matched([said] if bare else list(said))

    def _matched(self, said: list[Any]) -> Gradients:
        inputs = {f"input {i}": x for i, x in enumerate(self.inputs)}
        floats = {k: x for k, x in inputs.items() if leaves(x, k).keys() & self.floats.keys()}
        if len(said) not in (len(inputs), len(floats)):
            raise ValueError(f"it gave {len(said)} gradients for {len(inputs)} inputs")
        found: dict[str, Any] = {}
        for (name, x), dx in zip((inputs if len(said) == len(inputs) else floats).items(), said):
            found |= leaves(x._make(dx) if hasattr(x, "_make") and type(dx) is tuple else dx, name)
        for name, shape in zip(self.names, self.shapes):
            if found.get(name) is not None and np.shape(found[name]) != shape:
                raise ValueError(f"it gave {name}, of {shape}, a shape of {np.shape(found[name])}")
        return [None if found.get(name) is None else _host(found[name]) for name in self.names]


def _host(x: Any) -> Array:
    return to_device(x, "cpu").copy()


def _like(given: Any, x: Array | None) -> Array | None:
    """On the GPU, if the user's array is."""
    return None if x is None else to_device(x, device_of(given))
