"""Sees to it that a launch which finds a pool too small loses none of its writes.

Such a launch halts the device. The host then undoes it, grows the pool, and runs it again. So it must be one
that can be undone, and the first of these that applies is the *precaution* for that:

    none        The most that it can take is known to fit.
    redo        Running it twice spoils nothing, or only buffers that are all zeros before it.
    widen       On a CPU, the pool takes address space for the worst case, until the launch is over.
    rehearse    A launch that only activates goes first, and that one may run twice.
    back up     A launch that copies what would be spoiled goes first.

None of them waits for the device.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from snodes.errors import OutOfMemoryError
from snodes.ir.builder import Builder
from snodes.ir.optimisations import applies, enabled
from snodes.layout import upkeep
from snodes.layout.buffers import Buffer
from snodes.layout.level import Level, Pool
from snodes.layout.pool import STARVED
from snodes.layout.status import Workspace
from snodes.passes.launches import Launch, LaunchList
from snodes.passes.pipeline import plan_kernel
from snodes.runtime.forecast import Forecast
from snodes.runtime.pools import Pools, bytes_a_block
from snodes.runtime.program import Call, Machine, Program

_NEGLIGIBLE = 1 / 1024
"""A pool may take this share of the device's memory for a worst case."""
_SPARE = Workspace("spare")


class Way(enum.Enum):
    none, redo, widen, rehearse, back_up = range(5)


class Precaution(NamedTuple):
    way: Way
    prelude: Program | None = None
    """What runs just before the launch."""
    restores: tuple[Buffer, ...] = ()
    """What undoing the launch puts back: from the backup if there is one, and otherwise to zeros."""


NO_PRECAUTION = Precaution(Way.none)


class Growth:
    """`settle` waits until no launch may have to run again."""

    def __init__(self, machine: Machine, pools: Pools, settle: Callable[[], object]) -> None:
        self._machine, self._memory, self._pools, self._settle = machine, machine.memory, pools, settle
        self._widened: dict[Pool, int] = {}
        """Each pool's capacity before."""
        self._may_leave_traces = not pools.limit and enabled("rehearsals")
        """Under a limit a launch may never get its room, and must then be undone altogether."""
        self._memory.allocate(_SPARE, 0)

    def _needs(
        self, launch: Launch, demand: Mapping[Pool, float], bound: Callable[[Pool], float]
    ) -> dict[Pool, float]:
        """The capacity that would surely do, for each pool that has less."""
        pools, found = self._pools, {}
        for pool, blocks in demand.items():
            if pool.level.relinks:
                need = bound(pool) + blocks
            elif launch.takes[pool].unlinks:
                need = min(min(bound(pool), pools.enough[pool]) + blocks, pools.ceiling[pool])
            else:
                need = min(bound(pool) + blocks, pools.enough[pool])
            if need > pools.capacity(pool):
                found[pool] = need
        return found

    def _look(self, pools: Collection[Pool], forecast: Forecast) -> None:
        with (
            nullcontext() if self._machine.backend.on_host else self._machine.trace.wait("a pool's counters")
        ):
            self._settle()
            for pool in pools:
                forecast.know(pool, self._pools.counters(pool).occupancy)

    def _negligible_blocks(self, pool: Pool) -> float:
        room = 0 if self._pools.limit else self._machine.backend.total_memory * _NEGLIGIBLE
        return room / bytes_a_block(pool)

    def _is_cheap(self, pool: Pool, need: float, blocks: float) -> bool:
        return blocks <= self._pools.capacity(pool) // 4 or min(blocks, need) <= self._negligible_blocks(pool)

    def _leap(self, pool: Pool, is_retry: bool) -> float:
        """How much to multiply a starved pool by. Each leap costs a run, but what overshoots goes back."""
        least = 2 if not is_retry else 4 if self._pools.limit else 8
        return max(least, self._negligible_blocks(pool) / self._pools.capacity(pool))

    def precaution(
        self, call: Call, number: int, forecast: Forecast, may_look: bool, has_starved: bool = False
    ) -> Precaution:
        """With `may_look`, it may read the pools' counters, and grow a pool ahead of need."""
        program, pools = call.program, self._pools
        if not (launch := program.launches[number]).takes:
            return NO_PRECAUTION
        demand = program.demand(number, call.inputs)
        if not (needs := self._needs(launch, demand, forecast.bound)):
            return NO_PRECAUTION
        spoiled = launch.spoils if self._may_leave_traces else launch.lasting
        if spoiled <= forecast.blank and not (has_starved and all(map(pools.can_widen, needs))):
            return Precaution(Way.redo, None, tuple(spoiled))
        if may_look and not (needs := self._prepare(launch, demand, needs, forecast)):
            return NO_PRECAUTION
        if all(map(pools.can_widen, needs)):
            self._settle()
            self._widened = {pool: pools.capacity(pool) for pool in needs} | self._widened
            if all(pools.widen(pool, int(need)) for pool, need in needs.items()):
                return Precaution(Way.widen)
        if launch.rehearsal and applies("rehearsals", self._may_leave_traces):
            return Precaution(Way.rehearse, self._prelude(program, launch, launch.rehearsal))
        ordered = tuple(each for each in program.buffers if each in spoiled)

        def plan_backup() -> LaunchList:
            return LaunchList.of(upkeep.back_up(ordered, _SPARE, self._machine.backend.schedule))

        return Precaution(Way.back_up, self._prelude(program, ordered, plan_backup), ordered)

    def _prepare(
        self, launch: Launch, demand: Mapping[Pool, float], needs: dict[Pool, float], forecast: Forecast
    ) -> dict[Pool, float]:
        """Looks where that is free or spares a copy, and grows where that is cheap. Gives what is left."""
        likely = self._needs(launch, demand, lambda pool: forecast.seen.get(pool, 0))
        can_grow = [pool for pool, need in likely.items() if self._is_cheap(pool, need, demand[pool])]
        would_copy = launch.rehearsal is None or not self._may_leave_traces
        if not (self._machine.backend.on_host or can_grow or (would_copy and not likely)):
            return needs
        self._look(demand, forecast)  # At all of them, since a recovery meanwhile empties the forecast.
        for pool, need in self._needs(launch, demand, forecast.bound).items():
            if self._is_cheap(pool, need, demand[pool]):
                self._pools.grow(pool, max(need / self._pools.capacity(pool), 2))
                self._look([pool], forecast)
        return self._needs(launch, demand, forecast.bound)

    def _prelude(self, program: Program, key: object, plan: Callable[[], LaunchList]) -> Program:
        if key not in program.preludes:
            program.preludes[key] = Program(self._machine, program.name, plan, program.inputs)
        return program.preludes[key]

    def widen_all(self, pools: Iterable[Pool]) -> None:
        """For code that cannot run again: all the address space that it could need, or that is granted."""
        for pool in pools:
            self._widened.setdefault(pool, self._pools.capacity(pool))
            blocks = self._pools.enough[pool]
            while not self._pools.widen(pool, blocks):
                blocks //= 2

    def narrow(self) -> None:
        """Gives back the address space that was taken for launches which have now run."""
        while self._widened:
            self._pools.narrow(*self._widened.popitem())

    def undo(self, call: Call, precaution: Precaution) -> None:
        memory, sizes = self._memory, self._sizes_in_use(call, precaution.restores)
        table = np.zeros((len(sizes), 2), np.int64)
        if precaution.way is Way.back_up and sizes:
            self._machine.backend.download(memory.address(_SPARE), table)
        values = call.program.values(call.inputs)
        for buffer, size, (start, kept) in zip(precaution.restores, sizes, table.tolist(), strict=True):
            address, aligned = int(values[buffer]), kept - kept % 16
            if size > kept:
                memory.zero(address + aligned, size - aligned)
            memory.copy(address, memory.address(_SPARE) + start, min(kept, memory.sizes.get(buffer, kept)))

    def _sizes_in_use(self, call: Call, buffers: Collection[Buffer]) -> list[int]:
        """Only that much of a pool was touched. A caller's array has no size here: its backup is whole."""
        sizes = {buffer: self._memory.sizes.get(buffer, 0) for buffer in buffers}
        for pool in list(self._pools.ceiling):
            if pool.data in sizes or pool.headers in sizes:
                extent = self._pools.counters(pool).extent
                sizes |= {pool.data: pool.data_bytes(extent), pool.headers: pool.headers_bytes(extent)}
        return [sizes[buffer] for buffer in buffers]

    def starved(self, launch: Launch) -> list[Pool]:
        return [pool for pool in launch.takes if self._pools.counters(pool).is_starved]

    def make_room(self, launch: Launch, starved: Collection[Pool], is_retry: bool) -> bool:
        """Whether every pool and workspace that was too small is larger now."""
        for pool in starved:
            self._pools.zero_counter(pool, STARVED)
        found = [self._pools.grow(pool, self._leap(pool, is_retry), is_retry) for pool in starved]
        for space in (*launch.asks, _SPARE):
            wanted = np.zeros(1, np.int64)
            self._machine.backend.download(self._memory.address(space) + self._memory.sizes[space], wanted)
            if wanted[0]:
                found.append(self._enlarge(space, wanted.item()))
        return bool(found) and all(found)

    def _enlarge(self, space: Workspace, size: int) -> bool:
        size = max(size + size // 8, min(2 * self._memory.sizes[space], size + size // 2))
        self._memory.allocate(space, 0)  # Its contents no longer matter, and the two may not fit together.
        try:
            self._memory.allocate(space, size)
        except OutOfMemoryError:
            return False
        return True

    def gap_filler(self, program: Program, head: Level) -> Program:
        def plan() -> LaunchList:
            with Builder() as builder:
                head.fill_gaps()
            return plan_kernel(builder.body, self._machine.backend.schedule)

        return self._prelude(program, head, plan)
