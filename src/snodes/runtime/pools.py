"""Gives pools their memory, and changes their size. No launch may be waiting to run again meanwhile."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from snodes.errors import OutOfMemoryError
from snodes.layout import upkeep
from snodes.layout.level import Pool
from snodes.layout.pool import KEYS, MOST_BLOCKS, PEAK, STARVED, TAKEN
from snodes.passes.launches import LaunchList
from snodes.runtime.program import Machine, Program

_FIRST_BYTES, _FIRST_BLOCKS = 1 << 20, 4096


class Counters(NamedTuple):
    taken: int
    extent: int
    """No slot past this one is live."""
    keys: int
    is_starved: bool

    @property
    def occupancy(self) -> int:
        return max(self.taken, self.keys)


def bytes_a_block(pool: Pool) -> int:
    return pool.block_bytes + pool.header_bytes


def path_of(pool: Pool) -> str:
    return " > ".join(map(str, pool.level.path))


class Pools:
    """`limit` caps the bytes in all pools."""

    def __init__(self, machine: Machine, limit: int | None) -> None:
        self._machine, self._memory, self.limit = machine, machine.memory, limit
        self.ceiling: dict[Pool, int] = {}
        """For each pool that is open, the most blocks that the device could hold."""
        self.enough: dict[Pool, int] = {}
        """As many as a task that unlinks none can need."""
        self._capacities: dict[Pool, int] = {}
        self._relinkers: dict[Pool, Program] = {}

    def capacity(self, pool: Pool) -> int:
        return self._capacities.get(pool, 0)

    def counters(self, pool: Pool) -> Counters:
        """Waits for every launch."""
        row = np.empty(STARVED + 1, np.int32)
        self._machine.backend.download(self._memory.address(pool.headers), row)
        taken, peak, keys, starved = (row.item(which) for which in (TAKEN, PEAK, KEYS, STARVED))
        return Counters(taken, min(max(taken, peak), self.capacity(pool)), keys, bool(starved))

    def zero_counter(self, pool: Pool, which: int) -> None:
        self._machine.backend.upload(self._memory.address(pool.headers) + 4 * which, np.zeros(1, np.int32))

    def _room(self, pool: Pool) -> int:
        """The most blocks that the pool may have now."""
        if self.limit is None:
            return self.ceiling[pool]
        left = max(self.limit - self._memory.pool_bytes, 0)
        return min(self.ceiling[pool], self.capacity(pool) + left // bytes_a_block(pool))

    def open(self, pool: Pool) -> None:
        level = pool.level
        self.ceiling[pool] = max(
            min(MOST_BLOCKS, self._machine.backend.total_memory // bytes_a_block(pool)), 1
        )
        self.enough[pool] = min(level.most_cells, self.ceiling[pool])
        self._memory.allocate(pool.order, 0)
        self._memory.allocate(pool.suspects, pool.suspects_bytes, zeroed=False)
        if min(level.reserve, level.most_cells) > self._room(pool):
            raise OutOfMemoryError(
                f"there is no room for `capacity={level.reserve}` on a {level.head.kind} node"
            )
        modest = min(_FIRST_BYTES, (self.limit or 1 << 40) // 64) // bytes_a_block(pool)
        self._resize(pool, min(max(min(modest, _FIRST_BLOCKS), level.reserve, 1), self.enough[pool]), None)

    def close(self, pool: Pool) -> None:
        self._set_capacity(pool, 0)
        self._memory.release(pool.data, pool.headers, pool.order, pool.suspects)
        for table in (self.ceiling, self.enough, self._capacities, self._relinkers):
            table.pop(pool, None)

    def _set_capacity(self, pool: Pool, blocks: int) -> None:
        self._memory.pool_bytes += (blocks - self.capacity(pool)) * bytes_a_block(pool)
        self._capacities[pool] = blocks
        self._memory.settle(pool.capacity, blocks)

    def _resize(self, pool: Pool, blocks: int, extent: int | None) -> None:
        """Keeps the blocks up to `extent`. If memory runs out on the way, the pool is still whole."""

        def resize_buffers() -> None:
            for buffer, size in ((pool.data, pool.data_bytes), (pool.headers, pool.headers_bytes)):
                self._memory.resize(buffer, size(blocks), 0 if extent is None else size(extent))

        grows = blocks > self.capacity(pool)
        if grows:
            resize_buffers()
        if pool.level.relinks:
            self._memory.allocate(pool.level.home.data, pool.level.table_bytes(blocks))
        self._set_capacity(pool, blocks)
        if pool.level.relinks and extent is not None:
            self._relink(pool)
        if not grows:
            resize_buffers()

    def relinker(self, pool: Pool) -> Program:
        if pool not in self._relinkers:
            task = upkeep.relink(pool, self._machine.backend.schedule)
            self._relinkers[pool] = Program(self._machine, "relink", LaunchList.of(task))
        return self._relinkers[pool]

    def _relink(self, pool: Pool) -> None:
        for which in (KEYS, STARVED):
            self.zero_counter(pool, which)
        self.relinker(pool).launch(0, 0, (), 0, 1)

    @contextlib.contextmanager
    def _noted(self, pool: Pool, before: int) -> Iterator[None]:
        with self._machine.trace.span("growth", path_of(pool), pool=id(pool)) as details:
            details |= {"from": before, "to": before}
            yield
            details["to"] = self.capacity(pool)

    def grow(self, pool: Pool, factor: float, is_retry: bool = False) -> bool:
        """Whether the pool now has more room than it had. A table may only need to be rid of stale keys.

        On a retry, its keys without blocks are no stale ones, but those of the launch that found no room.
        """
        counters, capacity, enough = self.counters(pool), self.capacity(pool), self.enough[pool]
        keys = 0 if is_retry else counters.keys
        is_stale = keys > max(2 * counters.taken, capacity // 2)
        wanted = math.ceil(capacity * factor)
        wanted = min(wanted, enough) if capacity < enough else wanted
        blocks = capacity if is_stale else min(wanted, self._room(pool))
        if blocks <= capacity and keys <= counters.taken:
            return False
        while True:
            try:
                with self._noted(pool, capacity):
                    self._resize(pool, blocks, counters.extent)
                return True
            except OutOfMemoryError:
                if (blocks := (blocks + capacity) // 2) <= capacity + capacity // 16:
                    return False

    def trim(self, pool: Pool, least: int) -> None:
        """Gives back what growing by leaps overshot."""
        extent = self.counters(pool).extent
        blocks = max(extent * 5 // 4, least)
        if (self.capacity(pool) - blocks) * pool.block_bytes > 4 * _FIRST_BYTES:
            with contextlib.suppress(OutOfMemoryError), self._noted(pool, self.capacity(pool)):
                self._resize(pool, blocks, extent)

    def can_widen(self, pool: Pool) -> bool:
        """A table is touched all over, so only other pools can be large at no cost."""
        return self._machine.backend.remaps and self.limit is None and not pool.level.relinks

    def widen(self, pool: Pool, blocks: int) -> bool:
        """Takes address space, and gives whether the system grants it. `narrow` must follow anyway."""
        try:
            if blocks > (capacity := self.capacity(pool)):
                self._resize(pool, blocks, capacity)
        except OutOfMemoryError:
            return False
        return True

    def narrow(self, pool: Pool, before: int) -> None:
        extent = self.counters(pool).extent
        if extent <= before:
            self._resize(pool, before, extent)
            return
        with self._noted(pool, before):
            self._resize(pool, min(2 * extent, self.capacity(pool)), extent)


class _Owner(Protocol):
    pools: Pools


def live_blocks(device: _Owner, pool: Pool) -> int:
    """For after the device has been waited for."""
    return device.pools.counters(pool).taken
