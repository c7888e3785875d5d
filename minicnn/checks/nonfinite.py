"""Find the op in which a NaN or an infinity is born."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..autograd import Call, watch
from ..backend import Array, array_module


def detect_nonfinite() -> Any:
    """A block in which the first op to make a NaN or an infinity raises FloatingPointError.

    The ops recorded inside it also watch their backward passes, wherever those run.
    """
    return watch(_guard)


def _guard(call: Call) -> None:
    name, node = call.op.__name__, call.output.node
    numbers = [np.array(value) for value in call.options.values() if type(value) is float]
    _compare(f"the forward pass of the op {name!r}", call.arrays + numbers, [call.output.data])
    if node is not None and (backward := node.backward) is not None:
        wanted = [source is not None for source in node.sources]

        def guarded(g: Array) -> Sequence[Array]:
            gradients = backward(g)
            used = [dx for dx, is_wanted in zip(gradients, wanted) if is_wanted]
            _compare(f"the backward pass of the op {name!r}", [g], used)
            return gradients

        node.backward = guarded


def _compare(where: str, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    if (made := _badness(outputs)) > _badness(inputs):
        raise FloatingPointError(f"{where} made {'a NaN' if made == 2 else 'an infinity'}")


def _badness(arrays: Sequence[Array]) -> int:
    """2 for a NaN, 1 for an infinity (which a mask may pass along on purpose), otherwise 0."""
    present = [(array_module(x), x) for x in arrays if x is not None]
    return max(
        (2 * bool(xp.isnan(x).any()) or int(xp.isinf(x).any()) for xp, x in present), default=0
    )
