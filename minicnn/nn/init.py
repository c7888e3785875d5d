"""Initial values of parameters, in float32."""

import math
from contextvars import ContextVar
from typing import Any

import numpy as np

from ..autograd import Tensor, tensor
from ..backend import check_memory, generator, setting

_blank = ContextVar("blank", default=False)


def blank() -> Any:
    """A block inside which nothing is drawn: for a model whose weights are about to be loaded."""
    return setting(_blank, True)


def constant(shape: tuple[int, ...], value: float) -> Tensor:
    check_memory(math.prod(shape))
    return tensor(np.broadcast_to(np.float32(value), shape), requires_grad=True)


def normal(shape: tuple[int, ...], variance: float) -> Tensor:
    parameter = constant(shape, 0)
    if not _blank.get():
        parameter.data = generator().standard_normal(shape, np.float32) * math.sqrt(variance)
    return parameter


def uniform(shape: tuple[int, ...], bound: float) -> Tensor:
    parameter = constant(shape, 0)
    if not _blank.get():
        parameter.data = (generator().random(shape, np.float32) - 0.5) * (2 * bound)
    return parameter
