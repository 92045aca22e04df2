"""Turns a task's parallel loop into groups and lanes, and its block-relative accesses into direct ones.

On a CPU, with `x` and `y` side by side in blocks of 64 cells, `for i in x: y[i] = x[i]` goes

    from   each(the cells of x):            to   for group in groups(the pool's extent):
               i = index(0)                          if block number group + 1 was live:
               write(i, read(i, x), y)                   for lane in lanes(64):
                                                             cell = the block's address + 8 * lane
                                                             store(cell + 4, load(cell))

That is legal because the iterations of a parallel loop may run in any order, and a live block stays where it
is for the whole task. `decisions.py` makes the choices; this file only emits what was chosen.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from snodes.analysis.effects import TOUCH, Effects, loop_indices, parallel_loop, storage_of
from snodes.analysis.relative import TilePlan
from snodes.ir.builder import Builder
from snodes.ir.nodes import Op, Task, walk
from snodes.ir.optimisations import enabled
from snodes.ir.rewrite import Rewriter
from snodes.ir.schedule import Schedule
from snodes.ir.statements import Pointer, barrier, groups, int32, lanes, serial, when
from snodes.ir.types import DType, i32, i64, u1
from snodes.ir.values import Scalar, Value, cast, constant, minimum, narrow, value
from snodes.layout.actions import ActivateInBlock
from snodes.layout.domains import Binned, Cells, Visit, unravel
from snodes.layout.level import Level, Pool, Step
from snodes.layout.pool import Coordinates
from snodes.layout.status import Reporter
from snodes.layout.storage import Place
from snodes.layout.walk import Walker, descend
from snodes.schedule import explain
from snodes.schedule.chains import Chains
from snodes.schedule.coalescing import Outbox
from snodes.schedule.decisions import Decisions, Sharing, decide
from snodes.schedule.guarded import GuardedGather, GuardedSums
from snodes.schedule.tiles import GatherTile, Sums, SumTile


def schedule_task(task: Task, schedule: Schedule, passive: Collection[Level]) -> None:
    loop = parallel_loop(task.body)
    task.name = explain.heading(loop, task.team, schedule)
    task.span = next((op.span for op in ([loop] if loop else walk(task.body)) if op.span), None)
    with Builder() as builder:
        if loop is None:
            with lanes(1):
                Rewriter().block(task.body)
        else:
            decided = decide(loop, task.team, Effects(task.body, passive), schedule)
            task.registers = decided.registers
            task.notes += explain.notes(loop, decided)
            _Scheduler(task, loop, schedule, decided).block(task.body)
    task.body = builder.body


def _pieces(count: Scalar, size: int) -> Scalar:
    return (count - 1) // size + 1


def _counting_type(*limits: Value) -> DType:
    return i32 if math.prod(x.op.high for x in limits) <= i32.high else i64


class _Scheduler(Rewriter):
    def __init__(self, task: Task, loop: Op, schedule: Schedule, decided: Decisions) -> None:
        super().__init__()
        self._task, self._loop, self._schedule, self._decided = task, loop, schedule, decided
        self._indices = list(loop_indices(loop).values())
        self._tiles: dict[Op, GatherTile | SumTile] = {}
        self._guarded: dict[Op, GuardedGather | GuardedSums] = {}
        self._gathers: list[GatherTile] = []
        self._sums: list[Sums] = []
        self._chains: Chains | None = None
        self._outboxes: dict[Op, Outbox] = {}
        self._lane: Value
        self._visit: Visit
        self._block: Pointer

    def may_set(self, loop: Op) -> None:
        return None

    def rewrite(self, op: Op) -> Op | None:
        if op.code == "each":
            domain = op.attr
            if isinstance(domain, Binned):
                self._over_bins(domain)
            elif self._decided.lists:
                self._over_lists(domain, self._decided.lists)
            elif isinstance(domain, Cells):
                self._over_cells(domain)
            elif self._decided.patch_width:
                self._over_patches(self.operands(op))
            else:
                self._over_box(self.operands(op))
            return None
        if op in self._outboxes:
            self._outboxes[op].put(op.attr, self._lane, self.operands(op)[-1])
            return None
        if op in self._guarded:
            self._guarded[op].rewrite(op, self)
            return None
        if op in self._tiles:
            return self._through_tile(op, self._tiles[op])
        if op in self._decided.own_deactivations:
            self._condemn_own_cell()
            return None
        return self._at_own_cell(op) if op in self._decided.own else self.copy(op)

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
            self._lane = lane
            yield narrow(first + lane, 0, count.op.high)
        for outbox in dict.fromkeys(self._outboxes.values()):
            outbox.send(first, minimum(count if whole else count - first, size))

    def _over_box(self, extents: list[Value]) -> None:
        size, outer = self._decided.group_size, []
        if self._schedule.lockstep and len(extents) > 1 and extents[-1].op.high >= 2 * self._task.team:
            *outer, last = extents  # Lanes then differ in the last index alone, so accesses are contiguous.
            extents = [last]
        for level, writes in self._decided.wide_writes.items():
            self._outboxes |= dict.fromkeys(writes, Outbox(level, size))
        inner_type = _counting_type(*extents)
        count = math.prod((cast(x, inner_type) for x in extents), start=constant(inner_type, 1))
        dtype = _counting_type(*outer, count)
        pieces = cast(_pieces(count, size), dtype)
        with groups(math.prod((cast(x, dtype) for x in outer), start=pieces)) as group:
            *row, piece = unravel(group, [*outer, pieces])
            with self._lanes_of_piece(piece, count, size) as flat:
                self._body([*row, *unravel(flat, extents)])

    def _over_patches(self, extents: list[Value]) -> None:
        team, dtype = self._task.team, _counting_type(*extents)
        sides = team // self._decided.patch_width, self._decided.patch_width
        counts = [cast(_pieces(x, side), dtype) for x, side in zip(extents, sides, strict=True)]
        with groups(math.prod(counts)) as group, lanes(team) as lane:
            parts = zip(
                extents, sides, unravel(group, counts), (lane // sides[1], lane % sides[1]), strict=True
            )
            firsts = [(extent, cast(patch, extent.dtype) * side, step) for extent, side, patch, step in parts]
            is_inside = [step < extent - first for extent, first, step in firsts]
            with when(is_inside[0] & is_inside[1]):
                self._body([first + step for _, first, step in firsts])

    def _over_cells(self, cells: Cells) -> None:
        pool = cells.region if isinstance(cells.region, Pool) else None
        self._make_tiles(interleaved=False)
        is_tiled = bool(self._decided.tiles)
        size = cells.count if is_tiled else max(self._decided.group_size, 2 * self._task.team)
        if pool and not is_tiled and cells.count < (self._task.team if self._schedule.lockstep else size):
            blocks = size // cells.count
            with groups(_pieces(pool.extent(), blocks)) as group:  # noqa: SIM117
                with lanes(minimum(pool.extent() - group * blocks, blocks) * cells.count) as lane:
                    slot = group * blocks + narrow(lane, 0, size) // cells.count + 1
                    with when(pool.was_live(slot)):
                        self._at_cell(cells, slot, lane % cells.count)
            return
        count = constant(i32 if cells.count <= i32.high else i64, cells.count)
        pieces = -(-cells.count // size)
        in_order = pool if self._decided.has_neighbours and enabled("z_order") else None
        blocks_there = pool.extent() if pool else int32(1)
        with groups(cast(blocks_there, i32 if pieces == 1 else i64) * pieces) as group:
            slot = in_order.in_order(int32(group // pieces)) if in_order else int32(group // pieces) + 1
            cells.origin(slot)  # Loaded here, it does not wait for the test.
            is_due = pool.was_live(slot) if pool else value(True)
            if self._decided.stops_at_length:
                count = minimum(cells.items_from(cells.origin(slot)), count)
                is_due &= group % pieces * size < count
            with when(is_due), self._tiled(cells.origin(slot)):  # noqa: SIM117
                with self._lanes_of_piece(group % pieces, count, size) as flat:
                    if in_order and is_tiled and self._schedule.lockstep:
                        self._prefetch(cells, in_order.in_order(group + self._schedule.blocks_ahead), flat)
                    self._at_cell(cells, slot, flat, is_active=self._decided.stops_at_length)

    def _prefetch(self, cells: Cells, slot: Value, flat: Value) -> None:
        """Asks for the same cell of a later block, so that memory works while this one is computed."""
        accessed = (
            storage_of(op) for op in self._decided.relative if op in self._decided.own or op in self._tiles
        )
        for level in dict.fromkeys(place.level for place in accessed if isinstance(place, Place)):
            theirs = Cells(level)
            if theirs.region is cells.region and theirs.count == cells.count and len(theirs.inner) == 1:
                level.cell(cells.region.block(slot) + level.offset, flat).prefetch()

    def _at_cell(self, cells: Cells, slot: Value, flat: Value, is_active: bool = False) -> None:
        self._block, self._visit = cells.region.block(slot), cells.visit(cells.origin(slot), flat)
        with when(is_active or cells.is_active(Walker(Reporter()), self._block, self._visit, True)):
            self._body(list(self._visit.coordinates.values()))

    def _at_own_cell(self, op: Op) -> Op | None:
        place, cell = storage_of(op), self._block
        assert isinstance(place, Place)
        inner, exists = Cells(place.level).inner, value(True)
        if op.code != "read" and any(level.sparse and level not in self._loop.attr.inner for level in inner):
            action = ActivateInBlock(place.level, place.shift, inner=tuple(inner))
            exists = action.request("change", u1, [Value(cell.op), *self._visit.positions])
        if op.code == "update" and op.update.operator == TOUCH:
            return None
        for level, position in zip(inner, self._visit.positions, strict=True):
            cell = level.cell(cell + level.offset, position)
        if op.code == "read":
            return place.load(cell, movable=op.pure).op
        if op.code == "update":
            return place.atomic(cell, op.update.operator, self.operands(op)[-1], exists).op
        place.store(cell, self.operands(op)[-1], exists)
        return None

    def _condemn_own_cell(self) -> None:
        inner = zip(self._loop.attr.inner, self._visit.positions, strict=True)
        *above, step = (Step(level, position, {}, {}) for level, position in inner)
        step.level.note(descend(self._block, above) + step.level.offset, step, True)

    @contextmanager
    def _in_rounds(self, count: Value, size: int) -> Iterator[tuple[Value, Value]]:
        """The numbers below `count`, each as the first of its round and a lane."""
        with serial(int32(0), _pieces(count, size)) as turn:
            if self._chains:
                self._chains.start_round()
            with lanes(minimum(count - turn * size, size)) as lane:
                if self._chains:
                    self._chains.particle = lane
                yield turn * size, lane
            if self._chains:
                self._chains.finish_round(self)

    def _over_lists(self, cells: Cells, lists: Level) -> None:
        """A team takes a long run of one list. So of small chunks, only each run's first starts a group."""
        self._make_tiles(interleaved=True)
        pool, axis, run = cells.level.pool, cells.level.axes[-1], self._schedule.list_items
        pieces, walker = max(cells.count // run, 1), Walker(Reporter())
        size = (
            self._chains.size if self._chains else min(cells.count, run) if self._schedule.lockstep else run
        )
        with groups(cast(pool.extent(), i32 if pieces == 1 else i64) * pieces) as group:
            slot = int32(group // pieces) + 1
            corner = cells.origin(slot)
            first = corner.pop(axis) + int32(group % pieces * run)
            count = minimum(cells.items_from(corner | {axis: first}), run)
            with when(pool.was_live(slot) & (first % run == 0) & (count > 0)):  # noqa: SIM117
                with self._tiled(corner, are_blocks=True), self._in_rounds(count, size) as (start, lane):
                    chunk = (first + start) // cells.count + lane // cells.count
                    position = narrow((first + start) % cells.count + lane % cells.count, 0, cells.count)
                    self._block = walker.find(pool.level, corner | {axis: chunk}).cell
                    self._visit = cells.visit(corner | {axis: chunk * cells.count}, position)
                    self._body(list(self._visit.coordinates.values()))

    def _over_bins(self, bins: Binned) -> None:
        cells = bins.cells
        self._make_tiles(interleaved=True)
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

            with self._tiled(origin):
                if self._decided.sharing is Sharing.THREAD_A_CELL:
                    proven = [tile for tile in self._sums if isinstance(tile, SumTile)]
                    for tile in proven:
                        tile.use_registers()
                    with lanes(cells.count) as position:
                        start, count = share(position, position)
                        with serial(start, start + count) as entry:
                            at_particle(entry, position)
                    for tile in proven:
                        tile.spill(cells.count, lambda at: list(cells.visit(origin, at).local.values()))
                elif self._decided.sharing is Sharing.CELL_BY_CELL:
                    with serial(0, cells.count) as position:
                        start, count = share(position, position)
                        with lanes(count) as lane:
                            at_particle(start + lane, position)
                elif self._chains:
                    start, count = share(0, cells.count - 1)
                    with self._in_rounds(count, self._chains.size) as (first, lane):
                        at_particle(start + first + lane, bins.position(start + first + lane))
                else:
                    start, count = share(0, cells.count - 1)
                    with lanes(count) as lane:
                        at_particle(start + lane, bins.position(start + lane))

    def _make_tiles(self, interleaved: bool) -> None:
        for plan in self._decided.tiles:
            if plan.clusters:
                self._guarded |= dict.fromkeys(plan.cluster_of, self._guarded_tile(plan, interleaved))
                continue
            tile: GatherTile | SumTile
            if plan.accumulates:
                self._sums.append(tile := SumTile(plan, interleaved, self._loop.blocks[0]))
            else:
                self._gathers.append(tile := GatherTile(plan, interleaved, self._schedule))
            self._tiles |= dict.fromkeys(plan.accesses, tile)

    def _guarded_tile(self, plan: TilePlan, interleaved: bool) -> GuardedGather | GuardedSums:
        if not plan.accumulates:
            self._gathers.append(gather := GuardedGather(plan, interleaved, self._schedule))
            return gather
        chaining = self._decided.chaining
        self._sums.append(sums := GuardedSums(plan, interleaved and self._schedule.lockstep))
        if chaining and chaining.cluster in plan.clusters:
            self._chains = sums.chains = Chains(sums, *chaining, self._schedule)
        return sums

    @contextmanager
    def _tiled(self, corner: Coordinates, are_blocks: bool = False) -> Iterator[None]:
        """Prepares the tiles of one block, and flushes them afterwards. The corner is in cells or blocks."""
        for each in (*self._gathers, *self._sums):
            sizes = each.plan.extents if are_blocks else [1] * len(corner)
            each.origin = [x * int32(size) for x, size in zip(corner.values(), sizes, strict=True)]
        if self._decided.tiles:
            barrier()
            for gather in self._gathers:
                gather.fill(self._schedule, self._task.team)
            for tile in self._sums:
                tile.clear()
            barrier()
        yield
        if self._sums:
            barrier()
            for tile in self._sums:
                tile.flush()

    def _through_tile(self, op: Op, tile: GatherTile | SumTile) -> Op | None:
        local = list(self._visit.local.values())
        cell = tile.cell_of(op, local, self.operand)
        if isinstance(tile, GatherTile):
            return tile.read(op, cell).op
        tile.add(op, tile.linear(local), cell, self.operands(op)[-1])
        return None
