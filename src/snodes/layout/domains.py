"""What a parallel loop runs over: a box of integers, a level's active cells, or binned particles."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from snodes.ir.builder import current
from snodes.ir.nodes import DomainBase, Index
from snodes.ir.statements import Pointer, int32, parameter, serial, when
from snodes.ir.types import i32, i64, u1, void
from snodes.ir.values import Scalar, Value, cast, constant, maximum, minimum, narrow
from snodes.layout.actions import IsActive, NodeAction
from snodes.layout.level import MOST_CELLS, Level, Pool, Step
from snodes.layout.pool import Coordinates
from snodes.layout.status import Reporter, Workspace
from snodes.layout.walk import Walker, descend


def unravel(flat: Value, extents: Sequence[Scalar]) -> list[Value]:
    """The digits of `flat`, which is not negative, last digit fastest."""
    digits = []
    for extent in reversed(extents[1:]):
        extent = cast(extent, flat.dtype)
        digits.append(flat % extent)
        flat = flat // extent
    return [flat, *reversed(digits)] if extents else []


class Domain(DomainBase):
    @contextmanager
    def _each(
        self, bounds: Sequence[tuple[int, int]], extents: Sequence[Value] = ()
    ) -> Iterator[list[Value]]:
        builder = current()
        loop = builder.emit("each", void, tuple(x.op for x in extents), self)
        types = [x.dtype for x in extents] or [i32] * len(bounds)
        with builder.inside(loop):
            yield [
                Value(builder.emit("index", dtype, (loop,), Index(position, low, max(high - 1, low))))
                for position, (dtype, (low, high)) in enumerate(zip(types, bounds, strict=True))
            ]


class IndexBox(Domain):
    """Every tuple of integers from zero up to the extents, which are the loop's operands."""

    def __repr__(self) -> str:
        return "a box"

    @contextmanager
    def parallel(self, extents: Sequence[Value]) -> Iterator[list[Value]]:
        with self._each([(0, x.op.high) for x in extents], extents) as indices:
            yield indices

    @contextmanager
    def and_once(self, count: Value, once: Callable[[], None]) -> Iterator[Value]:
        """A parallel loop up to `count` that also does one thing once, which spares a launch for that."""
        with self.parallel([maximum(count, constant(count.dtype, 1))]) as [number]:
            with when(number == 0):
                once()
            with when(number < count):
                yield number


class Visit(NamedTuple):
    """One cell of a block."""

    coordinates: Coordinates
    origin: Coordinates
    """Of the block's first cell."""
    local: Coordinates
    """From there."""
    positions: list[Value]
    """In each container within the block."""


class Cells(Domain):
    """The active cells of a level, block by block."""

    def __init__(self, level: Level) -> None:
        self.level, self.region = level, level.region
        self.inner = [each for each in level.path if each.home is self.region]
        """The levels that lie within a block."""
        self.count = math.prod(each.count for each in self.inner)
        self.extents = {a: math.prod(each.sizes.get(a, 1) for each in self.inner) for a in level.axes}

    def __repr__(self) -> str:
        return f"the cells of {' > '.join(map(str, self.level.path))}"

    @property
    def is_box(self) -> bool:
        """Whether the cells are all active, and lie in memory in the order of their indices."""
        axes = [axis for each in self.level.path for axis in each.sizes]
        return axes == sorted(axes) and not any(each.sparse for each in self.level.path)

    @property
    def come_together(self) -> bool:
        """Whether activating one cell of a block activates them all."""
        return not self.level.keeper and not any(each.sparse for each in self.inner)

    def origin(self, slot: Value, where: Scalar = True, unchanging: bool = True) -> Coordinates:
        """The coordinates of a block's first cell."""
        owner = self.region.origin(slot, where, unchanging) if isinstance(self.region, Pool) else {}
        return {axis: owner.get(axis, int32(0)) * int32(extent) for axis, extent in self.extents.items()}

    def visit(self, origin: Coordinates, flat: Value) -> Visit:
        positions = unravel(flat, [each.count for each in self.inner])
        local = dict.fromkeys(self.extents, int32(0))
        for level, position in zip(self.inner, positions, strict=True):
            digits = unravel(position, list(level.sizes.values()))
            for (axis, size), digit in zip(level.sizes.items(), digits, strict=True):
                local[axis] = local[axis] * int32(size) + cast(digit, i32)
        return Visit({axis: origin[axis] + local[axis] for axis in local}, origin, local, positions)

    def at(self, block: Pointer, local: Sequence[Value]) -> Pointer:
        """The cell at these coordinates from a block's first."""
        steps = self.level.steps(dict(zip(self.extents, local, strict=True)))
        return descend(block, steps[len(steps) - len(self.inner) :])

    def items_from(self, item: Coordinates) -> Value:
        """If the cells are a list's items, how many it has from this one on."""
        lists, walker, (*prefix, first) = self.level.head, Walker(Reporter()), item.values()
        found = walker.find(lists, dict(zip(lists.axes, prefix, strict=True)))
        return lists.length(found.container, walker.loader(lists, found.in_range)) - first

    def is_active(self, walker: Walker, block: Pointer, visit: Visit, where: Scalar) -> Value:
        """Whether a cell of a live block is active."""
        active, cell = cast(where, u1), block
        for level, position in zip(self.inner, visit.positions, strict=True):
            step = Step(level, position, visit.coordinates, visit.coordinates)
            active &= (
                level.lookup(cell + level.offset, step, walker.loader(level, where, unchanging=True)) != 0
            )
            cell = level.cell(cell + level.offset, position)
        for depth, level in enumerate(self.level.path):
            if not level.implied_by_blocks:
                goal = self.level.steps(visit.coordinates)[depth].goal
                step = self.level.steps(visit.origin)[depth]._replace(goal=goal)
                found = walker.find(level, step.coordinates, unchanging=True)
                active &= level.lookup(found.container, step, walker.loader(level, found.in_range, True))
                active &= self.level.contains(visit.coordinates)
        return active

    @contextmanager
    def parallel(self) -> Iterator[list[Value]]:
        if self.is_box:
            with IndexBox().parallel([int32(high) for _, high in self.level.bounds.values()]) as indices:
                yield indices
        else:
            with self._each(list(self.level.bounds.values())) as indices:
                yield indices

    @contextmanager
    def serial(self) -> Iterator[tuple[Value, list[Value]]]:
        """Visits the cells in one thread. Gives the loop to leave on `break`, and the coordinates."""
        level = self.level
        with ExitStack() as stack:
            outer, slot = None, int32(0)
            if isinstance(self.region, Pool):
                outer = stack.enter_context(serial(int32(0), self.region.extent(unchanging=False)))
                slot, owner = outer + 1, self.region.level
                stack.enter_context(when(self.region.birth(slot, unchanging=False) != 0))
                corner = list(self.region.origin(slot, unchanging=False).values())
                stack.enter_context(
                    when(_SlotOf(owner, (0,) * len(corner)).request("query", i32, corner) == slot)
                )
            origin = self.origin(slot, unchanging=False)
            flat = stack.enter_context(
                serial(0, constant(i32 if self.count <= MOST_CELLS else i64, self.count))
            )
            indices = list(self.visit(origin, flat).coordinates.values())
            stack.enter_context(when(IsActive(level, (0,) * len(indices)).request("query", u1, indices)))
            yield flat if outer is None else outer, indices


class _SlotOf(NodeAction):
    """Tells a block that is still linked from one that this task has unlinked or is still making."""

    def emit(self, walker: Walker, operands: Sequence[Value]) -> Value:
        return walker.find(self.level, self.level_coordinates(operands)).slot


class Binned(Domain):
    """Particles in the order of their cells. The loop's indices are the particle, then its cell.

    `cells` is a sparse level whose blocks hold, for each cell, where its particles start and stop in
    `order`. Each entry of `order` is a particle and its cell's position in the block. The unit of work
    is a *batch*: a slot, and which of how many equal parts of that block's particles to take.
    """

    ENTRY_BYTES, BATCH_BYTES = 8, 16
    START, STOP = 0, 4

    def __init__(self, level: Level, shift: Sequence[int], most_particles: int) -> None:
        self.cells, self.shift = Cells(level), tuple(shift)
        self.order, self.batches = Workspace("order"), Workspace("batches")
        """The batches follow their number."""
        self.most_particles = most_particles

    def __repr__(self) -> str:
        return "bins"

    def batch_count(self) -> Value:
        room = minimum(
            parameter(self.batches.size) // self.BATCH_BYTES, self.most_particles
        )  # It sizes the grid.
        return narrow(
            minimum(self.batches.start.load(i32, movable=True), int32(room)), 0, self.most_particles + 1
        )

    def batch(self, number: Value) -> tuple[Value, Value, Value]:
        """A batch's slot, part and number of parts. Unchanging, but not movable: there may be no batch."""
        at = self.batches.start.at(number + 1, self.BATCH_BYTES)
        slot, part, parts = ((at + 4 * word).load(i32) for word in range(3))
        return slot, part, parts

    def limit(self, slot: Value, position: Scalar, which: int) -> Value:
        cell = self.cells.region.block(slot).at(position, self.cells.level.cell_bytes)
        return (cell + which).load(i32, movable=True)

    def particle(self, entry: Value, movable: bool = True) -> Value:
        return narrow(
            self.order.start.at(entry, self.ENTRY_BYTES).load(i32, movable=movable), 0, self.most_particles
        )

    def position(self, entry: Value) -> Value:
        at = self.order.start.at(entry, self.ENTRY_BYTES) + 4
        return narrow(at.load(i32, movable=True), 0, self.cells.count)

    @contextmanager
    def parallel(self) -> Iterator[list[Value]]:
        with self._each([(0, self.most_particles), *self.cells.level.bounds.values()]) as indices:
            yield indices
