"""Sizes pools, and grows them."""

from __future__ import annotations

import contextlib
import ctypes
import math

import numpy as np
from numpy.typing import NDArray

from snodes.errors import OutOfMemoryError
from snodes.ir.nodes import parameters
from snodes.layout import upkeep
from snodes.layout.pool import CLOCK, COUNTER_BYTES, KEYS, MOST_BLOCKS, PEAK, TAKEN, Buffer, Pool
from snodes.runtime.session import Session

_FIRST_BYTES, _FIRST_BLOCKS = 1 << 20, 4096


def _bytes_a_block(pool: Pool) -> int:
    return pool.block_bytes + pool.header_bytes


def _set_capacity(session: Session, pool: Pool, blocks: int, used: int) -> None:
    memory, before = session.memory, int(pool.capacity.value)
    keep = used + 1 if before else 0
    memory.resize(pool.data, (blocks + 1) * pool.block_bytes, keep * pool.block_bytes)
    memory.resize(pool.headers, (blocks + 1) * pool.header_bytes, keep * pool.header_bytes)
    pool.capacity.value = blocks
    if pool.level.relinks:
        try:
            memory.allocate(pool.level.home.data, pool.level.container_bytes())
        except OutOfMemoryError:
            pool.capacity.value = before
            raise
    memory.pool_bytes += (blocks - before) * _bytes_a_block(pool)


def _room(session: Session, pool: Pool) -> int:
    """The most blocks that the pool may have now."""
    if session.memory_limit is None:
        return pool.ceiling
    left = max(session.memory_limit - session.memory.pool_bytes, 0)
    return min(pool.ceiling, int(pool.capacity.value) + left // _bytes_a_block(pool))


def open_pool(session: Session, pool: Pool) -> None:
    level, backend = pool.level, session.backend
    pool.ceiling = max(min(MOST_BLOCKS, backend.total_memory // _bytes_a_block(pool)), 1)
    pool.plenty = min(level.most_cells, pool.ceiling)
    session.memory.allocate(pool.order, 0)
    session.memory.pools.add(pool)
    if min(level.reserve, level.most_cells) > _room(session, pool):
        raise OutOfMemoryError(f"there is no room for `capacity={level.reserve}` on a {level.head.kind} node")
    if backend.on_host and session.memory_limit is None and not level.relinks:
        # Address space costs nothing, where the system grants it.
        with contextlib.suppress(OutOfMemoryError):
            _set_capacity(session, pool, pool.plenty, 0)
            return
    modest = min(_FIRST_BYTES, (session.memory_limit or 1 << 40) // 64) // _bytes_a_block(pool)
    _set_capacity(session, pool, min(max(min(modest, _FIRST_BLOCKS), level.reserve, 1), pool.plenty), 0)


def close_pool(session: Session, pool: Pool) -> None:
    session.memory.pool_bytes -= int(pool.capacity.value) * _bytes_a_block(pool)
    pool.capacity.value = 0
    session.memory.release(pool.data, pool.headers, pool.order)
    session.memory.pools.discard(pool)


def forget_order(session: Session, pool: Pool) -> None:
    pool.loops_until_sort = 0
    if pool.ordered.value:
        pool.ordered.value = 0
        session.memory.epoch += 1


def read_counters(session: Session, counters: Buffer) -> NDArray[np.int32]:
    """A row for each pool of a tree, once every launch has finished."""
    rows = np.empty((counters.size // COUNTER_BYTES, COUNTER_BYTES // 4), np.int32)
    session.backend.download(int(counters.value), rows)
    return rows


def live_blocks(session: Session, pool: Pool) -> int:
    return int(read_counters(session, pool.counters)[pool.number, TAKEN])


def extent(pool: Pool, row: NDArray[np.int32]) -> int:
    return min(int(max(row[TAKEN], row[PEAK])), int(pool.capacity.value))


def trim(session: Session, pool: Pool, row: NDArray[np.int32], least: int) -> None:
    """Gives back what growing by leaps overshot."""
    blocks = max(extent(pool, row) * 5 // 4, least)
    if not pool.level.relinks and (pool.capacity.value - blocks) * pool.block_bytes > 4 * _FIRST_BYTES:
        with contextlib.suppress(OutOfMemoryError):
            _set_capacity(session, pool, blocks, extent(pool, row))


def _relink(session: Session, pool: Pool) -> None:
    task = upkeep.relink(pool, session.backend.target)
    slots = list(dict.fromkeys([CLOCK, *parameters(task.body)]))
    arguments = (ctypes.c_int64 * len(slots))(*(int(each.value) for each in slots))
    session.link([task], slots, arguments).launch(0, 1)


def grow(session: Session, pool: Pool, factor: float) -> bool:
    """Whether the pool now has more room than it had."""
    rows, capacity = read_counters(session, pool.counters), int(pool.capacity.value)
    row = rows[pool.number]
    stale = pool.level.relinks and row[KEYS] > max(2 * row[TAKEN], capacity // 2)
    wanted = math.ceil(capacity * factor)
    wanted = min(wanted, pool.plenty) if capacity < pool.plenty else wanted
    blocks = capacity if stale else min(wanted, _room(session, pool))
    if blocks <= capacity and not row[KEYS] > row[TAKEN]:
        return False
    while True:
        try:
            _set_capacity(session, pool, blocks, extent(pool, row))
            break
        except OutOfMemoryError:
            if (blocks := (blocks + capacity) // 2) <= capacity + capacity // 16:
                return False
    if pool.level.relinks:
        row[KEYS] = 0
        session.backend.upload(int(pool.counters.value), rows)
        _relink(session, pool)
    pool.occupancy = int(row[TAKEN])
    return True
