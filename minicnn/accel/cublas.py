"""Matrix products that a CUDA graph can record. CuPy's own refuse to run in a capture."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..backend import Array, cupy

WORKSPACE_BYTES = 32 << 20  # what cuBLAS asks for on an H100


@functools.cache
def _session(device: int) -> tuple[Any, int, Array]:
    from nvmath.bindings import cublas

    return cublas, cublas.create(), cupy().empty(WORKSPACE_BYTES, np.uint8)


@contextlib.contextmanager
def capturable_products(stream: Any) -> Iterator[None]:
    """A block inside which `a @ b` on that stream calls cuBLAS directly."""
    xp = cupy()
    cublas, handle, workspace = _session(xp.cuda.Device().id)
    cublas.set_stream(handle, stream.ptr)
    cublas.set_workspace(handle, workspace.data.ptr, workspace.size)
    usual = xp.ndarray.__matmul__

    def matmul(a: Array, b: Array) -> Array:
        return (_product if xp.cuda.get_current_stream().ptr == stream.ptr else usual)(a, b)

    xp.ndarray.__matmul__ = matmul
    try:
        yield
    finally:
        xp.ndarray.__matmul__ = usual


def _product(a: Array, b: Array) -> Array:
    cublas, handle, _ = _session(a.device.id)
    if a.ndim < 2 or a.shape[:-2] != b.shape[:-2] or a.dtype != b.dtype:
        raise ValueError(f"no direct product of {a.shape} and {b.shape}")
    (m, k), n, exact = a.shape[-2:], b.shape[-1], os.environ.get("CUPY_TF32", "0") == "0"
    kind, compute = {
        "f": (0, "COMPUTE_32F" if exact else "COMPUTE_32F_FAST_TF32"),  # CUDA_R_32F
        "d": (1, "COMPUTE_64F"),  # CUDA_R_64F
    }[a.dtype.char]
    c, scalars = cupy().empty((*a.shape[:-1], n), a.dtype), np.array([[1], [0]], a.dtype)
    (a, a_turned, lda), (b, b_turned, ldb) = _layout(a), _layout(b)
    # cuBLAS stores by columns, so to it this is cᵀ = bᵀ aᵀ.
    cublas.gemm_strided_batched_ex(
        *(handle, b_turned, a_turned, n, m, k, scalars[0].ctypes.data),
        *(b.data.ptr, kind, ldb, k * n),
        *(a.data.ptr, kind, lda, m * k, scalars[1].ctypes.data),
        *(c.data.ptr, kind, n, m * n),
        *(math.prod(c.shape[:-2]), cublas.ComputeType[compute], cublas.GemmAlgo.DEFAULT),
    )
    return c


def _layout(x: Array) -> tuple[Array, int, int]:
    """The array, whether it is stored transposed, and the length of its stored rows."""
    if not x.flags.c_contiguous and x.mT.flags.c_contiguous:
        return x, 1, x.shape[-2]
    return cupy().ascontiguousarray(x), 0, x.shape[-1]
