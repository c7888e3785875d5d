"""The rules for calling an op, and the errors for breaking them. The calculus needs none of it."""

import inspect
from collections.abc import Callable
from typing import Any

from ..backend import Array, ArrayModule, Floats, Mask, Numbers, is_array, unify
from .tensors import Tensor, refuse_tensors

Inputs = tuple[Any, ...]


class Contract:
    """An op's positional parameters are its inputs. Its keyword-only ones are constants."""

    def __init__(self, forward: Callable[..., Any]) -> None:
        parameters = list(inspect.signature(forward).parameters.values())[1:]
        self.forward, self.name = forward, forward.__name__
        self.signature = inspect.Signature(parameters)
        self.inputs = [p for p in parameters if p.kind < p.KEYWORD_ONLY]
        self.kinds = [p.annotation for p in self.inputs]
        self.any_number = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        self.constants = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]

    def bind(self, inputs: Inputs, options: dict[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        """Sort the arguments into inputs and constants, whether given by position or by name."""
        if len(inputs) == (count := len(self.inputs)) and not options:
            return inputs, options
        if count < len(inputs) <= count + len(self.constants) and not self.any_number:
            surplus = dict(zip(self.constants, inputs[count:]))
            inputs, options = inputs[:count], dict(**surplus, **options)
        if len(inputs) > count and not self.any_number:
            raise TypeError(f"the op {self.name!r} has {count} inputs, but got {len(inputs)}")
        for p in self.inputs[len(inputs) :]:
            x = options.get(p.name, p.default)
            declared = p.annotation in (Floats, Numbers, Mask) and x is not p.empty
            if not (x is None or declared or isinstance(x, Tensor) or is_array(x)):
                break
            inputs += (options.pop(p.name, x),)
        return inputs, {key: self.constant(key, x) for key, x in options.items()}

    def constant(self, key: str, value: Any) -> Any:
        """A private copy, so that changing `value` later cannot change a gradient."""
        if isinstance(value, Tensor):
            raise TypeError(f"the op {self.name!r} got a tensor in {key}, which is a constant")
        if type(value) in (list, tuple):
            return type(value)(self.constant(key, item) for item in value)
        if type(value) is dict:
            return {label: self.constant(key, item) for label, item in value.items()}
        return value.copy() if is_array(value) else value

    def arrays(self, inputs: Inputs, copy: bool) -> tuple[ArrayModule, list[Array], Any]:
        held = [x._data if isinstance(x, Tensor) else refuse_tensors(x) for x in inputs]
        kinds = self.kinds + self.kinds[-1:] * len(inputs) if self.any_number else self.kinds
        return unify(self.name, inputs, held, kinds, copy)

    def output(self, xp: ArrayModule, result: Any, inputs: Inputs, precision: Any) -> Array:
        if type(result) is not tuple or len(result) < 2 or not callable(result[1]):
            raise TypeError(f"the op {self.name!r} must return its output and a backward function")
        y = result[0] if is_array(result[0]) else xp.asarray(result[0])
        if precision is not None and y.dtype.kind in "fc" and y.itemsize > precision.itemsize:
            raise TypeError(
                f"the op {self.name!r} turned {precision} into {y.dtype}, as arithmetic with "
                "an array of integers or with a NumPy scalar does: use astype, or a Python float"
            )
        if type(y) in map(type, inputs) and _shares_memory(xp, y, inputs):
            return y.copy()  # the caller can still write to that input
        return y


def _shares_memory(xp: ArrayModule, y: Array, inputs: Inputs) -> bool:
    return any(type(x) is type(y) and xp.may_share_memory(x, y) for x in inputs)
