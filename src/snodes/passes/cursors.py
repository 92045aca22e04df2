"""Cursors: the blocks that some accesses are in, found once for them all, and kept while they stay there.

With blocks of 8 cells, `x[c]`, `x[c + 1]` and `x[c + 2]` are in one block or in two that adjoin:

    first = the slot of block c // 8                    x[c + d] is in `first` if (c + d) // 8 == c // 8,
    second = that of the next, if c + 2 is in it        and otherwise in `second`

In three dimensions there are up to eight such *corners*. In a serial loop, such as along a ray, the slots are
found again only when `c` has moved to another block. A ray that reads one cell at a time does better in empty
space: it walks again only when it leaves the largest cell of the tree that it found inactive.

That is legal while the task deactivates nothing in the tree, so that a block keeps its slot. A slot that has
gone stale is a zero. A write then takes the slow path, and a read is of a field that the task never writes.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

from snodes.analysis.anchors import Anchored, anchored, from_data, total
from snodes.analysis.effects import ACCESSES, TOUCH, Effects, indices_of, place_of, storage_of
from snodes.ir.builder import current
from snodes.ir.nodes import Block, Op, walk
from snodes.ir.optimisations import applies, enabled
from snodes.ir.statements import Pointer, Variable, int32, when
from snodes.ir.types import i32
from snodes.ir.values import Value, cast, maximum, select, value, within
from snodes.layout.domains import Cells
from snodes.layout.level import Level, Pool
from snodes.layout.storage import Place
from snodes.layout.walk import Walker, shifted

Path = tuple[tuple[int, Op], ...]
"""From the task's body down to an op: each block's identity, and the statement in it."""
Corner = tuple[int, ...]
"""For each axis, 0 for the first block and 1 for the next."""
_MOST_TRIED = 64
"""Of the latest cursors, for each access. Trying all would take quadratic time."""


def _are_powers_of_two(sizes: Sequence[int]) -> bool:
    return all(size.bit_count() == 1 for size in sizes)


class Cursor:
    def __init__(self, place: Place, op: Op, indices: list[Anchored]) -> None:
        self._level, self._shift, self._box = place.level, place.shift, indices
        self._sizes = list(Cells(place.level).extents.values())
        self.accesses = {op: indices}
        self.found_before: Op
        self.kept_through: Op | None = None
        """The outermost serial loop in which the anchor moves."""
        self._key: list[Variable] = []
        self._slots: dict[Corner, Variable] = {}
        self._first: list[Value] = []
        self._masks: list[Variable] = []
        """If it follows one cell, the bits of each coordinate that must change before it walks again."""

    def takes(self, op: Op, indices: list[Anchored]) -> bool:
        """Adds the access, if all would still be within two blocks along each axis."""
        box = [
            Anchored(a.anchor, min(a.low, b.low), max(a.high, b.high))
            for a, b in zip(self._box, indices, strict=True)
        ]
        if fits := all(each.high - each.low <= size for each, size in zip(box, self._sizes, strict=True)):
            self._box, self.accesses[op] = box, indices
        return fits

    @property
    def _corners(self) -> list[Corner]:
        return list(itertools.product(*(range(1 + (each.low < each.high)) for each in self._box)))

    def settle(self, paths: dict[Op, Path]) -> bool:
        """Chooses where the blocks are found. Gives whether that is any cheaper than a walk for each cell."""
        first, *others = (paths[op] for op in self.accesses)
        depth = max(
            n for n in range(len(first)) if all(x[n : n + 1] and x[n][0] == first[n][0] for x in others)
        )
        start = max((n for n in range(depth) if first[n][1].code == "lanes"), default=depth)
        loops = [op for _, op in first[start:depth] if op.code in ("for", "loop")]
        terms = [term for each in self._box for _, term in each.anchor if term in paths]
        moving = [loop for loop in loops if any(op is loop for term in terms for _, op in paths[term])]
        self.found_before = next((loop for loop in loops if loop not in moving), first[depth][1])
        self.kept_through = moving[0] if moving else None
        boxes = {tuple((each.low, each.high) for each in indices) for indices in self.accesses.values()}
        reached = sum(math.prod(high - low + 1 for low, high in box) for box in boxes)
        return start < depth and (bool(moving) or reached >= max(len(self._corners) - 1, 2))

    def describe(self) -> str:
        lines = dict.fromkeys(str(op.span.line) for op in self.accesses if op.span)
        kept = ", and kept from turn to turn" * bool(self.kept_through)
        return f"line {', '.join(lines)}: a cursor, so that the blocks are found once for all accesses{kept}"

    def declare(self) -> None:
        """It starts at a block that is out of range."""
        self._key = [Variable(int32(i32.low)) for _ in self._box]
        self._slots = {corner: Variable(int32(0)) for corner in self._corners}
        if self.kept_through and len(self._slots) == 1 and _are_powers_of_two(self._sizes):
            self._masks = [Variable(int32(-size)) for size in self._sizes]

    def move(self, walker: Walker, operand: Callable[[Op], Op]) -> None:
        axes = zip(self._box, self._shift, strict=True)
        starts = [total(each.anchor, operand) + int32(each.low - by) for each, by in axes]
        (self._follow_cell if self._masks else self._follow_box)(walker, starts)

    def _follow_cell(self, walker: Walker, cell: Sequence[Value]) -> None:
        changed = int32(0)
        for x, old, mask in zip(cell, self._key, self._masks, strict=True):
            changed |= (x ^ old) & mask
        with when(changed != 0):
            self._first = [x // int32(size) for x, size in zip(cell, self._sizes, strict=True)]
            ((corner, kept),) = self._slots.items()
            slot, on_the_way = self._find(walker, corner)
            kept.set(slot)
            masks = [int32(-size) for size in self._sizes]
            for level, found in reversed(on_the_way.items()):
                if widths := self._widths_if_skipped(level):
                    masks = [select(found == 0, int32(-x), y) for x, y in zip(widths, masks, strict=True)]
            for variable, x in zip([*self._key, *self._masks], [*cell, *masks], strict=True):
                variable.set(x)

    def _widths_if_skipped(self, above: Level) -> list[int] | None:
        """Of a cell of an upper level, if the cursor may take an inactive one for a single block of zeros."""
        level = self._level
        widths = [level.span(axis) // above.span(axis) for axis in level.axes]
        ends = zip(level.bounds.values(), widths, strict=True)
        is_whole = not any(low % width or high % width for (low, high), width in ends)
        only_reads = all(op.code == "read" for op in self.accesses)
        is_larger = widths != self._sizes and _are_powers_of_two(widths)
        return widths if only_reads and is_whole and is_larger else None

    def _follow_box(self, walker: Walker, starts: Sequence[Value]) -> None:
        self._first, crosses, key = [], [], []
        for each, start, size in zip(self._box, starts, self._sizes, strict=True):
            span = each.high - each.low
            self._first.append(first := start // int32(size))
            crosses.append(start % int32(size) >= size - span)
            key.append((first * int32(2) + int32(crosses[-1]) if size > 1 else first) if span else first)
        has_moved = value(not self.kept_through)
        if not self.kept_through:
            self.declare()
        for old, new in zip(self._key, key, strict=True):
            has_moved |= old != new
        with when(has_moved):
            for old, new in zip(self._key, key, strict=True):
                old.set(new)
            for corner, slot in self._slots.items():
                with when(math.prod((x for x, step in zip(crosses, corner, strict=True) if step), start=1)):
                    slot.set(self._find(walker, corner)[0])

    def _find(self, walker: Walker, corner: Corner) -> tuple[Value, dict[Level, Value]]:
        """The corner's slot, and those on the way to it."""
        owner = self._level.pool.level
        blocks = {
            axis: x + int32(step) for axis, x, step in zip(self._level.axes, self._first, corner, strict=True)
        }
        found = walker.find(owner, {axis: blocks.pop(axis) for axis in owner.axes}, unchanging=True)
        return math.prod((cast(within(x, 1), i32) for x in blocks.values()), start=found.slot), found.slots

    def _slot(self, op: Op, coordinates: Sequence[Value]) -> Value:
        slots = {corner: slot.get() for corner, slot in self._slots.items()}
        axes = zip(self.accesses[op], self._box, coordinates, self._sizes, self._first, strict=True)
        for own, whole, x, size, first in axes:
            is_next = own.high > whole.low and x // int32(size) != first
            slots = {
                corner[1:]: slot if is_next is False else select(is_next, slots[1, *corner[1:]], slot)
                for corner, slot in slots.items()
                if not corner[0]
            }
        return slots[()]

    def _cell(self, level: Level, slot: Value, coordinates: Sequence[Value]) -> Pointer:
        local = [x % int32(size) for x, size in zip(coordinates, self._sizes, strict=True)]
        return Cells(level).at(level.region.block(slot), local)

    def find(self, op: Op, indices: Sequence[Value]) -> tuple[Pointer, Value]:
        """As `Storage.find`. What is out of range is in the block of zeros."""
        level = place_of(op).level
        coordinates = list(shifted(level, indices, self._shift).values())
        return self._cell(level, self._slot(op, coordinates), coordinates), value(True)

    def reach(self, op: Op, walker: Walker, indices: Sequence[Value]) -> tuple[Pointer, Value]:
        """As `Storage.reach`."""
        level = place_of(op).level
        coordinates = list(shifted(level, indices, self._shift).values())

        def build() -> Value:
            slot = Variable(self._slot(op, coordinates))
            with when(slot == 0):
                slot.set(walker.activate(level, indices, self._shift))
                for only in self._slots.values() if len(self._slots) == 1 else ():
                    only.set(maximum(slot, int32(0)))
            walker.something_changed()
            return slot.get()

        slot = current().once((self, *(x.op for x in indices)), build)
        return self._cell(level, maximum(slot, int32(0)), coordinates), slot > 0


def _paths(block: Block, above: Path = ()) -> Iterator[tuple[Op, Path]]:
    for op in block:
        yield op, (path := (*above, (id(block), op)))
        for inner in op.blocks:
            yield from _paths(inner, path)


def _is_legal(op: Op, effects: Effects, passive: Collection[Level]) -> bool:
    level = place_of(op).level
    cells = Cells(level)
    if not (isinstance(level.region, Pool) and cells.inner and not level.keeper):
        return False
    margins = zip(level.bounds.values(), cells.extents.values(), strict=True)
    if any(x.type is not i32 for x in indices_of(op)) or any(
        max(-low, high) + size > 2**31
        for (low, high), size in margins  # An index might wrap into range.
    ):
        return False
    if op.code == "read":
        return op.pure
    return (
        cells.come_together
        and not (op.code == "update" and op.update.operator == TOUCH)
        and level.path[0] not in effects.shrinking | effects.half_passive
        and not any(each in passive for each in level.path)
    )


def plan_cursors(
    body: Block, effects: Effects, passive: Collection[Level], taken: Collection[Op] = ()
) -> list[Cursor]:
    """Lanes share the walk to an index that follows the loop's own, so only a search there gets a cursor."""
    if not enabled("cursors"):
        return []
    paths, irregular = dict(_paths(body)), from_data(body)
    cursors: dict[object, list[Cursor]] = defaultdict(list)
    for op in walk(body):
        if (
            op.code in ACCESSES
            and op not in taken
            and isinstance(place := storage_of(op), Place)
            and _is_legal(op, effects, passive)
        ):
            indices, cells = list(map(anchored, indices_of(op))), Cells(place.level)
            fits = all(
                x.high - x.low <= size for x, size in zip(indices, cells.extents.values(), strict=True)
            )
            if fits and (indices_of(op)[-1] in irregular or place.level.path[0].relinks):
                lanes = next((each for _, each in paths[op] if each.code == "lanes"), None)
                key = lanes, cells.region, *cells.extents.items(), place.shift, *(x.anchor for x in indices)
                if not any(cursor.takes(op, indices) for cursor in cursors[key][-_MOST_TRIED:]):
                    cursors[key].append(Cursor(place, op, indices))
    return [x for each in cursors.values() for x in each if applies("cursors", x.settle(paths))]
