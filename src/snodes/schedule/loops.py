"""Turns a task's parallel loop into groups and lanes, and its block-relative accesses into direct ones."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from snodes.analysis.effects import TOUCH, Effects, loop_indices, parallel_loop, storage_of
from snodes.analysis.relative import Delta, plan_tiles, relative_accesses
from snodes.ir.builder import Builder
from snodes.ir.nodes import LOOPS, Block, Op, Target, Task, cost, walk
from snodes.ir.optimisations import applies, enabled
from snodes.ir.rewrite import Rewriter
from snodes.ir.statements import Pointer, barrier, groups, int32, lanes, serial, when
from snodes.ir.types import DType, i32, i64, u1
from snodes.ir.values import Scalar, Value, cast, constant, minimum, narrow, value
from snodes.layout.actions import ActivateInBlock
from snodes.layout.domains import Binned, Cells, Visit, unravel
from snodes.layout.level import Level
from snodes.layout.pool import Pool
from snodes.layout.status import Reporter
from snodes.layout.storage import Place
from snodes.layout.walk import Walker
from snodes.schedule import explain
from snodes.schedule.tiles import GatherTile, SumTile

_GROUP_COST = 1 << 15
"""On a CPU, roughly how many operations make a group worth handing out."""
_MOST_REGISTER_WORDS = 128
_BLOCKS_AHEAD = 24
_SMALL_TEAM, _LARGE_TEAM, _SHORT_BODY = 64, 1024, 200
_SEARCHING_TEAM = 256
_TILED_BLOCK_CELLS = range(16, 4097)


def _searches(loop: Op) -> bool:
    """Whether a loop over bins looks through the particles of other cells."""
    return any(op.code == "read" and op.attr in loop.attr.cells.level.places for op in walk(loop.blocks[0]))


def team_size(task_body: Block, target: Target) -> int:
    loop = parallel_loop(task_body)
    if loop is None or not applies("lanes"):
        return 1
    if target.lockstep:
        return target.team
    if isinstance(loop.attr, Cells):  # A stencil waits on loads, so keep many blocks in flight.
        deltas = relative_accesses(loop.blocks[0], list(loop_indices(loop).values())).values()
        has_neighbours = len({tuple((d.low, d.high) for d in each) for each in deltas}) > 2
        return _SMALL_TEAM if has_neighbours and loop.attr.count <= 512 else target.team
    # Neighbouring iterations that search tend to read the same data, and only one team shares a cache.
    if isinstance(loop.attr, Binned):
        return _SEARCHING_TEAM if _searches(loop) else loop.attr.cells.count
    body = list(walk(loop.blocks[0]))
    searches = any(op.code == "read" for inner in body if inner.code in LOOPS for op in walk([inner]))
    is_long = math.prod(extent.high for extent in loop.args) >= _LARGE_TEAM << 8
    return _LARGE_TEAM if searches and is_long and len(body) <= _SHORT_BODY else target.team


def schedule(task: Task, target: Target, passive: Collection[Level]) -> None:
    loop = parallel_loop(task.body)
    task.name = explain.heading(loop, task.team, target)
    task.span = next((op.span for op in ([loop] if loop else walk(task.body)) if op.span), None)
    with Builder() as builder:
        if loop is None:
            with lanes(1):
                Rewriter().block(task.body)
        else:
            _Scheduler(task, loop, target, Effects(task.body, passive)).block(task.body)
    task.body = builder.body


def _pieces(count: Scalar, size: int) -> Scalar:
    return (count - 1) // size + 1


def _counting_type(*limits: Value) -> DType:
    return i32 if math.prod(x.op.high for x in limits) <= i32.high else i64


class _Scheduler(Rewriter):
    def __init__(self, task: Task, loop: Op, target: Target, effects: Effects) -> None:
        super().__init__()
        self._task, self._loop, self._target = task, loop, target
        self._indices = list(loop_indices(loop).values())
        self._effects = effects
        self._tiles: dict[Op, GatherTile | SumTile] = {}
        self._gathers: list[GatherTile] = []
        self._sums: list[SumTile] = []
        self._own: set[Op] = set()
        cell = self._indices[isinstance(loop.attr, Binned) :]
        self._relative = (
            relative_accesses(loop.blocks[0], cell) if isinstance(loop.attr, Binned | Cells) else {}
        )
        self._visit: Visit
        self._block: Pointer
        each = max(_GROUP_COST // max(cost(loop.blocks[0]), 1), 1) if target.lockstep else 1
        self._group_size = max(min(1 << each.bit_length(), 4096), task.team)

    def may_set(self, loop: Op) -> None:
        return None

    def rewrite(self, op: Op) -> Op | None:
        if op.code == "each":
            domain = op.attr
            if isinstance(domain, Binned):
                self._over_bins(domain)
            elif isinstance(domain, Cells):
                self._over_cells(domain)
            else:
                self._over_box(self.operands(op))
            self._task.notes += explain.accesses(op, self._effects, self._relative, self._tiles, self._own)
            return None
        if op in self._tiles:
            return self._through_tile(op, self._tiles[op])
        return self._at_own_cell(op) if op in self._own else self.copy(op)

    def _body(self, indices: Sequence[Value]) -> None:
        for old, new in zip(self._indices, indices, strict=True):
            self.new[old] = narrow(cast(new, old.type), old.low, old.high + 1).op
        self.block([op for op in self._loop.blocks[0] if op.code != "index"])

    @contextmanager
    def _lanes_of_piece(self, piece: Value, count: Value, size: int) -> Iterator[Value]:
        """The numbers in one piece of `size`, out of all those below `count`."""
        first = cast(piece, count.dtype) * size
        known = count.known
        whole = known is not None and (known <= size or known % size == 0)
        with lanes(minimum(count if whole else count - first, size)) as lane:
            yield narrow(first + lane, 0, count.op.high)

    def _over_box(self, extents: list[Value]) -> None:
        size, outer = self._group_size, []
        if self._target.lockstep and len(extents) > 1 and extents[-1].op.high >= 2 * self._task.team:
            *outer, last = extents  # Lanes then differ in the last index alone, so accesses are contiguous.
            extents = [last]
        inner_type = _counting_type(*extents)
        count = math.prod((cast(x, inner_type) for x in extents), start=constant(inner_type, 1))
        dtype = _counting_type(*outer, count)
        pieces = cast(_pieces(count, size), dtype)
        with groups(math.prod((cast(x, dtype) for x in outer), start=pieces)) as group:
            *row, piece = unravel(group, [*outer, pieces])
            with self._lanes_of_piece(piece, count, size) as flat:
                self._body([*row, *unravel(flat, extents)])

    def _over_cells(self, cells: Cells) -> None:
        pool = cells.region if isinstance(cells.region, Pool) else None
        if pool and cells.count in _TILED_BLOCK_CELLS and self._indices:
            self._make_tiles(cells, fewest=3, interleaved=False)
        own = {op for op, deltas in self._relative.items() if self._is_own(op, deltas, cells)}
        self._own = own if applies("own_cell", own) else set()
        size = cells.count if self._tiles else max(self._group_size, 2 * self._task.team)
        if pool and not self._tiles and cells.count < (self._task.team if self._target.lockstep else size):
            blocks = size // cells.count
            with groups(_pieces(pool.extent(), blocks)) as group:  # noqa: SIM117
                with lanes(minimum(pool.extent() - group * blocks, blocks) * cells.count) as lane:
                    slot = group * blocks + narrow(lane, 0, size) // cells.count + 1
                    with when(pool.was_live(slot)):
                        self._at_cell(cells, slot, lane % cells.count)
            return
        count = constant(i32 if cells.count <= i32.high else i64, cells.count)
        pieces = -(-cells.count // size)
        in_order = pool if len(self._relative) > len(own) and enabled("z_order") else None
        blocks_there = pool.extent() if pool else int32(1)
        with groups(cast(blocks_there, i32 if pieces == 1 else i64) * pieces) as group:
            slot = in_order.in_order(int32(group // pieces)) if in_order else int32(group // pieces) + 1
            cells.origin(slot)  # Loaded here, it does not wait for the test.
            with when(pool.was_live(slot) if pool else True), self._tiled(cells, slot):  # noqa: SIM117
                with self._lanes_of_piece(group % pieces, count, size) as flat:
                    if in_order and self._tiles and self._target.lockstep:
                        self._prefetch(cells, in_order.in_order(group + _BLOCKS_AHEAD), flat)
                    self._at_cell(cells, slot, flat)

    def _prefetch(self, cells: Cells, slot: Value, flat: Value) -> None:
        """Asks for the same cell of a later block, so that memory works while this one is computed."""
        accessed = (storage_of(op) for op in self._relative if op in self._own or op in self._tiles)
        for level in dict.fromkeys(place.level for place in accessed if isinstance(place, Place)):
            theirs = Cells(level)
            if theirs.region is cells.region and theirs.count == cells.count and len(theirs.inner) == 1:
                level.cell(cells.region.block(slot) + level.offset, flat).prefetch()

    def _at_cell(self, cells: Cells, slot: Value, flat: Value) -> None:
        self._block, self._visit = cells.region.block(slot), cells.visit(cells.origin(slot), flat)
        with when(cells.is_active(Walker(Reporter()), self._block, self._visit, True)):
            self._body(list(self._visit.coordinates.values()))

    def _is_own(self, op: Op, deltas: list[Delta], cells: Cells) -> bool:
        """Whether the access is to the same position in the same block, and so needs no walk."""
        place = storage_of(op)
        assert isinstance(place, Place)
        theirs = Cells(place.level)
        return (
            all(not d.terms and d.constant == shift for d, shift in zip(deltas, place.shift, strict=True))
            and theirs.region is cells.region
            and [level.sizes for level in theirs.inner] == [level.sizes for level in cells.inner]
            and (
                op.code == "read"
                or all(level in cells.inner or level.implied_by_blocks for level in theirs.inner)
            )
            and not self._effects.may_vanish(place)
        )

    def _at_own_cell(self, op: Op) -> Op | None:
        place, address = storage_of(op), self._block
        assert isinstance(place, Place)
        inner, exists = Cells(place.level).inner, value(True)
        if op.code != "read" and any(level.sparse and level not in self._loop.attr.inner for level in inner):
            action = ActivateInBlock(place.level, place.shift, inner=tuple(inner))
            exists = action.request("change", u1, [Value(address.op), *self._visit.positions])
        if op.code == "update" and op.attr[1] == TOUCH:
            return None
        for level, position in zip(inner, self._visit.positions, strict=True):
            address = level.cell(address + level.offset, position)
        address += place.offset
        if op.code == "read":
            return address.load(op.type, region=place, steady=op.pure).op
        if op.code == "update":
            return address.atomic(op.attr[1], self.operands(op)[-1], exists, region=place).op
        address.store(self.operands(op)[-1], exists, region=place)
        return None

    def _over_bins(self, bins: Binned) -> None:
        cells = bins.cells
        self._make_tiles(cells, fewest=1, interleaved=True)
        # The one choice of strategy. AMD cards add floats in shared memory; NVIDIA cards do not.
        words = sum(tile.register_words() for tile in self._sums)
        has_threads = not self._target.lockstep and self._task.team >= cells.count
        thread_a_cell = has_threads and 0 < words <= _MOST_REGISTER_WORDS
        with groups(bins.batch_count()) as batch:
            slot, part, parts = bins.batch(batch)
            origin = cells.origin(slot)

            def share(first: Scalar, last: Scalar) -> tuple[Value, Value]:
                """This batch's entries, among those of the cells from `first` to `last`."""
                start, stop = bins.limit(slot, first, bins.START), bins.limit(slot, last, bins.STOP)
                size = (stop - start + parts - 1) // narrow(parts, 1, i32.high)
                return start + size * part, minimum(size, stop - start - size * part)

            def at_particle(entry: Value, position: Value) -> None:
                self._visit = cells.visit(origin, position)
                self._body([bins.particle(entry), *self._visit.coordinates.values()])

            with self._tiled(cells, slot):
                if thread_a_cell:
                    self._task.notes.append("a thread for each cell, summing in registers")
                    for tile in self._sums:
                        tile.use_registers()
                    with lanes(cells.count) as position:
                        start, count = share(position, position)
                        with serial(start, start + count) as entry:
                            at_particle(entry, position)
                    for tile in self._sums:
                        tile.spill(cells.count, lambda at: list(cells.visit(origin, at).local.values()))
                elif _searches(self._loop) and self._target.lockstep:
                    self._task.notes.append("lanes keep to one cell, so they share each neighbour")
                    with serial(0, cells.count) as position:
                        start, count = share(position, position)
                        with lanes(count) as lane:
                            at_particle(start + lane, position)
                else:
                    start, count = share(0, cells.count - 1)
                    with lanes(count) as lane:
                        at_particle(start + lane, bins.position(start + lane))

    def _make_tiles(self, cells: Cells, fewest: int, interleaved: bool) -> None:
        extents, budget = list(cells.extents.values()), self._target.scratch_bytes
        for plan in plan_tiles(self._relative, self._effects, extents, fewest, budget):
            if not applies("tiles"):
                return
            tile: GatherTile | SumTile
            if plan.accumulates:
                self._sums.append(tile := SumTile(plan, interleaved, self._loop.blocks[0]))
            else:
                self._gathers.append(tile := GatherTile(plan, interleaved, self._target))
            self._tiles |= dict.fromkeys(plan.accesses, tile)
            verb = "accumulates into" if plan.accumulates else "gathers from"
            shape = "x".join(map(str, plan.shape))
            self._task.notes.append(f"{verb} a {shape} tile of {len(plan.places)} x {plan.places[0].dtype}")

    @contextmanager
    def _tiled(self, cells: Cells, slot: Value) -> Iterator[None]:
        """Prepares the tiles of one block, and flushes them afterwards."""
        origin = list(cells.origin(slot).values())
        if self._tiles:
            barrier()
            for gather in self._gathers:
                gather.fill(origin, self._target, self._task.team)
            for tile in self._sums:
                tile.clear()
            barrier()
        yield
        if self._sums:
            barrier()
            for tile in self._sums:
                tile.flush(origin)

    def _through_tile(self, op: Op, tile: GatherTile | SumTile) -> Op | None:
        local = list(self._visit.local.values())
        cell = tile.cell_of(op, local, self.operand)
        if isinstance(tile, GatherTile):
            return tile.read(op, cell).op
        tile.add(op, tile.linear(local), cell, self.operands(op)[-1])
        return None
