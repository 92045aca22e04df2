"""Tiles: a team's private copy of the cells around one block, to gather from or to accumulate into.

Take blocks of 16 cells, and a loop that is at the block of the cells 32 to 47.

`y[i] = x[i - 1] + x[i] + x[i + 1]` *gathers*. Three walks find the blocks, the team copies 18 cells from
them, and each read becomes a load from the tile. That is legal because the task never writes `x`.

    x       ... 31 | 32 33 ... 46 47 | 48 ...
    tile         0    1  2 ... 15 16   17        x[i + 1] is tile[i - 32 + 2]

`y[i + d] += a` for `d` from -1 to 1 *accumulates*. The tile starts as zeros, and the body adds to it and
marks what it touched. Then the *flush* adds each marked cell to `y`, so it activates just the cells that the
body would have, even where a sum is zero. That is legal because the task only adds to `y`, and never looks.

A tile holds several fields of one level, which are its *channels*.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from snodes.analysis.effects import TOUCH, storage_of
from snodes.analysis.relative import Delta, TilePlan
from snodes.ir.builder import current
from snodes.ir.nodes import Block, Op, stretches
from snodes.ir.optimisations import applies
from snodes.ir.schedule import Schedule
from snodes.ir.statements import Pointer, Variable, barrier, int32, lanes, scratch, when
from snodes.ir.types import i32, u8, u64
from snodes.ir.values import Scalar, Value, cast, constant, value
from snodes.layout.domains import Cells, unravel
from snodes.layout.level import Pool
from snodes.layout.status import Reporter
from snodes.layout.storage import Storage
from snodes.layout.walk import Walker

Ranges = list[tuple[int, int]]
"""A start and a stop along each axis."""

Moves = list[tuple[Pointer, Value]]


class Tile:
    """With `interleaved`, a cell's channels are adjacent, which suits particles; else each is a plane."""

    def __init__(self, plan: TilePlan, interleaved: bool, strides: Sequence[int] = ()) -> None:
        self.plan, self._strides = plan, strides or plan.strides
        self.cells = count = max(
            size * stride for size, stride in zip(plan.shape, self._strides, strict=True)
        )
        self.origin: Sequence[Value]
        """Of the block that the team is at."""
        channels, size = len(plan.places), plan.places[0].dtype.size
        padded = channels + -channels % 4 if channels > 2 else channels
        self._cell_bytes = padded * size if interleaved else size
        channel_bytes = size if interleaved else count * size
        self._channels: dict[Storage, int] = {place: n * channel_bytes for n, place in enumerate(plan.places)}
        self._memory = scratch(count * size * (padded if interleaved else channels))

    def linear(self, coordinates: Sequence[Scalar]) -> Value:
        steps = zip(coordinates, self._strides, strict=True)
        return sum((x * int32(stride) for x, stride in steps), int32(0))

    def address(self, cell: Value, place: Storage) -> Pointer:
        return self._memory.at(cell, self._cell_bytes) + self._channels[place]

    def cell_of(self, op: Op, local: Sequence[Value], operand: Callable[[Op], Op]) -> Value:
        """Where an access falls in the tile, when the loop is at the cell `local` of its block."""
        deltas = zip(self.plan.accesses[op], self.plan.low, strict=True)
        moved = [
            sum((Value(operand(term)) * int32(sign) for sign, term in d.terms), int32(d.constant - low))
            for d, low in deltas
        ]
        return self.linear(local) + self.linear(moved)

    def indices(self, cell: Value) -> list[Value]:
        """The fields' indices for a cell of the tile."""
        parts = zip(self.origin, unravel(cell, self.plan.shape), self.plan.low, strict=True)
        return [first + digit + int32(low) for first, digit, low in parts]


def _across_banks(plan: TilePlan, banks: int) -> list[int]:
    """Strides that put the rows that a warp reads in different banks, if that takes little padding."""
    *outer, _, columns = plan.shape
    strides = [math.prod(outer[axis + 1 :]) * columns for axis in range(len(outer))]
    slab = math.prod(outer) * columns
    padded = slab + (plan.extents[-1] - slab) % banks
    return [*strides, padded, 1] if 3 * padded <= 4 * slab else []


class GatherTile(Tile):
    def __init__(self, plan: TilePlan, interleaved: bool, schedule: Schedule) -> None:
        is_plain = interleaved or schedule.lockstep or len(plan.shape) < 2
        super().__init__(plan, interleaved, () if is_plain else _across_banks(plan, schedule.scratch_banks))
        self._cells, boxes = Cells(plan.places[0].level), self._boxes()
        aligned = isinstance(self._cells.region, Pool) and list(self._cells.extents.values()) == list(
            plan.extents
        )
        is_compact = len(boxes) <= 32 and all(max(axis) - min(axis) < 4 for axis in zip(*boxes, strict=True))
        is_compact &= not (interleaved and plan.clusters and len(boxes) > 8)  # Most are slivers.
        self._neighbours = dict(sorted(boxes.items())) if aligned and is_compact else {}
        """The blocks to copy from. With none, each cell is found by a walk of its own."""

    def read(self, op: Op, cell: Value) -> Value:
        return self.address(cell, op.attr).load(op.type, region=self)

    def _find_blocks(self) -> Pointer:
        """One walk for each block. Their offsets are packed into constants, two bits each."""
        cells, blocks = self._cells, list(self._neighbours)
        assert isinstance(cells.region, Pool)
        owner, slots = cells.region.level, scratch(4 * len(blocks))
        with lanes(len(blocks)) as lane:
            goal, by_axis = (
                {},
                zip(cells.extents.items(), self.origin, zip(*blocks, strict=True), strict=True),
            )
            for (axis, size), first, steps in by_axis:
                packed = constant(u64, sum((step - min(steps)) << 2 * n for n, step in enumerate(steps)))
                goal[axis] = first // int32(size) + cast((packed >> lane * 2) & 3, i32) + int32(min(steps))
            corner = {axis: x * int32(cells.extents[axis]) for axis, x in goal.items()}
            found = Walker(Reporter()).find(owner, {axis: goal[axis] for axis in owner.axes})
            slots.at(lane, 4).store(found.slot * cast(cells.level.contains(corner), i32), region=slots)
        barrier()
        return slots

    def fill(self, schedule: Schedule, team: int) -> None:
        """The caller puts a barrier before and after."""
        if not self._neighbours:
            _copy([(self.plan.count, self._from_fields)], self, schedule, team)
            return
        slots = self._find_blocks()
        jobs = [
            (
                math.prod(stop - start for start, stop in box),
                partial(self._from_block, slots + 4 * n, at, box),
            )
            for n, (at, box) in enumerate(self._neighbours.items())
        ]
        is_whole = len(self.plan.shape) > 1 and sum(count for count, _ in jobs) == self.plan.count
        is_short = self.plan.shape[0] * len(self.plan.places) <= schedule.loads_in_flight
        if applies("columns", is_whole and is_short and not schedule.lockstep):
            self._by_columns(slots)
        else:
            _copy(jobs, self, schedule, team)

    def _by_columns(self, slots: Pointer) -> None:
        """A thread copies all the cells along the first axis, whose addresses differ by constants."""
        plan, moves = self.plan, Moves()
        counts = [len(set(axis)) for axis in zip(*self._neighbours, strict=True)]
        axes = zip(plan.low, plan.places[0].shift, plan.extents, strict=True)
        starts = [(low - shift) % size for low, shift, size in axes]
        with lanes(plan.count // plan.shape[0]) as column:
            across = unravel(column, plan.shape[1:])
            for along in range(plan.shape[0]):
                at, number, local = [int32(along), *across], int32(0), []
                for x, start, size, count in zip(at, starts, plan.extents, counts, strict=True):
                    number = number * count + (x + start) // size
                    local.append((x + start) % size)
                block = self._cells.region.block(slots.at(number, 4).load(i32, region=slots))
                moves += [
                    (self.address(self.linear(at), place), place.load(Cells(place.level).at(block, local)))
                    for place in plan.places
                ]
            for address, x in moves:
                address.store(x, region=self)

    def _from_fields(self, number: Value, _where: Scalar) -> Moves:
        indices = tuple(x.op for x in self.indices(number))
        cell = self.linear(unravel(number, self.plan.shape))
        return [
            (self.address(cell, place), Value(current().pure("read", place.dtype, indices, place)))
            for place in self.plan.places
        ]

    def _boxes(self) -> dict[tuple[int, ...], Ranges]:
        """The part that the accesses reach of each block, counted from the loop's own.

        An access to a guarded tile may fall anywhere in it, and not only where it was guessed to.
        """
        boxes: dict[tuple[int, ...], Ranges] = {}
        plan = self.plan
        spreads = zip(plan.low, plan.shape, plan.extents, strict=True)
        whole = [Delta(0, (), low, low + size - extent) for low, size, extent in spreads]
        for deltas in [whole] if plan.clusters else plan.accesses.values():
            by_axis = []
            for d, shift, size in zip(deltas, self.plan.places[0].shift, self.plan.extents, strict=True):
                start, stop = d.low - shift, d.high - shift + size
                blocks = range(start // size, (stop - 1) // size + 1)
                by_axis.append([(n, (max(start - n * size, 0), min(stop - n * size, size))) for n in blocks])
            for choice in itertools.product(*by_axis):
                at, box = tuple(n for n, _ in choice), [span for _, span in choice]
                boxes[at] = [
                    (min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(box, boxes.get(at, box), strict=True)
                ]
        return boxes

    def _from_block(
        self, slot: Pointer, at: tuple[int, ...], box: Ranges, number: Value, where: Scalar
    ) -> Moves:
        digits = unravel(number, [stop - start for start, stop in box])
        local = [digit + int32(start) for digit, (start, _) in zip(digits, box, strict=True)]
        block = self._cells.region.block(slot.load(i32, region=slot))
        corner = zip(at, self.plan.extents, self.plan.places[0].shift, self.plan.low, strict=True)
        cell = self.linear(local) + self.linear([n * size + shift - low for n, size, shift, low in corner])
        return [
            (self.address(cell, place), place.load(Cells(place.level).at(block, local), where))
            for place in self.plan.places
        ]


def _copy(
    jobs: Sequence[tuple[int, Callable[[Value, Scalar], Moves]]], tile: Tile, schedule: Schedule, team: int
) -> None:
    """Runs each job's moves for every number below its count."""
    loads = sum(-(-count // team) for count, _ in jobs) * len(tile.plan.places)
    if schedule.lockstep or loads > schedule.loads_in_flight:
        for count, moves in jobs:
            with lanes(count) as number:
                for address, x in moves(number, True):
                    address.store(x, region=tile)
        return
    with lanes(team) as lane:  # A thread starts all its loads before it waits for any.
        numbers = [(lane + first, count, moves) for count, moves in jobs for first in range(0, count, team)]
        for where, loaded in [
            (number < count, moves(number, number < count)) for number, count, moves in numbers
        ]:
            for address, x in loaded:
                address.store(x, where, region=tile)


class Sums(Tile):
    """Sums, and marks from which the flush tells exactly which cells the body touched.

    Accesses that always run together need one mark between them. `kinds` gives each mark's offsets.
    """

    def __init__(self, plan: TilePlan, interleaved: bool, kinds: Sequence[frozenset[int]]) -> None:
        super().__init__(plan, interleaved)
        self._operator = next(iter(plan.accesses)).update.operator
        self._summed = [] if self._operator == TOUCH else plan.places
        self._marks = {offsets: scratch(plan.count + max(offsets)) for offsets in dict.fromkeys(kinds)}

    def clear(self) -> None:
        with lanes(self.plan.count) as cell:
            for place in self._summed:
                self.address(cell, place).store(constant(place.dtype, 0), region=self)
        for offsets, marks in self._marks.items():
            with lanes(self.plan.count + max(offsets)) as cell:
                marks.at(cell, 1).store(constant(u8, 0), region=marks)

    def _mark(self, offsets: frozenset[int], cell: Value) -> None:
        marks = self._marks[offsets]
        address = marks.at(cell, 1) + max(offsets)
        current().once(("mark", address.op), lambda: address.store(constant(u8, 1), region=marks))

    def flush(self) -> None:
        current().span = next(iter(self.plan.accesses)).span
        with lanes(self.plan.count) as cell:
            cell.op.attr = self.plan
            touched = value(constant(u8, 0))
            for offsets, marks in self._marks.items():
                for offset in sorted(offsets):
                    touched |= (marks.at(cell, 1) + (max(offsets) - offset)).load(u8)
            with when(touched):
                indices = self.indices(cell)
                sums = {
                    place: self.address(cell, place).load(place.dtype, region=self) for place in self._summed
                }
                for place in self.plan.places:
                    place.update(indices, self._operator, sums.get(place, 0))


class SumTile(Sums):
    """For accesses that are known to be in the tile."""

    def __init__(self, plan: TilePlan, interleaved: bool, body: Block) -> None:
        self._first_of: dict[Op, frozenset[int]] = {}
        """The first access of each such set, and the set's offsets."""
        self._marked_together: set[Op] = set()
        for stretch in stretches(body):
            fixed = {
                op: at
                for op in stretch
                if op in plan.accesses and (at := plan.constant_offset(op)) is not None
            }
            offsets = frozenset(fixed.values())
            if len(offsets) > 2 and len({*self._first_of.values(), offsets}) < 3:
                self._first_of[next(iter(fixed))] = offsets
                self._marked_together |= fixed.keys()
        kinds = [
            *self._first_of.values(),
            *[frozenset([0])] * (len(self._marked_together) < len(plan.accesses)),
        ]
        super().__init__(plan, interleaved, kinds)
        self._registers: dict[int, dict[Storage, Variable]] = {}

    def use_registers(self) -> None:
        """For a thread that keeps to one cell: its sums at fixed offsets wait in variables until `spill`."""
        self._registers = defaultdict(dict)
        for op in self.plan.accesses if self._summed else ():
            if (offset := self.plan.constant_offset(op)) is not None:
                self._registers[offset].setdefault(storage_of(op), Variable(constant(op.type, 0)))

    def add(self, op: Op, own: Value, cell: Value, amount: Value) -> None:
        if op in self._first_of:
            self._mark(self._first_of[op], own)
        elif op not in self._marked_together:
            self._mark(frozenset([0]), cell)
        offset = self.plan.constant_offset(op)
        if offset is not None and self._registers:
            total = self._registers[offset][storage_of(op)]
            total.set(total + amount)
        elif self._summed:
            self.address(cell, storage_of(op)).atomic("add", amount, region=self)

    def spill(self, cells: int, local: Callable[[Value], Sequence[Value]]) -> None:
        """At one offset no two threads meet, so a barrier between offsets stands in for atomics."""
        for offset, totals in self._registers.items():
            barrier()
            with lanes(cells) as position:
                cell = self.linear(local(position)) + offset
                for place, total in totals.items():
                    address = self.address(cell, place)
                    address.store(address.load(place.dtype, region=self) + total, region=self)
