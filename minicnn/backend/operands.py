"""Bringing an op's inputs to one device and one precision.

An input's annotation says what becomes of integers and booleans in it:

    Floats     they become floats: of the other inputs' precision, or else float64
    Numbers    the same if any input holds floats; otherwise they stay as they are
    Mask       everything becomes a boolean
    any other  they stay as they are, as ids must
"""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Annotated, Any, TypeAlias

import numpy as np

from .arrays import (
    Array,
    ArrayModule,
    DeviceError,
    array_module,
    as_array,
    cupy,
    default_device,
    device_of,
    freeze,
    is_array,
    to_device,
)
from .context import setting

Floats: TypeAlias = Annotated[Array, "floats"]
Numbers: TypeAlias = Annotated[Array, "numbers"]
Mask: TypeAlias = Annotated[Array, "mask"]

_complex = ContextVar("complex", default=False)


def complex_step() -> Any:
    """A block inside which tensors may be complex, with a tiny imaginary part as a derivative."""
    return setting(_complex, True)


def check_numbers(dtype: Any) -> None:
    if dtype.kind not in "biufc":
        raise TypeError(f"a tensor must hold numbers, not {dtype}")
    if dtype.kind == "c" and not _complex.get():  # abs, relu and max read the real part alone
        raise TypeError("complex numbers serve only the complex step: see backend.complex_step")


def unify(
    name: str, inputs: Sequence[Any], held: list[Array], kinds: Sequence[Any], copy: bool
) -> tuple[ArrayModule, list[Array], Any]:
    """The array module, the inputs as read-only arrays, and the one dtype of their floats.

    `held` has each tensor's array, and None for the other inputs. The tensors set the device and
    the precision; raw arrays, which are copied if `copy`, and numbers follow them.
    """
    first: Array = held[0] if held else None
    for x, array, kind in zip(inputs, held, kinds):
        alike = array is not None and type(array) is type(first) and array.dtype is first.dtype
        if x is not None and (kind is Mask or not alike):
            break
    else:
        if first is not None and first.dtype.kind in "fc":
            return array_module(first), held, first.dtype
    return _convert(name, inputs, held, kinds, copy)


def _convert(
    name: str, inputs: Sequence[Any], held: list[Array], kinds: Sequence[Any], copy: bool
) -> tuple[ArrayModule, list[Array], Any]:
    leaders = [array for array in held if array is not None]
    devices = set(map(device_of, leaders)) | (set(map(device_of, inputs)) - {"cpu"})
    if len(devices) > 1:
        raise DeviceError(f"the op {name!r} got CPU and GPU inputs: move one with .to(device)")
    device = devices.pop() if devices else default_device()
    arrays = [_raw(x, copy) if a is None and x is not None else a for x, a in zip(inputs, held)]

    floats = [a.dtype for a, kind in zip(arrays, kinds) if _is_float(a) and kind is not Mask]
    precision = floats[0] if floats else np.dtype(float) if Floats in kinds else None
    if floats.count(precision) < len(floats):
        deciding = [a.dtype for a in leaders or filter(is_array, inputs) if _is_float(a)] or floats
        precision = np.result_type(*deciding, *(dtype for dtype in floats if dtype.kind == "c"))
    for i, (array, kind) in enumerate(zip(arrays, kinds)):
        if array is not None:
            follows = precision is not None and (kind in (Floats, Numbers) or _is_float(array))
            dtype = bool if kind is Mask else precision if follows else array.dtype
            arrays[i] = freeze(to_device(array.astype(dtype, copy=False), device))
    return np if device == "cpu" else cupy(), arrays, precision


def _is_float(array: Array) -> bool:
    return array is not None and array.dtype.kind in "fc"


def _raw(value: Any, copy: bool) -> Array:
    array = as_array(value)
    check_numbers(array.dtype)
    return array.copy() if copy else array.view()
