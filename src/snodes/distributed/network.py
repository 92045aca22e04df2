"""Messages between ranks. Every wait polls, so that it can notice a rank that has left."""

from __future__ import annotations

import atexit
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from snodes.errors import RunError
from snodes.host import give_way

_TAGS = 1024
_SPIN_SECONDS, _NAP_SECONDS = 0.02, 0.001
_GRACE_SECONDS = 10
"""How long a rank that has failed lets the others finish their files."""


class Network:
    """As it stands, one process alone."""

    rank, size = 0, 1
    sent_bytes = sent_messages = 0

    def exchange(self, outgoing: Mapping[int, Any]) -> dict[int, Any]:
        """Sends each object to its rank. Gives what was sent here, in the order of the senders."""
        return dict(outgoing)

    def reduce(self, array: Any, operator: str) -> Any:
        """The "sum", "min" or "max" of each entry, over all ranks."""
        return array

    def everyones(self, own: Any) -> list[Any]:
        return list(self.exchange(dict.fromkeys(range(self.size), own)).values())

    @contextmanager
    def together(self) -> Iterator[None]:
        """If the block raises on some rank, then it raises on all."""
        try:
            yield
        except Exception as error:
            self.exchange(dict.fromkeys(range(self.size), error))
            raise
        for rank, theirs in self.exchange({}).items():
            theirs.add_note(f"This happened on rank {rank}.")
            raise theirs


def _poll(is_done: Callable[[], Any]) -> None:
    """Ranks may share cores, so a wait gives its own away."""
    began = time.monotonic()
    while not is_done():
        give_way() if time.monotonic() - began < _SPIN_SECONDS else time.sleep(_NAP_SECONDS)


class MpiNetwork(Network):
    """As a rank exits, it tells the others how many operations it took part in, and whether it failed."""

    def __init__(self, comm: Any) -> None:
        from mpi4py import MPI
        from mpi4py.util import pkl5  # It sends arrays without copying them, and past 2 GiB.

        self._mpi, self._comm, self._notices = MPI, pkl5.Intracomm(comm.Dup()), comm.Dup()
        self.rank, self.size = comm.rank, comm.size
        self._begun = self._finished = 0
        self._gone: dict[int, tuple[int, bool]] = {}
        atexit.register(self._leave)

    def _read_notices(self) -> None:
        while self._notices.iprobe():
            rank, *notice = self._notices.recv()
            self._gone[rank] = tuple(notice)

    def _wait(self, is_done: Callable[[], Any]) -> None:
        def check() -> bool:
            self._read_notices()
            for rank, (finished, _) in self._gone.items():
                if finished < self._begun:
                    raise RunError(f"rank {rank} has stopped, so rank {self.rank} cannot go on")
            return bool(is_done())

        _poll(check)

    @contextmanager
    def _operation(self) -> Iterator[None]:
        if self._begun != self._finished:
            raise RunError("an earlier exchange between the ranks was cut short")
        self._begun += 1
        yield
        self._finished += 1

    def exchange(self, outgoing: Mapping[int, Any]) -> dict[int, Any]:
        """No rank knows who will write to it. A barrier says when every message has been taken."""
        comm, tag, status = self._comm, self._begun % _TAGS, self._mpi.Status()
        received = {rank: x for rank, x in outgoing.items() if rank == self.rank}
        barrier: list[Any] = []

        def progress() -> bool:
            while message := comm.improbe(tag=tag, status=status):
                received[status.source] = message.recv()
            if not barrier and all(each.test()[0] for each in sends):
                barrier.append(comm.Ibarrier())
            return bool(barrier and barrier[0].Test())

        with self._operation():
            sends = [comm.issend(x, rank, tag) for rank, x in outgoing.items() if rank != self.rank]
            self._wait(progress)
        self.sent_messages += len(sends)
        self.sent_bytes += sum(_bytes_in(x) for rank, x in outgoing.items() if rank != self.rank)
        return dict(sorted(received.items()))

    def reduce(self, array: Any, operator: str) -> Any:
        array = np.array(array, order="C")
        with self._operation():
            how = getattr(self._mpi, operator.upper())
            self._wait(self._comm.Iallreduce(self._mpi.IN_PLACE, array.reshape(-1), how).Test)
        return array

    def _leave(self) -> None:
        if self._mpi.Is_finalized():
            return
        has_failed = hasattr(sys, "last_value") or self._begun != self._finished
        others = [rank for rank in range(self.size) if rank != self.rank]
        sends = [self._notices.isend((self.rank, self._finished, has_failed), rank) for rank in others]
        deadline = time.monotonic() + _GRACE_SECONDS

        def is_over() -> bool:
            self._read_notices()
            return len(self._gone) == len(others) or (has_failed and time.monotonic() > deadline)

        sys.stdout.flush()
        sys.stderr.flush()
        _poll(is_over)
        if has_failed:
            time.sleep(0.5)  # An abort drops what the launcher has not yet passed on.
            self._comm.Abort(1)
        self._mpi.Request.waitall(sends)


def _bytes_in(message: Any) -> int:
    return (
        sum(map(_bytes_in, message)) if isinstance(message, list | tuple) else getattr(message, "nbytes", 0)
    )
