"""Runs a task that may need more blocks than a pool has, and loses none of its writes.

If the most that the task can take fits, it just runs. Otherwise everything that it may write is copied
first. Should a pool run out, the copy is put back, the pool grows, and the task runs again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from snodes.layout.pool import KEYS, STARVED, TAKEN, Buffer, Pool, round_up
from snodes.passes.pipeline import Demand
from snodes.runtime import pools
from snodes.runtime.session import Session

Rows = dict[Pool, NDArray[np.int32]]


def _look(session: Session, wanted: Iterable[Pool]) -> Rows:
    tables: dict[Buffer, NDArray[np.int32]] = {}
    rows = {}
    for pool in wanted:
        if pool.counters not in tables:
            tables[pool.counters] = pools.read_counters(session, pool.counters)
        rows[pool] = row = tables[pool.counters][pool.number]
        pool.occupancy = int(max(row[TAKEN], row[KEYS]))
    return rows


def may_run_out(pool: Pool, demand: Demand) -> bool:
    """Whether growing could ever help. Once this is false, it stays so."""
    return pool.level.relinks or pool.capacity.value < (pool.ceiling if demand.unlinks else pool.plenty)


def _fits(pool: Pool, demand: Demand) -> bool:
    return pool.occupancy + demand.blocks <= pool.capacity.value or not may_run_out(pool, demand)


def _is_cheap(session: Session, pool: Pool, demand: Demand, written: list[Buffer]) -> bool:
    """Whether to make room for the worst case, and so spare the copy and the wait."""
    blocks = demand.blocks if demand.unlinks else min(demand.blocks, pool.plenty)
    pooled = {buffer for each in session.memory.pools for buffer in (each.data, each.headers)}
    copied = sum(buffer.size for buffer in written if buffer not in pooled)
    trifle = 0 if session.memory_limit else max(session.backend.total_memory >> 10, copied)
    return blocks <= pool.capacity.value // 4 or (
        demand.blocks < math.inf and blocks * pool.block_bytes <= trifle
    )


def claim_room(demand: Mapping[Pool, Demand]) -> bool:
    """If the worst case is known to fit, counts it as taken."""
    for pool, wanted in demand.items():
        if not _fits(pool, wanted):
            return False
    for pool, wanted in demand.items():
        pool.occupancy += wanted.blocks
    return True


def run_with_room(
    session: Session, demand: Mapping[Pool, Demand], written: list[Buffer], launch: Callable[[], None]
) -> None:
    if not claim_room(demand):
        is_empty = not any(pool.occupancy for pool in demand)  # As after a clear, which spares a wait.
        rows = dict.fromkeys(demand, np.zeros(4, np.int32)) if is_empty else _look(session, demand)
        for pool, wanted in demand.items():
            if not _fits(pool, wanted) and _is_cheap(session, pool, wanted, written):
                pools.grow(session, pool, max((pool.occupancy + wanted.blocks) / pool.capacity.value, 2))
        if not claim_room(demand):
            _run_until_fed(session, rows, written, launch)
            return
    launch()


def _run_until_fed(session: Session, rows: Rows, written: list[Buffer], launch: Callable[[], None]) -> None:
    memory, has_retried = session.memory, False
    before = {pool: int(pool.capacity.value) for pool in rows}
    while True:
        used: dict[Buffer, int] = {}
        for pool, row in rows.items():
            blocks = pools.extent(pool, row) + 1
            used |= {pool.data: blocks * pool.block_bytes, pool.headers: blocks * pool.header_bytes}
        places, total = {}, 0
        for buffer in written:
            size = min(round_up(used.get(buffer, buffer.size), 16), buffer.size)
            places[buffer], total = (total, size), total + round_up(size, 16)
        memory.ensure(session.spare, total)
        spare = int(session.spare.value)
        for buffer, (at, size) in places.items():
            memory.copy(spare + at, int(buffer.value), size)
        launch()
        rows = _look(session, rows)
        starved = [pool for pool, row in rows.items() if row[STARVED]]
        if not starved:
            for pool in rows if has_retried else ():
                pools.trim(session, pool, rows[pool], before[pool])
            return
        error = session.reports.error_in(session.reports.read())
        for buffer, (at, size) in places.items():
            memory.copy(int(buffer.value), spare + at, size)
            memory.zero(int(buffer.value) + size, buffer.size - size)
        if not all([pools.grow(session, pool, 4 if has_retried else 2) for pool in starved]):
            _look(session, rows)
            if error is None:  # Stale keys were only making a table slow.
                launch()
                return
            raise error
        rows, has_retried = _look(session, rows), True
