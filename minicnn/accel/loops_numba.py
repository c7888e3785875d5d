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

if numba.config.DISABLE_JIT:
    raise ImportError("NUMBA_DISABLE_JIT is set")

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
        {before}
        total = 0.0
        for j in range(columns):
            {body}
        {after}
"""
EXPRESSIONS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "positive": "{0}",
    "exp": "exp({0})",
    "tanh": "tanh({0})",
    "sqrt": "np.sqrt({0})",
    "where": "{1} if {0} else {2}",
    "minimum": "{1} if {0} > {1} else {0}",  # which keeps a NaN in the first operand
    "maximum": "{1} if {0} < {1} else {0}",
}
STORES = {
    "elements": "p_y{i}[j] = v{result}",
    "rows": "total = add_in_any_order(total, v{result})",
    "columns": "p_y{i}[j] += v{result}",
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
    steps, results = trace(formula, len(kinds))
    outputs, inputs = [f"y{i}" for i in range(len(results))], [f"x{i}" for i in range(len(kinds))]
    before, body = [f"p_{y} = row({y}, b, i)" for y in outputs], []
    for i, kind in enumerate(kinds):
        before.append(f"p_x{i} = row(x{i}, b, i); v{i} = p_x{i}[0]" if kind else f"v{i} = x{i}")
        body += [f"v{i} = p_x{i}[j]"] if kind and kind[1] else []
    for i, (function, arguments) in enumerate(steps, len(kinds)):
        texts = (f"v{x}" if type(x) is int else f"float32({x!r})" for x in arguments)
        body.append(f"v{i} = {EXPRESSIONS[function].format(*texts)}")
    body += [STORES[mode].format(i=i, result=result) for i, result in enumerate(results)]
    parts = {
        "parameters": ", ".join(outputs + inputs),
        "before": "; ".join(before),
        "body": "; ".join(body),
        "after": "p_y0[0] = total" * (mode == "rows"),
    }
    # Numba keeps compiled code on disk under the file's and the function's name.
    name = f"{formula.__name__}_{hashlib.sha256(repr((parts, kinds)).encode()).hexdigest()[:16]}"
    names = dict(globals())
    exec(compile(LOOP.format(name=name, **parts), __file__, "exec"), names)
    result = types.Array(float32 if mode == "elements" else types.float64, 3, "A")
    operands = [
        types.Array(numba.from_dtype(kind[0]), 3, "A", readonly=True) if kind else float32
        for kind in kinds
    ]
    signature = (*[types.intp] * 4, *[result] * len(outputs), *operands)
    loop = numba.njit(fastmath={"contract"}, **OPTIONS)(names[name])
    return loop.compile(signature), len(outputs)
