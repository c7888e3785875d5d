"""The processes of an `mpiexec` or `srun` job. Without one there is one rank, and no MPI."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from .arrays import Array, array_module, cupy, device_of, to_device
from .threads import thread_count

SIZES = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"  # Open MPI; MPICH's kin; srun


def _world() -> Any:
    # In a shell from `srun --pty`, the step's other tasks do not run this program.
    names = SIZES[:-1] if "SLURM_PTY_PORT" in os.environ else SIZES
    size = next((int(os.environ[name]) for name in names if os.environ.get(name)), None)
    pmix_rank = os.environ.get("PMIX_RANK")  # PMIx tells the size to MPI alone
    if size == 1 or (size is None and pmix_rank is None):
        return None
    world = _mpi().COMM_WORLD
    if world.size < (size or int(pmix_rank or 0) + 1):
        raise ValueError(
            "this process is one of several, but MPI does not connect them: use the mpiexec of "
            "the MPI that mpi4py loads, or give srun the --mpi option that suits it"
        )
    return world


@functools.cache
def _mpi() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the latter if mpi4py finds no library
        cause = str(error).split("\n")[0]
        raise ValueError(
            f"training on several ranks needs mpi4py and an MPI library ({cause}): "
            "`pip install mpi4py mpich` gives both"
        ) from None
    return MPI


def killed_at_once() -> bool:
    """On Ctrl-C, Open MPI 5 sends SIGKILL a quarter of a second after SIGTERM."""
    return SIZES[0] in os.environ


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
