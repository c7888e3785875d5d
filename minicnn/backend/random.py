"""Random numbers. Weights are drawn on the CPU, so a seed gives the same model on every device."""

import math
from contextvars import ContextVar
from typing import Any

import numpy as np

from .arrays import Array, ArrayModule
from .context import setting

_global = np.random.default_rng()
_local: ContextVar[np.random.Generator] = ContextVar("generator")
_portable = ContextVar("portable", default=False)


def seed(value: int) -> None:
    """Make initial weights and dropout repeatable from here on."""
    generator().bit_generator.state = np.random.default_rng(value).bit_generator.state


def seeded(*key: int) -> Any:
    """A block inside which this thread's random numbers depend on `key` alone."""
    return setting(_local, np.random.default_rng(key))


def portable_masks() -> Any:
    """A block inside which a GPU gets the dropout masks that the CPU would, at some cost."""
    return setting(_portable, True)


def generator() -> np.random.Generator:
    return _local.get(_global)


def keep_mask(xp: ArrayModule, shape: tuple[int, ...], p: float) -> Array:
    """Booleans that are False with probability p."""
    if xp is not np and not _portable.get():
        on_device = xp.random.default_rng(int(generator().integers(2**63)))
        return on_device.random(shape, dtype=np.float32) >= p
    # Sixteen raw bits for each element are several times faster to draw than a float.
    size = math.prod(shape)
    bits = generator().bit_generator.random_raw(size // 4 + 1).view(np.uint16)
    return xp.asarray(bits[:size].reshape(shape) >= round(p * 2**16))
