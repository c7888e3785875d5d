"""Which library an array belongs to, and how it moves between the CPU and the GPU."""

import functools
import os
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from .context import setting

Array: TypeAlias = Any  # a numpy.ndarray or a cupy.ndarray
ArrayModule: TypeAlias = Any  # numpy or cupy, always named xp

_device: ContextVar[str] = ContextVar("device")
_lives_on_gpu: Any = functools.cache(lambda kind: hasattr(kind, "__cuda_array_interface__"))


class DeviceError(RuntimeError):
    """The GPU cannot be used, or tensors on different devices met in one op."""


@functools.cache
def cupy() -> ArrayModule:
    try:
        import cupy
    except ImportError:
        raise DeviceError(
            "the GPU needs CuPy: install minicnn with its cuda12 or cuda13 extra"
        ) from None
    if not cupy.is_available():
        raise DeviceError("CuPy is installed, but it finds no NVIDIA GPU with a working driver")
    return cupy


def default_device() -> str:
    """Where new tensors go: the environment's MINICNN_DEVICE, or else the CPU."""
    return _device.get(None) or os.environ.get("MINICNN_DEVICE", "cpu")


def using_device(device: str) -> Any:
    """A block inside which new tensors go to this device."""
    return setting(_device, device)


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or _lives_on_gpu(type(value))


def device_of(value: object) -> str:
    return "gpu" if _lives_on_gpu(type(value)) else "cpu"


def array_module(array: Array) -> ArrayModule:
    return cupy() if _lives_on_gpu(type(array)) else np


def to_device(value: Any, device: str) -> Array:
    """`value` as an array on "cpu" or "gpu", without a copy if it is one already."""
    if device == "cpu":
        return np.asarray(value) if device_of(value) == "cpu" else value.get()
    if device == "gpu":
        return cupy().asarray(value)
    raise ValueError(f"the device must be 'cpu' or 'gpu', not {device!r}")


def freeze(array: Array) -> Array:
    """Make writing to the array an error. CuPy has no such flag."""
    if isinstance(array, np.ndarray):
        array.setflags(False)  # type: ignore[call-arg]  # write=False, without the slow keyword
    return array


def check_ids(ids: Any, count: int, what: str) -> None:
    """Refuse ids outside a table, which NumPy (if negative) and CuPy would silently wrap."""
    ids = to_device(ids, "cpu")
    if ids.dtype.kind not in "iu":
        raise TypeError(f"{what} must be integers, not {ids.dtype}")
    if ids.size and not 0 <= (low := int(ids.min())) <= int(ids.max()) < count:
        bad = low if low < 0 else int(ids.max())
        raise IndexError(f"{what} must lie in 0..{count - 1}, but one is {bad}")


def check_index(array: Array, key: tuple[Any, ...]) -> None:
    """Raise the IndexError that NumPy would for array[key], where CuPy would wrap around."""
    if device_of(array) == "gpu":
        on_cpu = tuple(to_device(part, "cpu") if is_array(part) else part for part in key)
        np.broadcast_to(False, array.shape)[on_cpu]


def zero_outside(array: Array, keep: Array) -> None:
    """array[~keep] = 0, for a mask over the leading axes, without making a GPU wait."""
    if device_of(array) == "cpu":
        array[~keep] = 0
    else:
        cupy().copyto(array, 0, where=~keep.reshape(keep.shape + (1,) * (array.ndim - keep.ndim)))


def sum_of_products(a: Array, b: Array, axes: tuple[int, ...]) -> Array:
    """(a * b).sum(axes, keepdims=True); on the CPU, without storing the products."""
    if device_of(a) == "gpu":
        return (a * b).sum(axis=axes, keepdims=True)
    every = list(range(a.ndim))
    kept = [i for i in every if i not in axes and i - a.ndim not in axes]
    return np.expand_dims(np.einsum(a, every, b, every, kept), axes)
