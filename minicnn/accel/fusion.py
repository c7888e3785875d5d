"""Elementwise formulas on the GPU, each as one kernel, and their sums."""

import functools
from collections.abc import Callable
from typing import Any

from ..backend import Array, ArrayModule, Axis, cupy, is_array, sum_over, sums
from ..backend.twins import elementwise, twin
from .sums import direction, sum_shape, term_count

LONG_SUM = 1 << 16  # terms; a GPU shares them among many threads, so it can add up more in float32


@functools.cache
def fused(formula: Callable[..., Any]) -> Any:
    return cupy().fuse(kernel_name=formula.__name__)(functools.partial(formula, cupy()))


def fuses(formula: Callable[..., Any], *operands: Any) -> bool:
    floats = {x.dtype.char for x in operands if is_array(x) and x.dtype.kind in "fc"}
    return floats in ({"f"}, {"d"}) and operands[0].size > 0


@twin(of=elementwise, device="gpu", when=fuses)
def elementwise_fused(xp: ArrayModule, formula: Callable[..., Any], *operands: Any) -> Any:
    real = operands[0].dtype.type  # a Python float would make the kernel compute in float64
    return fused(formula)(*(real(x) if type(x) is float else x for x in operands))


def is_short_sum(axis: Axis, terms: Callable[..., Any], *operands: Any) -> bool:
    return fuses(terms, *operands) and term_count(axis, operands[0]) <= LONG_SUM


@twin(of=sum_over, device="gpu", when=is_short_sum)
def sum_fused(xp: ArrayModule, axis: Axis, terms: Callable[..., Any], *operands: Any) -> Array:
    """As a product with ones: CuPy's reductions suit neither short rows nor long columns."""
    x = operands[0] if terms is sums.itself else elementwise_fused(xp, terms, *operands)
    mode, rows = direction(axis, x.ndim), x.reshape(-1, x.shape[-1])
    if mode == "rows":
        return (rows @ xp.ones((rows.shape[1], 1), x.dtype)).reshape(sum_shape(mode, x.shape))
    return (xp.ones((1, len(rows)), x.dtype) @ rows).reshape(sum_shape(mode, x.shape))
