"""Tensor's operators and methods. Each is an op, or a few of them."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..autograd import Tensor
from ..backend import to_device
from . import activations, arithmetic, combine, elementary, reductions, shapes

FUNCTIONS = {
    activations: "sigmoid gelu softmax log_softmax logsumexp",
    combine: "maximum minimum clip",
    elementary: "exp log sqrt sin cos tanh relu",
    reductions: "sum mean var max min cumsum",
    shapes: "split",
}


def attach_operator(name: str, op: Callable[..., Tensor], with_number: Any = None) -> None:
    """a + b, b + a and a += b. An op that commutes may have a form for a Python number."""

    def plain(x: Tensor, other: Any) -> Tensor:
        is_number = with_number and type(other) in (int, float) and x.dtype.kind in "fc"
        return with_number(x, by=other) if is_number else op(x, other)

    def augmented(x: Tensor, other: Any) -> Tensor:
        result = plain(x, other)
        if x.source is not x:
            return result
        # Returning a new tensor would make `p -= step` leave the model's parameter as it was.
        if result.requires_grad:
            raise RuntimeError("update a parameter inside `with minicnn.no_grad():`")
        x.data = result
        return x

    setattr(Tensor, f"__{name}__", plain)
    setattr(Tensor, f"__r{name}__", plain if with_number else lambda x, other: op(other, x))
    setattr(Tensor, f"__i{name}__", augmented)


def comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Tensor, Any], Any]:
    """Comparisons have no gradient, so they give plain boolean arrays."""
    return lambda x, y: compare(x.data, y if np.isscalar(y) else to_device(values(y), x.device))


def values(x: Any) -> Any:
    return x.data if isinstance(x, Tensor) else x


METHODS = {
    "__neg__": lambda x: x * -1,
    "__abs__": elementary.absolute,
    "abs": elementary.absolute,
    "__getitem__": lambda x, key: shapes.index(x, tuple(map(values, np.index_exp[key]))),
    "reshape": lambda x, *shape: shapes.reshape(x, shape[0] if len(shape) == 1 else shape),
    "transpose": lambda x, *axes: shapes.transpose(
        x, np.ravel(axes or range(x.ndim)[::-1]).tolist()
    ),
    "T": property(lambda x: x.transpose()),
    "to": lambda x, device: x if device == x.device else shapes.transfer(x, device),
    "argmax": lambda x, axis=None, keepdims=False: x.data.argmax(axis, keepdims=keepdims),
    "argmin": lambda x, axis=None, keepdims=False: x.data.argmin(axis, keepdims=keepdims),
}
for name in "lt", "le", "gt", "ge", "eq", "ne":
    METHODS[f"__{name}__"] = comparison(getattr(operator, name))
for module, names in FUNCTIONS.items():
    METHODS |= {name: getattr(module, name) for name in names.split()}
for name, method in METHODS.items():
    setattr(Tensor, name, method)
attach_operator("add", arithmetic.add, arithmetic.shift)
attach_operator("sub", arithmetic.subtract)
attach_operator("mul", arithmetic.multiply, arithmetic.scale)
attach_operator("truediv", arithmetic.divide)
attach_operator("matmul", arithmetic.matmul)
attach_operator("pow", arithmetic.power)
