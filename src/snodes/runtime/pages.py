"""Keeps a copy of the bytes round the element that Python last read from a GPU, until they may have changed.

A copy costs the same for a page as for a scalar, and scripts read neighbours, or one total several times.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from snodes.ir.optimisations import applies
from snodes.layout.buffers import Buffer
from snodes.runtime.backend import address_of
from snodes.runtime.program import Machine
from snodes.runtime.queue import Queue

_BYTES = 2048


class Page:
    """Whoever uses it holds the lock."""

    def __init__(self, machine: Machine, queue: Queue) -> None:
        self._backend, self._memory, self._queue = machine.backend, machine.memory, queue
        self._copy = np.empty(_BYTES // 8, np.int64).view(np.uint8)
        self._address, self._start, self._stop = address_of(self._copy), 0, 0
        self._taken_at: tuple[int, int] | None = None

    def find(self, buffer: Buffer, addresses: Sequence[int]) -> int | None:
        """What to add to these scalars' addresses for their copies. None unless one page holds them all."""
        memory, low, high = self._memory, min(addresses), max(addresses)
        if buffer not in memory.sizes or memory.other_streams:
            return None
        is_current = self._taken_at == (self._backend.changes, memory.loans_made)
        if not applies("pages", is_current and self._start <= low and high < self._stop):
            start = max(low - low % (_BYTES // 2), first := memory.address(buffer))
            stop = min(start + _BYTES, first + memory.sizes[buffer])
            if low < start or high >= stop:
                return None
            self._take(start, stop)
        return self._address - self._start

    def _take(self, start: int, stop: int) -> None:
        backend, queue, self._taken_at = self._backend, self._queue, None
        is_copied = False
        if queue.is_unchecked:
            changes, peeked = backend.changes, backend.peek(start, stop - start)
            queue.collect()  # One wait serves both copies.
            if is_copied := changes == backend.changes:
                ctypes.memmove(self._address, peeked, stop - start)
        if not is_copied:
            backend.download(start, self._copy[: stop - start])
        self._start, self._stop = start, stop
        if not self._memory.loans:  # A borrower may write at any time.
            self._taken_at = backend.changes, self._memory.loans_made
