"""The GPU kernels without a GPU: compiled for an H100, and run thread by thread in Python."""

import runpy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from minicnn import backend

from ..support import assert_close
from .stand_in import module

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize("name", ["dot_kernel", "sum_kernel", "scatter_kernel"])
@pytest.mark.parametrize("dtype", "fd")
def test_the_kernels_compile_for_sm_90(monkeypatch, name, dtype):
    cupy = pytest.importorskip("cupy")
    # CuPy's public ways to compile all need a driver, so this follows its private ones.
    from cupy._core import core
    from cupy_backends.cuda.libs import nvrtc
    from cupyx.jit import _compile, _cuda_types

    from minicnn.backend import rows_cupy

    monkeypatch.setattr(cupy._core, "_get_warpsize", lambda: 32, raising=False)
    monkeypatch.setattr(cupy._core, "_full_mask", lambda: 0xFFFFFFFF, raising=False)
    floats, ids = (_cuda_types.CArray(kind, 2, True, True) for kind in (dtype, "q"))
    types = floats, floats, ids, floats, *[_cuda_types.Scalar("q")] * 2
    kernel = getattr(rows_cupy, name)._func
    code = _compile.transpile(kernel, ['extern "C"', "__global__"], "cuda", types, _cuda_types.void)
    headers = "".join(f"#include <{header}>\n" for header in core._cupy_header_list)
    program = nvrtc.createProgram(headers + code.code, "kernel.cu", [], [])
    flags = *core.assemble_cupy_compiler_options(()), "--device-as-default-execution-space"
    flags = core.add_runtime_include_dirs(core.add_cupy_include_dirs(flags))
    try:
        nvrtc.compileProgram(program, [*flags, "-DCUPY_JIT_MODE", "-arch=sm_90"])
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    assert nvrtc.getCUBIN(program).startswith(b"\x7fELF")


class SimulatedJit(threading.local):
    """What the kernels use of cupyx.jit. The 32 threads of a warp are Python threads."""

    barrier, lanes, lock = threading.Barrier(32, timeout=20), [0] * 32, threading.Lock()

    def rawkernel(self):
        return lambda body: (
            lambda grid, block, arguments: self.launch(body, *grid, *block, arguments)
        )

    def launch(self, body, blocks, threads, arguments):
        def lane(first):
            for block in range(blocks):
                for thread in range(first, threads, 32):
                    self.blockIdx, self.threadIdx = (
                        SimpleNamespace(x=block),
                        SimpleNamespace(x=thread),
                    )
                    body(*arguments)

        with ThreadPoolExecutor(32) as pool:
            list(pool.map(lane, range(32)))

    def shfl_xor_sync(self, mask, value, flipped):
        lane = self.threadIdx.x % 32
        self.lanes[lane] = value
        self.barrier.wait()
        value = self.lanes[lane ^ flipped]
        self.barrier.wait()
        return value

    def atomic_add(self, array, index, value):
        with self.lock:
            array[index] += value


@pytest.mark.parametrize(("tokens", "picks", "width"), [(3, 2, 300), (2, 1, 5), (0, 2, 4)])
def test_the_kernel_bodies_equal_the_array_definitions(monkeypatch, tokens, picks, width):
    monkeypatch.setitem(sys.modules, "cupyx", module("cupyx", jit=SimulatedJit()))
    monkeypatch.delitem(sys.modules, "minicnn.backend.rows_cupy", raising=False)
    twins = SimpleNamespace(**runpy.run_module("minicnn.backend.rows_cupy"))
    rng, results = np.random.default_rng(0), []
    x, table, weights = (rng.normal(size=s) for s in [(tokens, width), (4, width), (tokens, picks)])
    ids = rng.integers(4, size=(tokens, picks))
    for chosen in None, twins:
        monkeypatch.setattr(backend.rows, "_numba_twins", lambda chosen=chosen: chosen)
        out = backend.gather_sum(weights, table, ids)
        results.append(
            [out, backend.gather_dot(x, table, ids), backend.scatter_sum(weights, x, ids, 4)]
        )
    for expected, actual in zip(*results):
        assert_close(actual, expected)
