"""The counting sort behind `Bins`: count each cell's particles, scan the counts, and place the particles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from snodes.errors import OutOfMemoryError
from snodes.fields import topology
from snodes.frontend.context import report
from snodes.frontend.references import Local
from snodes.ir.statements import Pointer, Variable, int32, serial, when
from snodes.ir.types import i32, i64
from snodes.ir.values import Scalar, Value, cast, constant, maximum, select
from snodes.layout.actions import NodeAction
from snodes.layout.domains import Binned, Box
from snodes.layout.kinds.dense import Dense
from snodes.layout.kinds.hash import Hash
from snodes.layout.pool import Buffer
from snodes.layout.status import Message
from snodes.layout.storage import Place
from snodes.layout.walk import Walker, shifted
from snodes.runtime.session import session
from snodes.runtime.trees import Tree, release_buffers, when_dropped

_PARTICLES_A_PART = 64
"""A batch takes at most about this many particles from any one cell, so that a crowded cell is shared out."""
_TICKET_BYTES = 8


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

    def enter(self, particle: Value, cell: Callable[[], Sequence[Value]], is_kept: Scalar) -> None:
        ticket = Variable(constant(i64, -1))
        with when(is_kept):
            ticket.set(_Enter(self.level, self.domain.shift).request("change", i64, cell()))
        self._ticket(particle).store(ticket.get(), region=self._tickets)

    def _cell(self, key: Value) -> Pointer:
        return self._pool.data.start.at(key, self.level.cell_bytes)

    def scan_and_place(self, particles: Value) -> tuple[Value, Value]:
        """Gives how many particles were entered, and how often memory order changes block needlessly."""
        cells, batches = self.level.count, self.domain.batches.start
        total, changes = Local(int32(0)), Local(int32(0))
        batches.store(int32(0))
        too_many = Message(("the particles are spread over too many blocks of cells",), OutOfMemoryError)
        report(too_many, [], self._pool.extent() >= i32.high // cells)
        with Box().parallel([self._pool.extent()]) as [number]:
            first, count, most = (number + 1) * cells, Variable(int32(0)), Variable(int32(0))
            with serial(0, cells) as position:
                here = (self._cell(first + position) + Binned.STOP).load(i32)
                count.set(count + here)
                most.set(maximum(most, here))
            cursor = Variable(total.modify("add", count))
            with serial(0, cells) as position:
                cell = self._cell(first + position)
                (cell + Binned.START).store(cursor.get())
                cursor.set(cursor + (cell + Binned.STOP).load(i32))
                (cell + Binned.STOP).store(cursor.get())
            parts = (most + (_PARTICLES_A_PART - 1)) // _PARTICLES_A_PART
            before = batches.atomic("add", parts)
            with serial(0, parts) as part:
                for word, x in enumerate((number + 1, part, parts)):
                    (batches.at(before + part + 1, Binned.BATCH_BYTES) + 4 * word).store(int32(x))
        with Box().parallel([particles]) as [particle]:
            ticket, previous = (
                self._ticket(p).load(i64, region=self._tickets) for p in (particle, maximum(particle - 1, 0))
            )
            key = int32(ticket >> 32)
            with when(key >= 0):
                entry = (self._cell(key) + Binned.START).load(i32) + int32(ticket)
                self.write_entry(entry, particle, key % cells)
                changes.modify("add", select(key // cells != int32(previous >> 32) // cells, 1, 0))
        return total.get(), maximum(changes - self._pool.extent(), 0)

    def write_entry(self, entry: Value, particle: Value, position: Value | None = None) -> None:
        at = self.domain.order.start.at(entry, Binned.ENTRY_BYTES)
        at.store(int32(particle), region=self.domain.order)
        if position is not None:
            (at + 4).store(int32(position), region=self.domain.order)
