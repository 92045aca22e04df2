"""Where cells live.

Each child of the root has a *region*: one block that always exists. Each pointer level has a *pool*
of equal blocks, and its cells hold 32-bit slots into that pool, so a pool can move when it grows.

    data      | slot 0: zeros | slot 1 | slot 2 | ...
    headers   | counters | unused | birth i64, recycled i32, origin i32 for each axis | ...
    counters  | taken | peak | keys in a table | ordered | tally | ... | starved | ... |    (each an i32)

Rules for concurrent access:

- Slot 0 is never written, so a read of an inactive cell needs no branch.
- Free blocks are zero, and only a later task frees one. Activation therefore publishes nothing
  but a slot, needs no fence, and no block is reused in the task that unlinked it.
- `birth` is the clock of the task that took the block, or 0. A parallel loop skips blocks born in its
  own task, so it reads no header that another thread may still be writing.
- A thread that finds no free block marks the pool `starved`, and halts the device. From then on no thread
  waits for a block.
- The `recycled` words form a stack of free slots that starts at position `taken`. A zero at
  position n stands for the slot n + 1, which has never been used.
- A task that unlinks a block lists it as a *suspect*, or says that all blocks are. The tasks of
  `upkeep.reclaim` follow, and free the suspects that are really lost.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeVar

from snodes.ir.nodes import Parameter
from snodes.ir.statements import Pointer, Variable, int32, otherwise, parameter, when
from snodes.ir.types import i32, i64
from snodes.ir.values import Scalar, Value, cast, constant, maximum, minimum, narrow, select
from snodes.layout.buffers import Buffer, round_up
from snodes.layout.status import Workspace, clock, want_room

Coordinates = dict[int, Value]
"""A position along each axis, by axis number."""

Count = TypeVar("Count", int, Value)

COUNTER_BYTES = 256
TAKEN, PEAK, KEYS, ORDERED, TALLY, STARVED = 0, 1, 2, 3, 4, 32
"""`TALLY` serves the tasks that look after the pool. `STARVED` is mostly read, so it has a line of cache."""
_LISTED, _ALL_SUSPECT, _TO_EXAMINE, _TAKEN_BEFORE = 48, 33, 5, 6
_MOST_SUSPECTS = 4096
MOST_BLOCKS = 2**31 - 2**20
_BIRTH, _RECYCLED, _ORIGIN = 0, 8, 12


def _now() -> Value:
    """The same for a launch and for its rehearsal."""
    return clock() | 1


class Region:
    """The one block that holds a child of the root."""

    def __init__(self, name: str, bytes_in_use: Callable[[], Scalar]) -> None:
        self.data = Buffer(name, bytes_in_use)

    def block(self, slot: Scalar) -> Pointer:
        return self.data.start


class Shape(Protocol):
    """All that blocks need to know of their level."""

    axes: list[int]
    bounds: dict[int, tuple[int, int]]
    cell_bytes: int


class Blocks(Region):
    """The blocks of one level, and with their headers the list of its active cells."""

    def __init__(self, name: str, shape: Shape) -> None:
        super().__init__(name, lambda: self.data_bytes(cast(self.extent(), i64)))
        self._shape, self.capacity = shape, Parameter(f"{name}.capacity", i32)
        self.headers = Buffer(f"{name}.headers", lambda: self.headers_bytes(cast(self.extent(), i64)))
        self.order = Workspace(f"{name}.order")
        """A better order in which to visit the first `ORDERED` slots."""
        self.suspects = Buffer(f"{name}.suspects")
        self.suspects_bytes = 4 * _MOST_SUSPECTS
        self.header_bytes = round_up(_ORIGIN + 4 * len(shape.axes), 8)

    def data_bytes(self, blocks: Count) -> Count:
        return (blocks + 1) * self.block_bytes

    def headers_bytes(self, blocks: Count) -> Count:
        return (blocks + 1) * self.header_bytes + COUNTER_BYTES

    @property
    def block_bytes(self) -> int:
        size = self._shape.cell_bytes
        return round_up(max(size, 1), 16 if size > 8 else 8)

    def block(self, slot: Scalar) -> Pointer:
        return self.data.start.at(slot, self.block_bytes)

    def _header(self, slot: Scalar) -> Pointer:
        return self.headers.start.at(slot, self.header_bytes) + COUNTER_BYTES

    def counter(self, which: int) -> Pointer:
        return self.headers.start + 4 * which

    def extent(self, unchanging: bool = True) -> Value:
        """No slot past this one is live."""
        taken, peak = (
            self.counter(n).load(i32, movable=unchanging, coherent=not unchanging) for n in (TAKEN, PEAK)
        )
        return minimum(maximum(maximum(taken, peak), 0), parameter(self.capacity))

    def in_order(self, number: Value) -> Value:
        """The slot to visit at this turn."""
        is_listed = number < self.counter(ORDERED).load(i32, movable=True)
        return select(
            is_listed, self.order.start.at(number, 4).load(i32, is_listed, movable=True), number + 1
        )

    def birth(self, slot: Value, where: Scalar = True, unchanging: bool = True) -> Value:
        return (self._header(slot) + _BIRTH).load(i64, where, movable=unchanging, coherent=not unchanging)

    def was_live(self, slot: Value, where: Scalar = True) -> Value:
        """Whether the block was live when this task began."""
        birth = self.birth(slot, where)
        return (birth != 0) & (birth != _now())

    def origin(self, slot: Value, where: Scalar = True, unchanging: bool = True) -> Coordinates:
        """The coordinates of the cell that the block belongs to."""
        found = {}
        for position, (axis, (low, high)) in enumerate(self._shape.bounds.items()):
            address = self._header(slot) + (_ORIGIN + 4 * position)
            found[axis] = narrow(
                address.load(i32, where, movable=unchanging, coherent=not unchanging), low, high
            )
        return found

    def take(self, origin: Coordinates) -> Value:
        """A free block for the cell at `origin`, or 0 if the pool has run out."""
        slot = Variable(int32(0))
        position = self.counter(TAKEN).atomic("add", int32(1), crowded=True)
        with when(position < parameter(self.capacity)):
            recycled = (self._header(position + 1) + _RECYCLED).load(i32)
            slot.set(select(recycled == 0, position + 1, recycled))
            (self._header(slot) + _BIRTH).store(_now())
            for place, axis in enumerate(self._shape.axes):
                (self._header(slot) + (_ORIGIN + 4 * place)).store(origin[axis])
        with otherwise():
            self.counter(TAKEN).atomic("add", int32(-1))
            self.starve()
        return slot.get()

    def starve(self) -> None:
        """Tells the host that this task needs a larger pool."""
        self.counter(STARVED).store(int32(1))
        want_room()

    def is_starved(self) -> Value:
        return self.counter(STARVED).load_latch(i32) != 0

    def suspect(self, slot: Value) -> None:
        """For the one thread that has unlinked the block."""
        position = self.counter(_LISTED).atomic("add", int32(1), crowded=True)
        self.suspects.start.at(position, 4).store(slot, position < _MOST_SUSPECTS)

    def suspect_all(self, where: Scalar = True) -> None:
        flag = self.counter(_ALL_SUSPECT)
        flag.store(int32(1), (flag.load(i32) == 0) & where)

    def start_reclaiming(self) -> None:
        """For one thread, in a task of its own."""
        listed, is_all = (self.counter(which).load(i32) for which in (_LISTED, _ALL_SUSPECT))
        self.counter(_TO_EXAMINE).store(select((is_all != 0) | (listed > _MOST_SUSPECTS), int32(-1), listed))
        self.counter(_TAKEN_BEFORE).store(self.counter(TAKEN).load(i32))
        self.counter(PEAK).store(self.extent(unchanging=False))
        for which in (_LISTED, _ALL_SUSPECT):
            self.counter(which).store(int32(0))

    def suspect_count(self) -> Value:
        listed = self.counter(_TO_EXAMINE).load(i32, movable=True)
        return select(listed < 0, self.extent(), narrow(listed, 0, _MOST_SUSPECTS + 1))

    def suspect_at(self, number: Value) -> Value:
        is_listed = self.counter(_TO_EXAMINE).load(i32, movable=True) >= 0
        return select(is_listed, self.suspects.start.at(number, 4).load(i32, is_listed), number + 1)

    def freed_count(self) -> Value:
        """How many blocks have been given back since `start_reclaiming`."""
        before, now = (self.counter(which).load(i32, movable=True) for which in (_TAKEN_BEFORE, TAKEN))
        return minimum(maximum(before - now, 0), parameter(self.capacity))

    def freed_at(self, number: Value) -> Value:
        return (self._header(self.counter(TAKEN).load(i32, movable=True) + number + 1) + _RECYCLED).load(i32)

    def give_back(self, slot: Value) -> None:
        """Frees a block, in a task that takes none and follows `start_reclaiming`. The next must zero it."""
        count = self.counter(TAKEN).atomic("add", int32(-1), crowded=True)
        (self._header(count) + _RECYCLED).store(slot)
        (self._header(slot) + _BIRTH).store(constant(i64, 0))

    def forget(self, slot: Value) -> None:
        """Makes a header as new. `restart` must follow once every header is."""
        (self._header(slot) + _BIRTH).store(constant(i64, 0))
        (self._header(slot) + _RECYCLED).store(int32(0))

    def restart(self) -> None:
        for which in (TAKEN, PEAK, KEYS, ORDERED, TALLY, _LISTED, _ALL_SUSPECT, _TO_EXAMINE, _TAKEN_BEFORE):
            self.counter(which).store(int32(0))
