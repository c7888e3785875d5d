"""Bringing an op's inputs to one device and one precision.

An input's annotation says what becomes of integers and booleans in it:

    Floats     they become floats: of the other inputs' precision, or else float64
    Numbers    the same if any input holds floats; otherwise integers become int64, lest they wrap
    Mask       everything becomes a boolean
    any other  they stay as they are, as ids must
"""

import functools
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


def held_dtype(found: Any, asked: Any = None) -> Any:
    """The dtype in which a tensor holds such an array: in native byte order, and never float16."""
    dtype = np.dtype(asked or (np.float32 if found.char == "e" else found))
    if dtype.kind not in "biufc" or dtype.char == "e":
        raise TypeError(f"a tensor holds booleans, integers, float32 or float64, not {dtype}")
    if (
        "c" in (found.kind, dtype.kind) and not _complex.get()
    ):  # abs and max read the real part alone
        raise TypeError("complex numbers serve only the complex step: see backend.complex_step")
    return np.dtype(dtype.char)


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
    arrays, floats, devices = list(held), [], set()
    for i, (x, array, kind) in enumerate(zip(inputs, held, kinds)):
        if x is not None:
            if array is None:
                array = as_array(x)
                array = arrays[i] = array.astype(held_dtype(array.dtype), copy=False)
            if (device := device_of(array)) == "gpu" or held[i] is not None:
                devices.add(device)
            if array.dtype.kind in "fc" and kind is not Mask:
                floats.append((2 if held[i] is not None else is_array(x), array.dtype))
    if len(devices) > 1:
        raise DeviceError(f"the op {name!r} got CPU and GPU inputs: move one with .to(device)")
    device = devices.pop() if devices else default_device()
    precision = _precision(*floats) if floats else np.dtype(float) if Floats in kinds else None
    for i, (array, kind) in enumerate(zip(arrays, kinds)):
        if array is not None:
            dtype = _converted(array.dtype, kind, precision)
            if held[i] is None or dtype is not array.dtype:
                own = array.astype(dtype, copy=copy and device_of(array) == device).view()
                arrays[i] = freeze(to_device(own, device))
    return np if device == "cpu" else cupy(), arrays, precision


def _converted(dtype: Any, kind: Any, precision: Any) -> Any:
    if kind is Mask:
        return bool
    if precision is not None and (kind is Floats or kind is Numbers or dtype.kind in "fc"):
        return precision
    return np.int64 if kind is Numbers and dtype.kind in "iu" and dtype.itemsize < 8 else dtype


@functools.lru_cache(256)
def _precision(*floats: tuple[int, Any]) -> Any:
    """Each dtype comes with a rank: 2 for a tensor, 1 for a raw array and 0 for a number."""
    highest = max(rank for rank, _ in floats)
    return np.result_type(
        *(dtype for rank, dtype in floats if rank == highest or dtype.kind == "c")
    )
