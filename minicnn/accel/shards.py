"""A large op on the CPU, with a part of the batch and a one-thread BLAS for each core.

NumPy would leave all but the matrix products to one core. Inside a training step, whose shards
have the cores already, this does nothing.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from ..backend import Array, ArrayModule, parallel_map, thread_count, tunable
from ..backend.memory import aligned_empty
from ..backend.twins import plain, twin
from .elementwise import spans

LEAST = 1 << 17  # elements of the first input
BATCHED = {  # the inputs whose first axis is the batch; the others are weights
    ops.glu_conv: (0, 3),
    ops.causal_conv: (0, 3),
    ops.conv_attention: (0, 1, 2, 3, 4),
    ops.self_attention: (0, 1, 2),
}


def joined(
    function: Callable[[int], Any], parts: list[slice]
) -> tuple[list[Array], tuple[Any, ...]]:
    """function(n) gives arrays over part n, and something else: the whole arrays, and the rest."""
    wholes: dict[int, Array] = {}
    lock = threading.Lock()

    def work(n: int) -> Any:
        arrays, rest = function(n)
        for i, x in enumerate(arrays):
            with lock:
                if i not in wholes:
                    shape = x is not None and (parts[-1].stop, *x.shape[1:])
                    wholes[i] = aligned_empty(shape, x.dtype) if shape else None
            if x is not None:
                wholes[i][parts[n]] = x
        return rest

    rests = parallel_map(work, range(len(parts)))
    return [wholes[i] for i in range(len(wholes))], tuple(rests)


def register(op: Any, batched: tuple[int, ...]) -> None:
    forward = op.contract.forward = tunable(op.contract.forward)

    def is_large(*arrays: Array) -> bool:
        x, given = arrays[0], [arrays[i] for i in batched if arrays[i] is not None]
        large = x.size >= LEAST and x.ndim == 3 and 1 < thread_count() <= len(x) // 2
        return large and all(other.shape[:1] == x.shape[:1] for other in given)

    @twin(of=forward, device="cpu", when=is_large)
    def in_shards(xp: ArrayModule, *arrays: Array, **options: Any) -> tuple[Any, ...]:
        parts = [slice(*span) for span in spans(len(arrays[0]))]

        def shard(n: int) -> Any:
            own = (
                x[parts[n]] if i in batched and x is not None else x for i, x in enumerate(arrays)
            )
            y, backward, *extras = plain(forward)(np, *own, **options)
            return [y, *extras], backward

        def backward(g: Array) -> list[Array]:
            def shard(n: int) -> Any:
                gradients = backwards[n](g[parts[n]])
                return [dx if i in batched else None for i, dx in enumerate(gradients)], gradients

            wholes, found = joined(shard, parts)
            return [
                whole
                if i in batched
                else None
                if found[0][i] is None
                else functools.reduce(np.add, (own[i] for own in found))
                for i, whole in enumerate(wholes)
            ]

        (y, *extras), backwards = joined(shard, parts)
        return y, backward, *extras


for op, batched in BATCHED.items():
    register(op, batched)
