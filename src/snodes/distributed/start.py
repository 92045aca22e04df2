"""Joins the job, and gives each rank its part of the machine."""

from __future__ import annotations

import os
import sys
import weakref
from typing import Any

from snodes.distributed.network import MpiNetwork, Network
from snodes.errors import MissingExtraError
from snodes.host import allowed_cores
from snodes.runtime import session
from snodes.runtime.device import Device

_LAUNCHERS = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
_opened: list[tuple[Any, Network]] = []
_joined: weakref.WeakKeyDictionary[Device, Network] = weakref.WeakKeyDictionary()


def network() -> Network:
    """The ranks that `init` joined, until the next `sn.init` or `sn.reset`."""
    return _joined.get(session.session()) or Network()


def _world() -> Any:
    if "mpi4py.MPI" not in sys.modules and not any(name in os.environ for name in _LAUNCHERS):
        return None
    try:
        from mpi4py import MPI
    except ImportError:
        raise MissingExtraError("mpi4py", "mpi") from None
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
