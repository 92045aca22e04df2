"""Copies of memory, and putting them back."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import NamedTuple

from snodes.ad.footprints import Extent, Span
from snodes.errors import OutOfMemoryError
from snodes.ir.types import u8
from snodes.layout.buffers import Buffer, round_up
from snodes.layout.level import Level, Pool
from snodes.layout.pool import KEYS, TALLY
from snodes.runtime.device import Device
from snodes.runtime.ndarray import Ndarray
from snodes.runtime.pools import Counters

_ROW, _LEAST_CHUNK, _USUAL_CHUNK = 4096, 1 << 20, 1 << 28
_spare: weakref.WeakKeyDictionary[Device, Ndarray] = weakref.WeakKeyDictionary()
"""A small chunk stays, since a program may use a tape many times a frame."""


class Copy(NamedTuple):
    buffer: Buffer
    start: int
    size: int
    address: int


class Snapshot(NamedTuple):
    extent: Extent
    copies: list[Copy]
    counters: dict[Pool, Counters]


class Store:
    """The snapshots of one tape, as a stack. It keeps the memory that it has had until it is closed."""

    def __init__(self, device: Device) -> None:
        self.device, self._memory = device, device.memory
        self._chunks: list[Ndarray] = []
        self.top = 0, 0
        """A chunk, and how much of it is taken. Setting it back forgets the snapshots since."""
        self.lent: dict[Buffer, tuple[int, int]] = {}
        """The address and the size of other libraries' memory."""

    def close(self) -> None:
        if self._chunks and self._chunks[0]._nbytes == _LEAST_CHUNK:
            _spare[self.device] = self._chunks[0]
        self._chunks, self.top = [], (0, 0)

    def _take(self, size: int) -> int:
        (number, used), size = self.top, round_up(size, 256)
        while number < len(self._chunks) and used + size > self._chunks[number]._nbytes:
            number, used = number + 1, 0
        if number == len(self._chunks):
            self._chunks.append(self._new_chunk(size))
        self.top = number, used + size
        return self._chunks[number]._start() + used

    def _new_chunk(self, size: int) -> Ndarray:
        device, held = self.device, sum(each._nbytes for each in self._chunks)
        room = device.backend.total_memory * 15 // 16 - self._memory.bytes
        if device.pools.limit:
            room = min(room, device.pools.limit - self._memory.pool_bytes - held)
        advice = (
            f"a tape has kept {held:,} bytes, and has no room for {size:,} more; run its steps by `ad.repeat`"
        )
        if size > room:
            raise OutOfMemoryError(advice)
        if size <= _LEAST_CHUNK <= room and not held and device in _spare:
            return _spare.pop(device)
        wanted = max(_LEAST_CHUNK, min(held, _USUAL_CHUNK) // size * size)
        try:
            with device.off_tape():
                return Ndarray(u8, (-(-max(min(wanted, room), size) // _ROW), _ROW))
        except OutOfMemoryError:
            raise OutOfMemoryError(advice) from None

    def _locate(self, buffer: Buffer) -> tuple[int, int]:
        return self.lent.get(buffer) or (self._memory.address(buffer), self._memory.sizes[buffer])

    def size(self, extent: Extent) -> int:
        """Roughly, and with no wait."""
        if isinstance(extent, Span):
            return min(extent.stop, self._locate(extent.buffer)[1]) - extent.start
        seen = self.device.queue.forecast.seen
        return extent.container_bytes() + sum((seen.get(x, 0) + 1) * x.block_bytes for x in extent.pools())

    def _copy(self, buffer: Buffer, start: int, stop: int) -> Copy:
        address, size = self._locate(buffer)
        start = min(start, size) // 16 * 16
        copy = Copy(buffer, start, size := min(round_up(stop, 16), size) - start, self._take(size))
        self._memory.copy(copy.address, address + start, size)
        return copy

    def save(self, extents: Iterable[Extent]) -> list[Snapshot]:
        found = []
        for extent in joined(extents):
            self.device.queue.settle_if_needed()
            if isinstance(extent, Span):
                found.append(Snapshot(extent, [self._copy(*extent)], {}))
                continue
            counters = {pool: self.device.pools.counters(pool) for pool in extent.pools()}
            copies = [] if extent.relinks else [self._copy(*Span(extent.home.data))]
            for pool, (_, blocks, *_) in counters.items():
                copies += [self._copy(pool.data, 0, pool.data_bytes(blocks))]
                copies += [self._copy(pool.headers, 0, pool.headers_bytes(blocks))]
            found.append(Snapshot(extent, copies, counters))
        return found

    def restore(self, snapshots: Iterable[Snapshot]) -> None:
        """A pool may have grown since, so its table is built anew, and its order of visiting is dropped."""
        device, forecast = self.device, self.device.queue.forecast
        for extent, copies, counters in snapshots:
            device.queue.settle_if_needed()
            if counters and isinstance(extent, Level):
                with device.off_tape():
                    device.clear(extent)
            headers = {pool.headers for pool in counters}
            for buffer, start, size, address in copies:
                parts = [(0, 4 * KEYS), (4 * TALLY, size)] if buffer in headers else [(0, size)]
                for first, stop in parts:
                    self._memory.copy(self._locate(buffer)[0] + start + first, address + first, stop - first)
                forecast.blank.discard(buffer)
            for pool, known in counters.items():
                forecast.know(pool, known.taken)
                forecast.blank.discard(pool.level.home.data)
                forecast.unsorted.add(pool)
                if pool.level.relinks and known.taken:
                    device.pools.relinker(pool).launch(0, 0, (), 0, 1)


def joined(extents: Iterable[Extent]) -> list[Extent]:
    """With one span for each buffer."""
    found: dict[object, Extent] = {}
    for each in extents:
        if not isinstance(each, Span):
            found[each] = each
        elif isinstance(old := found.setdefault(each.buffer, each), Span):
            found[each.buffer] = Span(each.buffer, min(old.start, each.start), max(old.stop, each.stop))
    return list(found.values())
