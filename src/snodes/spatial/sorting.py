"""The counting sort behind `Bins`: count each cell's particles, scan the counts, and place the particles."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from snodes.errors import OutOfMemoryError
from snodes.fields import topology
from snodes.frontend.context import report
from snodes.ir.statements import Pointer, Variable, int32, serial, when
from snodes.ir.types import i32, i64
from snodes.ir.values import Scalar, Value, cast, constant, maximum, minimum, select
from snodes.layout.actions import NodeAction
from snodes.layout.buffers import Buffer
from snodes.layout.domains import Binned, IndexBox
from snodes.layout.kinds.dense import Dense
from snodes.layout.kinds.hash import Hash
from snodes.layout.status import Message, Workspace
from snodes.layout.storage import Place, SharedCell
from snodes.layout.walk import Walker, shifted
from snodes.parallel.sorting import scan
from snodes.runtime.session import session
from snodes.runtime.trees import Tree, release_buffers, when_dropped

_PARTICLES_A_PART = 64
"""A batch takes at most about this many particles from any one cell, so that a crowded cell is shared out."""
TICKET_BYTES = 8


class Totals:
    """The numbers that a sort keeps on the device."""

    def __init__(self) -> None:
        self.buffer = Buffer("totals")
        cells = (SharedCell(i32, number, self.buffer) for number in itertools.count())
        self.total, self.placed, self.batches, self.is_sorted = itertools.islice(cells, 4)
        self.changes = next(cells)
        """How often the particles' order in memory changes block needlessly."""
        self.disorder_before, self.disorder_left = itertools.islice(cells, 2)
        """The sum of those since the particles last moved, without this sort and with it."""
        self.was_moved, self.had_moved = itertools.islice(cells, 2)
        self.has_moved = next(cells)
        """In the last sort."""
        self.bytes = next(cells).offset


@dataclass(frozen=True)
class _Enter(NodeAction):
    """Takes a cell. Counts one more particle there, and gives the cell's key and the count before."""

    def emit(self, walker: Walker, operands: Sequence[Value]) -> Value:
        cell, exists, slot = walker.reach_in_block(self.level, operands, self.shift)
        rank = (cell + Binned.STOP).atomic("add", int32(1), exists)
        position = self.level.steps(shifted(self.level, operands, self.shift))[-1].position
        return ((cast(slot, i64) * self.level.count + position) << 32) | cast(rank, i64)


class Sorter:
    """A private tree of blocks of cells. Each particle's *ticket* is its cell's key and its rank there."""

    def __init__(self, extents: Sequence[int], shift: Sequence[int], most_particles: int) -> None:
        self._tree = Tree(is_private=True)
        layout = self._tree.layout
        table = Hash(layout, layout.root, range(len(extents))).attach()
        self.level = Dense(layout, table, dict(enumerate(extents))).attach()
        self.start, self.stop = (Place(name, i32, self.level, shift) for name in ("start", "stop"))
        self.level.places += [self.start, self.stop]
        layout.use()
        self._pool, self.domain = table.pool, Binned(self.level, shift, most_particles)
        self.tickets, self.totals, self._device = Workspace("tickets"), Totals(), session()
        spaces = self.tickets, self.domain.order, self.domain.batches
        self.destroy = when_dropped(self, release_buffers, *spaces, self.totals.buffer)
        self._device.allocate(self.totals.buffer, self.totals.bytes)
        for space in spaces:
            self._device.allocate(space, 0)

    def clear(self) -> None:
        topology.clear(self._tree.layout.root)

    def _address(self, total: SharedCell) -> int:
        self._tree.layout.check_alive()
        return self._device.memory.address(self.totals.buffer) + total.offset

    def read(self, total: SharedCell) -> int:
        self._device.before_reading("the count of some bins")
        return self.peek(total)

    def peek(self, total: SharedCell) -> int:
        self._device.backend.download(self._address(total), found := np.empty(1, np.int32))
        return int(found[0])

    def write(self, total: SharedCell, number: int) -> None:
        self._device.upload(self._address(total), np.array([number], np.int32))

    def _particles(self, total: SharedCell) -> Value:
        """The limits cost nothing, and tell the host how few teams a launch needs."""
        return minimum(maximum(total.read([], unchanging=True), 0), self.domain.most_particles)

    def total(self) -> Value:
        """For launches after the one that enters the particles."""
        return self._particles(self.totals.total)

    def placed(self) -> Value:
        """For launches after the sort, as is `disorder`."""
        return self._particles(self.totals.placed)

    def disorder(self) -> Value:
        """Particles that have never moved count as wholly out of order."""
        totals = self.totals
        before, changes, had_moved = (
            x.read([], unchanging=True) for x in (totals.disorder_before, totals.changes, totals.had_moved)
        )
        return int32(minimum(cast(before, i64) + select(had_moved, maximum(changes, 0), i32.high), i32.high))

    def start_totals(self, particles: Value) -> None:
        """For the launch that enters the particles, which may run twice."""
        totals = self.totals
        for total in (totals.placed, totals.changes, totals.batches, totals.is_sorted):
            total.write([], 0)
        totals.total.write([], particles)
        totals.disorder_before.write([], totals.disorder_left.read([]))
        totals.had_moved.write([], totals.was_moved.read([]))

    def _ticket(self, particle: Value) -> Pointer:
        return self.tickets.start.at(particle, TICKET_BYTES)

    def enter(self, particle: Value, cell: Callable[[], Sequence[Value]], is_kept: Scalar) -> None:
        ticket = Variable(constant(i64, -1))
        with when(is_kept):
            ticket.set(_Enter(self.level, self.domain.shift).request("change", i64, cell()))
        self._ticket(particle).store(ticket.get(), region=self.tickets)

    def _cell(self, key: Value) -> Pointer:
        cells, size = self.level.count, self.level.cell_bytes
        if self._pool.block_bytes == cells * size:
            return self._pool.data.start.at(key, size)
        return self._pool.block(key // cells).at(key % cells, size)

    @contextmanager
    def _counts(self, slot: Value) -> Iterator[list[tuple[Pointer, Value]]]:
        """Loops over a block's cells and their counts, several at a time so that the loads overlap."""
        size, run = self.level.cell_bytes, math.gcd(self.level.count, self._device.backend.schedule.scan_run)
        with serial(0, self.level.count // run) as turn:
            start = self._pool.block(slot).at(turn, run * size)
            cells = [start + n * size for n in range(run)]
            # Whole cells are aligned, so their loads merge.
            yield [(cell, int32(cell.load(i64, region=self.level) >> 8 * Binned.STOP)) for cell in cells]

    def _set_range(self, cell: Pointer, start: Value, stop: Value) -> None:
        (cell + Binned.START).store(start, region=self.level)
        (cell + Binned.STOP).store(stop, region=self.level)

    def scan_and_place(self, particles: Value) -> None:
        cells, totals, space, batches = (
            self.level.count,
            self.totals,
            self.domain.batches,
            self.domain.batches.start,
        )
        enough = self._device.backend.schedule.enough_batches
        size = cast(self._pool.extent(), i64) + particles // _PARTICLES_A_PART + enough + 2
        size *= Binned.BATCH_BYTES
        too_many = Message(("the particles are spread over too many blocks of cells",), OutOfMemoryError)
        blocks = select(space.holds(size), self._pool.extent(), int32(0))
        with IndexBox().and_once(blocks, lambda: space.ask_for(size)) as number:
            report(too_many, [], number == i32.high // cells - 1)
            totals.changes.update([], "add", -1)
            most = scan(
                partial(self._counts, number + 1), partial(totals.placed.update, [], "add"), self._set_range
            )
            parts = (most + (_PARTICLES_A_PART - 1)) // _PARTICLES_A_PART
            parts = maximum(parts, minimum(most, enough // maximum(blocks, 1))) if enough else parts
            before = totals.batches.update([], "add", parts)
            with serial(0, parts) as part:
                for word, x in enumerate((number + 1, part, parts)):
                    (batches.at(before + part + 1, Binned.BATCH_BYTES) + 4 * word).store(int32(x))

        def finish() -> None:
            batches.store(totals.batches.read([]))
            totals.is_sorted.write([], 1)

        with IndexBox().and_once(particles, finish) as particle:
            ticket, previous = (
                self._ticket(p).load(i64, region=self.tickets) for p in (particle, maximum(particle - 1, 0))
            )
            key = int32(ticket >> 32)
            with when(key >= 0):
                entry = (self._cell(key) + Binned.START).load(i32) + int32(ticket)
                self.write_entry(entry, particle, key % cells)
                totals.changes.update([], "add", select(key // cells != int32(previous >> 32) // cells, 1, 0))

    def entry_of(self, particle: Value) -> tuple[Value, Value]:
        """After the sort: whether a particle was kept, and its place in the order."""
        ticket = self._ticket(particle).load(i64, region=self.tickets)
        key = int32(ticket >> 32)
        return key >= 0, (self._cell(key) + Binned.START).load(i32, key >= 0) + int32(ticket)

    def write_entry(self, entry: Value, particle: Value, position: Value | None = None) -> None:
        at = self.domain.order.start.at(entry, Binned.ENTRY_BYTES)
        at.store(int32(particle), region=self.domain.order)
        if position is not None:
            (at + 4).store(int32(position), region=self.domain.order)
