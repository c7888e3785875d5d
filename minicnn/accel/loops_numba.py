"""An elementwise formula as one loop over (blocks, rows, columns), compiled by Numba."""

import functools
import hashlib
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import float32, types
from numba.core import cgutils
from numba.extending import intrinsic

from .tracing import trace

OPTIONS: dict[str, Any] = {
    "cache": True,
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
LOOP = """
def {name}(start, stop, rows, columns, {parameters}):
    for r in range(start, stop):
        b, i = divmod(r, rows)
        {pointers}
        total = 0.0
        for j in range(columns):
            {body}
        {finish}
"""
STORES = {
    "elements": "p_y{i}[j] = {result}",
    "rows": "total = add_in_any_order(total, {result})",
    "columns": "p_y{i}[j] += {result}",
}


@intrinsic
def row(_: Any, array: Any, b: Any, i: Any) -> Any:
    """The address of array[b, i], broadcasting both axes. Its elements must lie side by side."""

    element = types.uint8 if array.dtype == types.boolean else array.dtype

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        x = context.make_array(array)(context, builder, arguments[0])
        zero = context.get_constant(types.intp, 0)
        at = [
            builder.select(builder.icmp_signed(">", size, index), index, zero)
            for size, index in zip(cgutils.unpack_tuple(builder, x.shape), arguments[1:])
        ]
        return cgutils.get_item_pointer(context, builder, array, x, [*at, zero])

    return types.CPointer(element)(array, types.intp, types.intp), generate


@numba.njit(fastmath={"reassoc"}, **OPTIONS)
def add_in_any_order(total: float, term: float) -> float:
    """That lets a sum use vector instructions, while the formula keeps its own order."""
    return total + term


@numba.njit(fastmath={"contract"}, forceinline=True, **OPTIONS)
def exp(x: Any) -> Any:
    """e^x = 2^n e^r with |r| ≤ ln 2 / 2, to an ulp. The C library's cannot be vectorised."""
    x = float32(-105) if x < float32(-105) else float32(89) if x > float32(89) else x
    rounder = float32(3 << 22)  # adding it leaves the nearest integer in the last bits
    shifted = float32(x * float32(1 / math.log(2)) + rounder)
    n = shifted - rounder
    r = x - n * float32(0.693359375) - n * float32(math.log(2) - 0.693359375)
    series = float32(1 / 720) + r * float32(1 / 5040)
    for factorial in (120, 24, 6, 2, 1, 1):
        series = float32(1 / factorial) + r * series
    power = np.int32(np.float32(shifted).view(np.int32) - np.float32(rounder).view(np.int32))
    half = np.int32(power >> 1)  # 2^n itself may lie outside float32
    first, second = (half + 127) << 23, (power - half + 127) << 23
    return series * np.int32(first).view(np.float32) * np.int32(second).view(np.float32)


@numba.njit(fastmath={"contract"}, forceinline=True, **OPTIONS)
def tanh(x: Any) -> Any:
    """To an ulp of 1, which is less than full precision near 0."""
    small = exp(float32(-2) * abs(x))
    return math.copysign(float32(1) - (small + small) / (float32(1) + small), x)


@functools.cache
def compiled(formula: Callable[..., Any], kinds: tuple[Any, ...], mode: str) -> tuple[Any, int]:
    """The loop, and how many results it writes. `mode` says what it adds up, if anything.

    An operand's kind is None for a number, or else its dtype and whether it varies along a row.
    """
    inputs = [f"x{i}" for i in range(len(kinds))]
    loads = [
        f"p_{x}[j]" if kind and kind[1] else x + "_0" * bool(kind) for x, kind in zip(inputs, kinds)
    ]
    lines, results = trace(formula, loads)
    outputs = [f"y{i}" for i in range(len(results))]
    arrays = outputs + [x for x, kind in zip(inputs, kinds) if kind]
    constant = [x for x, kind in zip(inputs, kinds) if kind and not kind[1]]
    parts = {
        "parameters": ", ".join(outputs + inputs),
        "pointers": "; ".join(
            [f"p_{x} = row({x}, b, i)" for x in arrays] + [f"{x}_0 = p_{x}[0]" for x in constant]
        ),
        "body": "; ".join(
            lines + [STORES[mode].format(i=i, result=result) for i, result in enumerate(results)]
        ),
        "finish": "p_y0[0] = total" * (mode == "rows"),
    }
    # Numba keeps compiled code on disk under the file's and the function's name.
    name = f"{formula.__name__}_{hashlib.sha256(repr((parts, kinds)).encode()).hexdigest()[:16]}"
    names = globals() | {"sqrt": np.sqrt, "inf": math.inf}
    exec(compile(LOOP.format(name=name, **parts), __file__, "exec"), names)
    result = types.Array(types.float64 if mode == "columns" else float32, 3, "A")
    operands = [
        types.Array(numba.from_dtype(kind[0]), 3, "A", readonly=True) if kind else float32
        for kind in kinds
    ]
    signature = (*[types.intp] * 4, *[result] * len(outputs), *operands)
    loop = numba.njit(fastmath={"contract"}, **OPTIONS)(names[name])
    return loop.compile(signature), len(outputs)
