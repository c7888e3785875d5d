"""Random numbers. Weights are drawn on the CPU, so a seed gives the same model on every device."""

import functools
import math
from contextvars import ContextVar
from typing import Any

import numpy as np

from .arrays import Array, ArrayModule, cupy
from .context import setting
from .rehearsal import rehearsal

_global = np.random.default_rng()
_local: ContextVar[np.random.Generator] = ContextVar("generator")
_portable = ContextVar("portable", default=False)


def seed(value: int) -> None:
    """Make initial weights and dropout repeatable from here on."""
    generator().bit_generator.state = np.random.default_rng(value).bit_generator.state


def seeded(*key: int) -> Any:
    """A block inside which this thread's random numbers depend on `key` alone."""
    return drawing_from(np.random.default_rng(key))


def drawing_from(source: np.random.Generator) -> Any:
    return setting(_local, source)


def portable_masks() -> Any:
    """A block inside which a GPU gets the dropout masks that the CPU would, at some cost."""
    return setting(_portable, True)


def generator() -> np.random.Generator:
    return _local.get(_global)


def keep_mask(xp: ArrayModule, shape: tuple[int, ...], p: float) -> Array:
    """Booleans that are False with probability p."""
    if xp is not np and not _portable.get():
        key = notes.key() if (notes := rehearsal.get()) else draw_keys(1)[0]
        return _hash_kernel()(key, np.uint64(p * 2**32), xp.empty(shape, bool))
    # Sixteen raw bits for each element are several times faster to draw than a float.
    size = math.prod(shape)
    bits = generator().bit_generator.random_raw(size // 4 + 1).view(np.uint16)
    return xp.asarray(bits[:size].reshape(shape) >= round(p * 2**16))


def draw_keys(count: int) -> Array:
    """One for each of a GPU's next masks."""
    return generator().integers(2**63, size=count)


@functools.cache
def _hash_kernel() -> Any:
    """Element i gets output i of SplitMix64 (Steele et al. 2014), so the GPU keeps no state."""
    code = """
        unsigned long long z = key + (i + 1) * 0x9E3779B97F4A7C15ULL;
        z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL;
        z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL;
        keep = (z >> 32) >= threshold;
    """
    return cupy().ElementwiseKernel("int64 key, uint64 threshold", "bool keep", code, "keep_mask")
