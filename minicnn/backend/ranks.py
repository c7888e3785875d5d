"""The processes of an `mpiexec` job. Without one there is a single rank, and MPI is not loaded."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from .arrays import Array, array_module, cupy, device_of, to_device
from .threads import thread_count

LAUNCHERS = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"  # MPICH and its kin; Open MPI


def _world() -> Any:
    if all(os.environ.get(name, "1") == "1" for name in LAUNCHERS):
        return None
    return _mpi().COMM_WORLD


@functools.cache
def _mpi() -> Any:
    try:
        from mpi4py import MPI
    except ImportError:
        raise ValueError("training under mpiexec needs mpi4py: install the mpi extra") from None
    return MPI


def rank() -> int:
    return world.rank if (world := _world()) else 0


def count() -> int:
    return world.size if (world := _world()) else 1


def gather(value: Any) -> list[Any]:
    """Every rank's value. No rank returns before all have called."""
    return world.allgather(value) if (world := _world()) else [value]


def add_up(arrays: list[Array]) -> list[Array]:
    """Each array summed over the ranks, in one message. It goes by the CPU, which any MPI takes."""
    if not (world := _world()):
        return arrays
    xp, device = array_module(arrays[0]), device_of(arrays[0])
    flat = to_device(xp.concatenate([array.ravel() for array in arrays]), "cpu")
    world.Allreduce(_mpi().IN_PLACE, flat)
    parts = xp.split(to_device(flat, device), np.cumsum([x.size for x in arrays[:-1]]).tolist())
    return [part.reshape(array.shape) for part, array in zip(parts, arrays)]


@contextlib.contextmanager
def job(device: str) -> Iterator[None]:
    """Give this rank its share of the machine. If it fails, end the others, which would hang."""
    if not (world := _world()):
        yield
        return
    from threadpoolctl import threadpool_limits

    try:
        machine = world.Split_type(_mpi().COMM_TYPE_SHARED)
        if device == "gpu":
            cupy().cuda.Device(machine.rank % cupy().cuda.runtime.getDeviceCount()).use()
        cores = max(1, (os.cpu_count() or 1) // machine.size)
        with threadpool_limits(min(thread_count(), cores)):
            yield
    except Exception as error:
        print(f"minicnn: rank {world.rank}: {error}", file=sys.stderr, flush=True)
        world.Abort(1)
