"""The `op` decorator, which does the bookkeeping for every differentiable function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias, overload

import numpy as np

from ..backend import (
    Array,
    DeviceError,
    array_module,
    cupy,
    default_device,
    device_of,
    freeze,
    is_array,
    setting,
    to_device,
)
from . import tensors  # a module, not its names: the two files need each other
from .graph import Backward, Node, Source

Forward: TypeAlias = Callable[..., tuple[Any, ...]]
OpResult: TypeAlias = tuple[Array, Backward]


class Call(NamedTuple):
    """What `watch` shows of one op call: enough to repeat it."""

    op: Callable[..., Any]
    inputs: tuple[Any, ...]  # as the caller gave them
    arrays: list[Array]  # as the op saw them
    options: dict[str, Any]
    output: tensors.Tensor
    extras: tuple[Any, ...]


_recording = ContextVar("recording", default=True)
_watchers: ContextVar[tuple[Callable[[Call], None], ...]] = ContextVar("watchers", default=())
is_recording = _recording.get


def recording(enabled: bool) -> Any:
    return setting(_recording, enabled)


def no_grad() -> Any:
    """A block, or a decorator, inside which ops record no graph."""
    return recording(False)


def watch(watcher: Callable[[Call], None]) -> Any:
    """A block inside which `watcher` sees every op call."""
    return setting(_watchers, (*_watchers.get(), watcher))


@overload
def op(forward: Callable[..., OpResult]) -> Callable[..., tensors.Tensor]: ...
@overload
def op(forward: Forward) -> Callable[..., Any]: ...
def op(forward: Forward) -> Callable[..., Any]:
    """Turn a function of arrays that knows its own derivative into a function of tensors.

    `forward(xp, *arrays, **constants)` returns `(y, backward, *extras)`. Given g = ∂loss/∂y,
    `backward(g)` returns one gradient for each positional input (None for integers, booleans and
    None). The caller gets a tensor, or `(tensor, *extras)`. Neither pass may write to its inputs.

        @op
        def square(xp, x):
            return x * x, lambda g: (2 * x * g,)
    """
    name = forward.__name__
    signature = inspect.signature(forward)
    parameters = list(signature.parameters.values())[1:]
    defaults = [p.default for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]

    @functools.wraps(forward)
    def call(*inputs: Any, **options: Any) -> Any:
        while len(inputs) < len(defaults) and defaults[len(inputs)] is None:
            if parameters[len(inputs)].name in options:
                break
            inputs += (None,)
        xp, arrays, sources, precision = _unwrap(name, inputs)
        for key, value in options.items():
            if type(value) not in (int, float):
                options[key] = _constant(name, key, value)
        try:
            result = forward(xp, *arrays, **options)
        except Exception as error:
            error.add_note(f"in the op {name!r}")
            raise
        if type(result) is not tuple or len(result) < 2 or not callable(result[1]):
            raise TypeError(f"the op {name!r} must return its output and its backward function")

        y = result[0] if is_array(result[0]) else xp.asarray(result[0])
        is_float = y.dtype is precision or _is_float(name, y, precision)
        if not sources and _shares_memory(xp, y, inputs):
            y = y.copy()  # the caller can still write to that input
        node = Node(name, result[1], sources, y) if sources and is_float else None
        output = tensors.Tensor.wrap(y, node)
        for watcher in _watchers.get():
            watcher(Call(call, inputs, arrays, options, output, result[2:]))
        return (output, *map(freeze, result[2:])) if len(result) > 2 else output

    call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return call


def raw(function: Callable[..., Any]) -> Callable[..., Any]:
    """An op as it was written, on arrays and with no graph: for use inside another op."""
    return function.__wrapped__  # type: ignore[attr-defined]


def _is_float(name: str, y: Array, precision: Any) -> bool:
    """Floats that are wider than the inputs are an error."""
    if y.dtype.kind in "fc" and precision is not None and y.itemsize > precision.itemsize:
        raise TypeError(
            f"the op {name!r} turned {precision} into {y.dtype}; a NumPy scalar such as "
            "np.sqrt(0.5) does that, and a Python float such as math.sqrt(0.5) does not"
        )
    return y.dtype.kind in "fc"


def _shares_memory(xp: Any, y: Array, inputs: tuple[Any, ...]) -> bool:
    return any(type(x) is type(y) and xp.may_share_memory(x, y) for x in inputs)


def _unwrap(name: str, inputs: tuple[Any, ...]) -> tuple[Any, list[Array], list[Source], Any]:
    """The array module, the arrays, where their gradients go, and the one dtype of their floats.

    The list of sources is empty if nothing is to be recorded.
    """
    arrays, sources, wanted, alike = [], [], False, bool(inputs)
    for x in inputs:  # this runs for every op, so the usual case takes one plain loop
        source = None
        if isinstance(x, tensors.Tensor):
            arrays.append(array := x._data)
            alike = alike and array.dtype is arrays[0].dtype and type(array) is type(arrays[0])
            if x.requires_grad:
                source, wanted = x.node or x, True
        elif type(x) is float and alike and arrays and arrays[0].dtype.kind == "f":
            arrays.append(freeze(array_module(arrays[0]).asarray(x, arrays[0].dtype)))
        else:
            arrays.append(x)
            alike = alike and x is None and len(arrays) > 1
        sources.append(source)
    sources = sources if wanted and _recording.get() else []
    if alike and (precision := arrays[0].dtype).kind in "fc":
        return array_module(arrays[0]), arrays, sources, precision
    xp, arrays, precision = _convert(name, inputs, copy=bool(sources))
    return xp, arrays, sources, precision


def _convert(name: str, inputs: tuple[Any, ...], copy: bool) -> tuple[Any, list[Array], Any]:
    """The tensors set the device and the precision. Raw arrays and numbers follow them."""
    held = [x._data for x in inputs if isinstance(x, tensors.Tensor)]
    devices = set(map(device_of, held)) | {"gpu" for x in inputs if device_of(x) == "gpu"}
    if len(devices) > 1:
        raise DeviceError(f"the op {name!r} got CPU and GPU inputs: move one with .to(device)")
    device = devices.pop() if devices else default_device()
    arrays = [
        x._data if isinstance(x, tensors.Tensor) else _adopt(name, x, device, copy) for x in inputs
    ]
    floats = [x.dtype for x in arrays if x is not None and x.dtype.kind in "fc"]
    precision = floats[0] if floats else None
    if floats.count(precision) < len(floats):
        leaders = held or filter(is_array, inputs)
        deciding = [x.dtype for x in leaders if x.dtype.kind in "fc"] or floats
        precision = np.result_type(*deciding, *(dtype for dtype in floats if dtype.kind == "c"))
        for i, x in enumerate(arrays):
            if x is not None and x.dtype.kind in "fc":
                arrays[i] = freeze(x.astype(precision, copy=False))
    return np if device == "cpu" else cupy(), arrays, precision


def _adopt(name: str, value: Any, device: str, copy: bool) -> Array:
    if value is None:
        return None
    if isinstance(value, (list, tuple)):
        _constant(name, "a list", value)
    array = value if is_array(value) else np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"the op {name!r} takes tensors, arrays and numbers, not {value!r}")
    return freeze(to_device(array.copy() if copy else array.view(), device))


def _constant(name: str, key: str, value: Any) -> Any:
    """A private copy, so that changing `value` later cannot change a gradient."""
    if isinstance(value, tensors.Tensor):
        raise TypeError(
            f"the op {name!r} got a tensor in {key}, where it would get no gradient: "
            "pass each tensor as a positional argument of its own"
        )
    if type(value) in (list, tuple):
        return type(value)(_constant(name, key, item) for item in value)
    if type(value) is dict:
        return {label: _constant(name, key, item) for label, item in value.items()}
    return value.copy() if is_array(value) else value
