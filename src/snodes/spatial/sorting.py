"""The counting sort behind `Bins`: count each cell's particles, scan the counts, and place the particles."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from snodes.errors import OutOfMemoryError
from snodes.fields import topology
from snodes.frontend.context import report
from snodes.ir.statements import Pointer, Variable, int32, serial, when
from snodes.ir.types import i32, i64
from snodes.ir.values import Scalar, Value, cast, constant, maximum, select
from snodes.layout.actions import NodeAction
from snodes.layout.domains import Binned, Box
from snodes.layout.kinds.dense import Dense
from snodes.layout.kinds.hash import Hash
from snodes.layout.pool import Buffer
from snodes.layout.status import Message
from snodes.layout.storage import Place, SharedCell
from snodes.layout.walk import Walker, shifted
from snodes.runtime.session import session
from snodes.runtime.trees import Tree, release_buffers, when_dropped

_PARTICLES_A_PART = 64
"""A batch takes at most about this many particles from any one cell, so that a crowded cell is shared out."""
_TICKET_BYTES = 8
_PLACED, _CHANGES, _BATCHES = (SharedCell(i32, number) for number in range(3))
"""One launch zeroes these and the next adds to them, which spares a launch for each."""


def _zero_totals() -> None:
    for total in (_PLACED, _CHANGES, _BATCHES):
        total.write([], 0)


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

    def __init__(self, extents: Sequence[int], shift: Sequence[int]) -> None:
        self._tree = Tree(is_private=True)
        layout = self._tree.layout
        table = Hash(layout, layout.root, range(len(extents))).attach()
        self.level = Dense(layout, table, dict(enumerate(extents))).attach()
        self.start, self.stop = (Place(name, i32, self.level, shift) for name in ("start", "stop"))
        self.level.places += [self.start, self.stop]
        layout.use()
        self._pool, self.domain = table.pool, Binned(self.level, shift)
        self._tickets = Buffer("tickets", transient=True)
        buffers = self._tickets, self.domain.order, self.domain.batches
        self.destroy = when_dropped(self, release_buffers, *buffers)

    def clear(self, particles: int) -> None:
        topology.clear(self._tree.layout.root)
        session().memory.ensure(self._tickets, _TICKET_BYTES * particles)
        session().memory.ensure(self.domain.order, Binned.ENTRY_BYTES * particles)

    def make_room_for_batches(self, particles: int) -> None:
        blocks = min(int(self._pool.capacity.value), particles)
        session().memory.ensure(
            self.domain.batches, Binned.BATCH_BYTES * (blocks + particles // _PARTICLES_A_PART + 2)
        )

    def _ticket(self, particle: Value) -> Pointer:
        return self._tickets.start.at(particle, _TICKET_BYTES)

    @contextmanager
    def each_particle(self, particles: Value, once: Callable[[], None] = _zero_totals) -> Iterator[Value]:
        """A parallel loop that also does one thing once, even with no particles."""
        with Box().parallel([maximum(particles, int32(1))]) as [particle]:
            with when(particle == 0):
                once()
            with when(particle < particles):
                yield particle

    def enter(self, particle: Value, cell: Callable[[], Sequence[Value]], is_kept: Scalar) -> None:
        ticket = Variable(constant(i64, -1))
        with when(is_kept):
            ticket.set(_Enter(self.level, self.domain.shift).request("change", i64, cell()))
        self._ticket(particle).store(ticket.get(), region=self._tickets)

    def _cell(self, key: Value) -> Pointer:
        cells, size = self.level.count, self.level.cell_bytes
        if self._pool.block_bytes == cells * size:
            return self._pool.data.start.at(key, size)
        return self._pool.block(key // cells).at(key % cells, size)

    @contextmanager
    def _counts(self, slot: Value) -> Iterator[list[tuple[Pointer, Value]]]:
        """Loops over a block's cells and their counts, several at a time so that the loads overlap."""
        size, run = self.level.cell_bytes, math.gcd(self.level.count, 8)
        with serial(0, self.level.count // run) as turn:
            start = self._pool.block(slot).at(turn, run * size)
            cells = [start + n * size for n in range(run)]
            yield [(cell, (cell + Binned.STOP).load(i32, region=self)) for cell in cells]

    def totals(self) -> tuple[int, int]:
        """How many particles were placed, and how often their order in memory changes block needlessly."""
        placed, changes, self.domain.batches_now = session().collect(3).view(np.int32)[::2].tolist()
        return placed, max(changes, 0)

    def scan_and_place(self, particles: Value) -> None:
        cells, batches = self.level.count, self.domain.batches.start
        too_many = Message(("the particles are spread over too many blocks of cells",), OutOfMemoryError)
        with Box().parallel([self._pool.extent()]) as [number]:
            report(too_many, [], number == i32.high // cells - 1)
            _CHANGES.update([], "add", -1)
            count, most = Variable(int32(0)), Variable(int32(0))
            with self._counts(number + 1) as counts:
                for _, here in counts:
                    count.set(count + here)
                    most.set(maximum(most, here))
            cursor = Variable(_PLACED.update([], "add", count))
            with self._counts(number + 1) as counts:
                for cell, here in counts:
                    (cell + Binned.START).store(cursor.get(), region=self)
                    cursor.set(cursor + here)
                    (cell + Binned.STOP).store(cursor.get(), region=self)
            parts = (most + (_PARTICLES_A_PART - 1)) // _PARTICLES_A_PART
            before = _BATCHES.update([], "add", parts)
            with serial(0, parts) as part:
                for word, x in enumerate((number + 1, part, parts)):
                    (batches.at(before + part + 1, Binned.BATCH_BYTES) + 4 * word).store(int32(x))
        with self.each_particle(particles, lambda: batches.store(_BATCHES.read([]))) as particle:
            ticket, previous = (
                self._ticket(p).load(i64, region=self._tickets) for p in (particle, maximum(particle - 1, 0))
            )
            key = int32(ticket >> 32)
            with when(key >= 0):
                entry = (self._cell(key) + Binned.START).load(i32) + int32(ticket)
                self.write_entry(entry, particle, key % cells)
                _CHANGES.update([], "add", select(key // cells != int32(previous >> 32) // cells, 1, 0))

    def write_entry(self, entry: Value, particle: Value, position: Value | None = None) -> None:
        at = self.domain.order.start.at(entry, Binned.ENTRY_BYTES)
        at.store(int32(particle), region=self.domain.order)
        if position is not None:
            (at + 4).store(int32(position), region=self.domain.order)
