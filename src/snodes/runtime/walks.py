"""Starts the program that finds one element of a sparse field, with as little Python as is safe."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence
from typing import Any

from snodes.ir.nodes import TICKS
from snodes.ir.optimisations import enabled
from snodes.layout.status import ATTENTION
from snodes.runtime import bulk
from snodes.runtime.device import Device
from snodes.runtime.growth import Precaution, Way
from snodes.runtime.program import Call, Program
from snodes.runtime.queue import Launches

_REDO = Precaution(Way.redo)
_MISFITS = (struct.error, OverflowError, TypeError)


class _Walk:
    """Packing the inputs checks their number and their types. Whoever uses it holds the lock."""

    def __init__(self, device: Device, program: Program, is_simple: bool) -> None:
        self._device, self._program, self._memory, self._epoch = device, program, device.memory, -1
        self._queue, self._head = device.queue, device.reports.head
        is_watched = device.trace.is_on or device.options.debug
        self._is_simple = is_simple and len(program.launches) == 1 and not is_watched
        if self._is_simple:
            self._pack, self._start = program.starter()

    def _refresh(self) -> None:
        self._program.refresh()
        self._epoch = self._memory.epoch


class Fetch(_Walk):
    """For a program that returns an element. On the host it changes nothing, so the queue need not know."""

    def __init__(self, device: Device, program: Program, cells: struct.Struct) -> None:
        super().__init__(device, program, device.backend.on_host)
        self._cells = cells

    def quickly(self, indices: Sequence[Any]) -> tuple[Any, ...] | None:
        """The element's scalars, or None if it takes a proper call."""
        if not self._is_simple or self._device.recorder or self._head[ATTENTION]:  # type: ignore[index]
            return None
        if self._epoch != self._memory.epoch:
            self._refresh()
        try:
            self._pack(1, 0, *indices)
        except _MISFITS:
            return None
        self._start()
        return self._cells.unpack_from(self._device.reports.results)

    def call(self, indices: Sequence[int]) -> tuple[Any, ...]:
        bulk.run(self._device, self._program, indices, None)
        return self._device.results(self._cells, self._program.name)


class Store(_Walk):
    """For a program that stores an element. It may run twice, so nothing is decided beforehand."""

    def __init__(self, device: Device, program: Program, may_be_lent: bool) -> None:
        self._launch = launch = program.launches[0]
        may_redo = enabled("rehearsals") and not (device.pools.limit or launch.spoils or launch.asks)
        super().__init__(device, program, may_redo and not may_be_lent)
        self._demand = program.demand(0, [0] * len(program.inputs))
        # Now and then a GPU takes a proper call, where the queue sees that its journal is not too long.
        self._turns = itertools.cycle(range(1024))

    def quickly(self, *inputs: Any) -> bool:
        """Gives False, with nothing done, if it takes a proper call."""
        queue, head = self._queue, self._head
        if not self._is_simple or self._device.recorder or (head is None and not next(self._turns)):
            return False
        if self._epoch != self._memory.epoch:
            self._refresh()
        try:
            self._pack((clock := queue.clock) + 1, 0, *inputs)
        except _MISFITS:
            return False
        queue.clock = clock + TICKS
        queue.forecast.follow(self._launch, self._demand)
        try:
            self._start()
        finally:
            if head is None or head[ATTENTION]:
                queue.note(Launches(Call(self._program, inputs, clock, 0), 0, 1, _REDO), True)
        if head is not None and head[ATTENTION]:
            queue.collect()
        return True

    def call(self, *inputs: Any) -> None:
        bulk.run(self._device, self._program, inputs, None)
