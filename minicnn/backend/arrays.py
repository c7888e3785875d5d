"""Which library an array belongs to, and how it moves between the CPU and the GPU."""

import functools
import os
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from .context import setting
from .rehearsal import rehearsal

Array: TypeAlias = Any  # a numpy.ndarray or a cupy.ndarray
ArrayModule: TypeAlias = Any  # numpy or cupy, always named xp

FOREIGN = {"torch": "PyTorch", "jax": "JAX", "jaxlib": "JAX"}

_device: ContextVar[str] = ContextVar("device")


class DeviceError(RuntimeError):
    """The GPU cannot be used, or tensors on different devices met in one op."""


class _OnGPU(dict[type, bool]):
    """By type, whether a value is one of CuPy's arrays. CuPy is not imported to find out."""

    def __missing__(self, kind: type) -> bool:
        self[kind] = any(base.__module__ == "cupy" for base in kind.__mro__)
        return self[kind]


_lives_on_gpu = _OnGPU({np.ndarray: False}).__getitem__


@functools.cache
def cupy() -> ArrayModule:
    try:
        import cupy
    except ImportError:
        raise DeviceError(
            'the GPU needs CuPy: in a clone, pip install ".[cuda12]" or ".[cuda13]"'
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


def as_array(value: Any) -> Array:
    """`value` as an array where it lies, without a copy if it is one already."""
    if type(value) is np.ndarray or _lives_on_gpu(type(value)):
        return value
    if (library := type(value).__module__.partition(".")[0]) in FOREIGN:
        raise TypeError(
            f"this is an array of {FOREIGN[library]}, whose gradient minicnn cannot follow: "
            "to take its values, make it a NumPy array first"
        )
    return np.asarray(value)


def to_device(value: Any, device: str) -> Array:
    """`value` as an array on "cpu" or "gpu", without a copy if it is one already."""
    if device == "cpu":
        return np.asarray(value) if device_of(value) == "cpu" else value.get()
    if device == "gpu":
        if device_of(value) == "gpu":
            return value
        on_host = np.asarray(value)
        return notes.upload(on_host) if (notes := rehearsal.get()) else cupy().asarray(on_host)
    raise ValueError(f"the device must be 'cpu' or 'gpu', not {device!r}")


def freeze(array: Array) -> Array:
    """Make writing to the array an error. CuPy has no such flag."""
    if isinstance(array, np.ndarray):
        array.setflags(False)  # type: ignore[call-arg]  # write=False, without the slow keyword
    return array


def check_ids(ids: Any, count: int, what: str, ignore: int | None = None) -> None:
    """Refuse ids outside a table, which NumPy (if negative) and CuPy would silently wrap."""
    if device_of(ids) == "gpu" and (notes := rehearsal.get()):
        return notes.check(ids, lambda on_host: check_ids(on_host, count, what, ignore))
    ids = to_device(ids, "cpu")
    if ids.dtype.kind not in "iu":
        raise TypeError(f"{what} must be integers, not {ids.dtype}")
    ids = ids if ignore is None else ids[ids != ignore]
    if ids.size and not 0 <= (low := int(ids.min())) <= int(ids.max()) < count:
        bad = low if low < 0 else int(ids.max())
        raise IndexError(f"{what} must lie in 0..{count - 1}, but one is {bad}")


def check_index(array: Array, key: tuple[Any, ...]) -> None:
    """Raise the IndexError that NumPy would for array[key], where CuPy would wrap around."""
    if device_of(array) == "gpu":
        on_cpu = tuple(to_device(part, "cpu") if is_array(part) else part for part in key)
        np.broadcast_to(False, array.shape)[on_cpu]
