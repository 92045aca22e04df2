"""A list: its length, over a radix tree of pointer levels, over chunks of items.

Indexing takes a fixed number of loads, and an empty list takes at most 36 bytes however long it may
grow. Every chunk below the length exists, and every item past the length is zero.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from snodes.errors import KernelTypeError, LayoutError, OutOfRangeError
from snodes.ir.statements import Pointer, Variable, fence, int32, leave, otherwise, serial, when
from snodes.ir.types import i32
from snodes.ir.values import Scalar, Value, maximum, minimum, value
from snodes.layout.actions import Activate, NodeAction
from snodes.layout.buffers import round_up
from snodes.layout.domains import Cells, IndexBox
from snodes.layout.kinds.dense import Dense
from snodes.layout.kinds.pointer import PointerLevel, drop
from snodes.layout.level import MOST_CELLS, Level, Load, Step
from snodes.layout.lifetime import Lifetime
from snodes.layout.status import Message
from snodes.layout.storage import Place
from snodes.layout.walk import Walker, activate_steps, zero

_INLINE_BITS, _TABLE_BITS = 3, 8
_FILLING_THREADS = 4096


class Dynamic(Level):
    """The level that holds the length. Its coordinates are those of a whole list."""

    kind = "dynamic"
    sparse = names_suspects = True
    implied_by_blocks = False

    def __init__(self, layout: Lifetime, parent: Level, axis: int, most: int, chunk: int | None) -> None:
        if any(used >= axis for used in parent.axes):
            raise LayoutError("a dynamic node needs an axis that comes after every axis of its ancestors")
        if most > MOST_CELLS:
            raise LayoutError(f"a list cannot hold {most} items; the limit is 2**31 - 1")
        super().__init__(layout, parent, {})
        self.axis, self.most = axis, most
        bits = (most - 1).bit_length()
        chunk_bits = min(max(bits // 2, 5) if chunk is None else max((chunk - 1).bit_length(), 3), bits, 20)
        self.chunk = 1 << chunk_bits
        spare = bits - chunk_bits
        tables = -(-max(spare - _INLINE_BITS, 0) // _TABLE_BITS)
        inline = min(spare, _INLINE_BITS)
        level: Level = self
        for width in [inline, *((spare - inline + n) // tables for n in range(tables))]:
            level = PointerLevel(layout, level, {axis: 1 << width})
            level.path[-2].children.append(level)
            level.head = self
        self.items = Dense(layout, level, {axis: self.chunk})
        self.items.bounds[axis], self.items.head = (0, most), self
        level.children.append(self.items)

    @property
    def last(self) -> Level:
        return self.items

    @property
    def node_sizes(self) -> dict[int, int]:
        return {self.axis: self.most}

    def twin(self, parent: Level) -> Level:
        return Dynamic(parent.layout, parent, self.axis, self.most, self.chunk)

    def container_bytes(self) -> int:
        return 4 + round_up(self.cell_bytes, 4)

    def container_alignment(self) -> int:
        return 4

    def cell(self, container: Pointer, position: Value) -> Pointer:
        return container + 4

    def lookup(self, container: Pointer, step: Step, load: Load) -> Value:
        return step.goal[self.axis] < load(container, i32) if self.axis in step.goal else value(True)

    def length(self, container: Pointer, load: Load) -> Value:
        return minimum(maximum(load(container, i32), int32(0)), int32(self.most))

    def activate(self, container: Pointer, step: Step) -> Value:
        has_room = Variable(True)
        if self.axis in step.goal:
            index = step.goal[self.axis]
            with when(index >= container.load(i32, coherent=True)):
                before = container.atomic("max", index + 1, crowded=True)
                with serial(before // self.chunk, index // self.chunk) as skipped:
                    steps = self.items.steps(step.goal | {self.axis: skipped * self.chunk})
                    with when(activate_steps(container + 4, steps[len(self.path) :]) < 0):
                        has_room.set(False)
                        leave(skipped)
        return has_room.get()

    def has_marks(self, step: Step) -> bool:
        return self.axis in step.goal

    def mark(self, container: Pointer, step: Step, where: Value) -> None:
        """Whoever took the item's chunk has seen to the chunks before it."""
        container.atomic("max", step.goal[self.axis] + 1, where, crowded=True)

    def deactivate(self, container: Pointer, step: Step, is_contested: bool) -> None:
        (links,) = self.children
        with serial(0, links.count) as position:
            link = (container + 4).at(position, 4)
            with when(link.load(i32, coherent=True) != 0):
                drop(link, links)
        if is_contested:
            fence()  # Whoever appends to the empty list links its chunk after these zeros.
        container.atomic("and", int32(0))

    def fill_gaps(self) -> None:
        """Few lists may be long, so several threads share each."""

        def fill(prefix: Sequence[Value], first: Scalar, stride: int) -> None:
            chunks = (Length(self, (0,) * len(prefix)).request("query", i32, prefix) - 1) // self.chunk + 1
            with serial(0, (chunks - first + (stride - 1)) // stride) as turn:
                item = (turn * stride + first) * self.chunk
                Activate(self.items, (0,) * len(self.items.axes)).perform([*prefix, item])

        if (stride := _FILLING_THREADS // self.most_cells) > 1:
            with IndexBox().parallel([*(int32(x) for _, x in self.bounds.values()), int32(stride)]) as at:
                fill(at[:-1], at[-1], stride)
        else:
            with Cells(self).parallel() as prefix:
                fill(prefix, 0, 1)


def lists_holding(levels: Iterable[Level]) -> list[Dynamic]:
    return list(dict.fromkeys(level.head for level in levels if isinstance(level.head, Dynamic)))


def list_of(level: Level, doing: str) -> Dynamic:
    if not isinstance(level.head, Dynamic):
        raise LayoutError(f"{doing} needs a dynamic node, not a {level.kind} one")._also(KernelTypeError)
    return level.head


@dataclass(frozen=True)
class Length(NodeAction):
    level: Dynamic

    def emit(self, walker: Walker, operands: Sequence[Value]) -> Value:
        found = walker.find(self.level, self.level_coordinates(operands))
        return self.level.length(found.container, walker.loader(self.level, found.in_range))


@dataclass(frozen=True)
class Append(NodeAction):
    """Takes a list's coordinates and a value for each place. Gives the new item's index, or -1."""

    level: Dynamic
    places: tuple[Place, ...] = ()

    def emit(self, walker: Walker, operands: Sequence[Value]) -> Value:
        level, rank = self.level, len(self.level.axes)
        prefix, values = operands[:rank], operands[rank:]
        cell, exists = walker.reach(level, prefix, self.shift)
        length = cell + -4
        index = Variable(int32(-1))
        with when(exists):
            taken = length.atomic("add", int32(1), crowded=True)
            with when((taken >= 0) & (taken < level.most)):
                index.set(taken)
                # With bounds that show it to be in range, this walk shares the loads of the one above.
                at = [*prefix, minimum(maximum(taken, int32(0)), int32(level.most - 1))]
                item, stored = walker.reach(level.items, at, (*self.shift, 0), trusted=[level])
                for place, x in zip(self.places, values, strict=True):
                    place.store(item, x, stored)
            with otherwise():
                length.atomic("add", int32(-1))
                text = f"append to a full list of {level.most} items at "
                walker.reporter.report(Message.at_index(OutOfRangeError, text, prefix), prefix)
        return index.get()


@dataclass(frozen=True)
class Shorten(NodeAction):
    """The first half of a pop. Gives the index of the last item, or -1."""

    level: Dynamic
    shrinks = True

    def emit(self, walker: Walker, operands: Sequence[Value]) -> Value:
        found = walker.find(self.level, self.level_coordinates(operands))
        last = found.container.atomic("add", int32(-1), found.active, crowded=True) - 1
        with when(last < 0):
            found.container.atomic("add", int32(1), found.active)
            walker.reporter.report(
                Message.at_index(OutOfRangeError, "pop from an empty list at ", operands), operands
            )
        return maximum(last, int32(-1))


@dataclass(frozen=True)
class Erase(NodeAction):
    """The second half of a pop: zeroes an item that is now past the end."""

    shrinks = True

    def emit(self, walker: Walker, operands: Sequence[Value]) -> None:
        found = walker.find(self.level, self.level_coordinates(operands))
        with when(found.in_range & (found.slot > 0)):
            zero(found.cell, self.level.cell_bytes)


@dataclass(frozen=True)
class Truncate(NodeAction):
    """Takes a list's coordinates and the most items that it may keep. The others must be zero already."""

    level: Dynamic
    shrinks = True

    def emit(self, walker: Walker, operands: Sequence[Value]) -> None:
        found = walker.find(self.level, self.level_coordinates(operands[:-1]))
        found.container.atomic("min", int32(operands[-1]), found.active)
