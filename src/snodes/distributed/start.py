"""Joins the job, and gives each rank its part of the machine."""

from __future__ import annotations

import os
import sys
import weakref
from typing import Any

from snodes.distributed.network import MpiNetwork, Network
from snodes.errors import BackendError, MissingExtraError
from snodes.host import allowed_cores
from snodes.runtime import session
from snodes.runtime.device import Device

_RANKS = ("PMI_RANK", "PMI_ID", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "PALS_RANKID")
_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PALS_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
"""Innermost first: `mpirun` may start its helpers through Slurm. A batch script itself is in no step."""
_opened: list[tuple[Any, Network]] = []
_joined: weakref.WeakKeyDictionary[Device, Network] = weakref.WeakKeyDictionary()


def network() -> Network:
    """The ranks that `init` joined, until the next `sn.init` or `sn.reset`."""
    return _joined.get(session.session()) or Network()


def _world() -> Any:
    launcher = next((name for name in _SIZES if os.environ.get(name, "").isdecimal()), None)
    size = int(os.environ[launcher]) if launcher else None
    if not ("mpi4py.MPI" in sys.modules or any(name in os.environ for name in _RANKS) or (size or 1) > 1):
        return None
    try:
        from mpi4py import MPI
    except ImportError:
        raise MissingExtraError("mpi4py", "mpi") from None
    if size not in (None, seen := MPI.COMM_WORLD.size) and (seen == 1 or launcher != _SIZES[-1]):
        raise BackendError(
            f"the launcher started {size} processes ({launcher}), but MPI sees {seen}; use the launcher "
            "of the MPI library that mpi4py loads, or `srun --mpi=pmix`. For separate runs, call `sn.init`"
        )
    return MPI.COMM_WORLD


def _share_of_machine(comm: Any, arch: Any) -> dict[str, int]:
    from mpi4py import MPI

    local = comm.Split_type(MPI.COMM_TYPE_SHARED)
    cores = allowed_cores()
    rivals, position = sum(bool(cores & theirs) for theirs in local.allgather(cores)), local.rank
    local.Free()
    return {
        "cpu_max_num_threads": max(len(cores) // rivals, 1),
        "device": position % max(session.count_devices(arch), 1),
    }


def init(arch: Any = None, *, comm: Any = None, **options: Any) -> int:
    """As `sn.init`, but gives this rank its own GPU or its share of the cores. Returns the rank.

    Partitions and solvers made afterwards span `comm`, by default the whole job. A process that no
    launcher started is rank 0 of 1, and needs no MPI.
    """
    comm = _world() if comm is None else comm
    if comm is None or comm.size == 1:
        session.init(arch, **options)
        return 0
    joined = next((each for known, each in _opened if known is comm), None)
    if joined is None:
        _opened.append((comm, joined := MpiNetwork(comm)))
    options = _share_of_machine(comm, arch) | options
    with joined.together():
        session.init(arch, **options)
    if session.session().backend.on_host:  # Users' own Numba functions keep to this rank's share too.
        import numba

        most = numba.config.NUMBA_NUM_THREADS
        numba.set_num_threads(min(options["cpu_max_num_threads"] or most, most))
    _joined[session.session()] = joined
    return joined.rank
