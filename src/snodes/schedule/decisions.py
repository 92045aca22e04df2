"""Decides how a parallel loop runs: the size of its teams and groups, and how each access finds its cell."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from snodes.analysis.effects import (
    Effects,
    indices_of,
    loop_indices,
    parallel_loop,
    place_of,
)
from snodes.analysis.relative import TilePlan, is_at_cell, relative_accesses
from snodes.ir.nodes import LOOPS, Block, Op, cost, walk
from snodes.ir.optimisations import applies
from snodes.ir.schedule import Schedule
from snodes.layout.actions import Condemn
from snodes.layout.domains import Binned, Cells, IndexBox
from snodes.layout.level import Level
from snodes.schedule.coalescing import wide_writes
from snodes.schedule.streaming import streams
from snodes.schedule.tiling import Chaining, Relative, Tiler, lists_of


class Sharing(enum.Enum):
    """How a team shares out the particles of a block of bins."""

    THREAD_A_CELL = "a thread for each cell, summing in registers"
    CELL_BY_CELL = "lanes keep to one cell, so they share each neighbour"


class Decisions(NamedTuple):
    """What was decided for one loop."""

    group_size: int
    relative: Relative
    """The accesses whose index is the loop's cell plus an offset."""
    own: frozenset[Op]
    """Those that are at the same position in the same block, and so need no walk."""
    own_deactivations: frozenset[Op]
    """The postponed ones of the loop's own cell, which need none either."""
    has_neighbours: bool
    """Whether some of the others may be in other blocks."""
    tiles: tuple[TilePlan, ...]
    untiled: Mapping[Op, str]
    """For each access to a field that has no tile, the reason."""
    sharing: Sharing | None
    """None gives each lane one particle."""
    chaining: Chaining | None
    lists: Level | None
    """The level that keeps their lengths, if the loop runs list by list."""
    stops_at_length: bool
    """Whether it goes through a chunk only as far as its list does, and so need not test each item."""
    wide_writes: Mapping[Level, list[Op]]
    """Those that go through the team's memory."""
    patch_width: int
    """If not 0, a team takes a patch of the box that is so wide, and not a piece of a row."""
    registers: int


def decide(loop: Op, team: int, effects: Effects, schedule: Schedule) -> Decisions:
    body, domain, relative = loop.blocks[0], loop.attr, _relative(loop)
    tiles, untiled, chaining = Tiler(loop, relative, effects, schedule).choose()
    cell = list(loop_indices(loop).values())
    own = frozenset(op for op in relative if isinstance(domain, Cells) and _is_own(op, cell, domain, effects))
    iterations = max(schedule.group_cost // max(cost(body), 1), 1) if schedule.lockstep else 1
    group_size = max(min(1 << iterations.bit_length(), schedule.largest_group), team)
    patch_width = _patch_width(loop, team, schedule)
    return Decisions(
        group_size=group_size,
        relative=relative,
        own=own if applies("own_cell", own) else frozenset(),
        own_deactivations=_own_deactivations(loop),
        has_neighbours=len(relative) > len(own) or bool(tiles),
        tiles=tiles,
        untiled=untiled,
        sharing=_sharing(loop, team, tiles, schedule) if isinstance(domain, Binned) else None,
        chaining=chaining,
        lists=lists_of(loop) if any(tile.clusters for tile in tiles) else None,
        stops_at_length=applies("chunks", not tiles and _is_over_items(loop)),
        wide_writes={} if patch_width else wide_writes(loop, group_size, effects, schedule),
        patch_width=patch_width,
        registers=_registers(loop, tiles, schedule),
    )


def _is_over_items(loop: Op) -> bool:
    """Of lists whose lengths alone say which are active."""
    if not isinstance(loop.attr, Cells) or (level := loop.attr.level).starts_node:
        return False
    return all(each.implied_by_blocks or each is level.head for each in level.path)


def _own_deactivations(loop: Op) -> frozenset[Op]:
    level, cell = loop.attr.level if isinstance(loop.attr, Cells) else None, loop_indices(loop).values()
    found = frozenset(
        op
        for op in walk(loop.blocks[0])
        if isinstance(op.attr, Condemn)
        and op.attr.level is level
        and is_at_cell(op.args, cell, op.attr.shift)
    )
    return found if applies("own_cell", found) else frozenset()


def _registers(loop: Op, tiles: Sequence[TilePlan], schedule: Schedule) -> int:
    """The walks for a wrong guess are rarely run, so they must not decide how many teams fit."""
    if not isinstance(loop.attr, Cells) or lists_of(loop) or not any(tile.clusters for tile in tiles):
        return 0
    words = sum(-(-op.type.size // 4) for op in walk(loop.blocks[0]) if op.code in ("read", "var"))
    wanted = schedule.guarded_registers.start + words
    return wanted if wanted in schedule.guarded_registers else 0


def _patch_width(loop: Op, team: int, schedule: Schedule) -> int:
    """Threads in lockstep wait for each other's `while` loops, and the nearer they are the more alike."""
    width = schedule.patch_width
    if schedule.lockstep or team % width or not isinstance(loop.attr, IndexBox) or len(loop.args) != 2:
        return 0
    is_large = loop.args[0].high >= team // width and loop.args[1].high >= 2 * width
    return width * applies("patches", is_large and any(op.code == "loop" for op in walk(loop.blocks[0])))


def team_size(task_body: Block, schedule: Schedule) -> int:
    loop = parallel_loop(task_body)
    if loop is None or not applies("lanes"):
        return 1
    if schedule.lockstep:
        stack = schedule.team * sum(op.type.size for op in walk(loop.blocks[0]) if op.code == "var")
        return 1 if stack > schedule.stack_bytes or applies("streaming", streams(loop)) else schedule.team
    if isinstance(loop.attr, Cells):  # A stencil waits on loads, so keep many blocks in flight.
        offsets = {tuple((d.low, d.high) for d in each) for each in _relative(loop).values()}
        is_stencil = len(offsets) > 2 and loop.attr.count <= schedule.stencil_block_cells
        return schedule.stencil_team if is_stencil else schedule.team
    # Neighbouring iterations that search tend to read the same data, and only one team shares a cache.
    if isinstance(loop.attr, Binned):
        return schedule.binned_search_team if _searches_bins(loop) else loop.attr.cells.count
    body = list(walk(loop.blocks[0]))
    searches = any(op.code == "read" for inner in body if inner.code in LOOPS for op in walk([inner]))
    is_long = math.prod(extent.high for extent in loop.args) >= schedule.search_iterations
    return (
        schedule.search_team if searches and is_long and len(body) <= schedule.search_ops else schedule.team
    )


def _relative(loop: Op) -> Relative:
    cell = list(loop_indices(loop).values())[isinstance(loop.attr, Binned) :]
    return relative_accesses(loop.blocks[0], cell) if isinstance(loop.attr, Binned | Cells) else {}


def _searches_bins(loop: Op) -> bool:
    """Whether a loop over bins looks through the particles of other cells."""
    return any(op.code == "read" and op.attr in loop.attr.cells.level.places for op in walk(loop.blocks[0]))


def _sharing(loop: Op, team: int, tiles: Sequence[TilePlan], schedule: Schedule) -> Sharing | None:
    if schedule.lockstep:
        return Sharing.CELL_BY_CELL if _searches_bins(loop) else None
    # AMD cards add floats in shared memory; NVIDIA cards do not.
    words = sum(tile.register_words for tile in tiles if tile.accumulates)
    fits = team >= loop.attr.cells.count and 0 < words <= schedule.register_words
    is_short = sum(1 for _ in walk(loop.blocks[0])) <= schedule.summing_ops
    return Sharing.THREAD_A_CELL if fits and is_short else None


def _is_own(op: Op, cell: Sequence[Op], cells: Cells, effects: Effects) -> bool:
    place = place_of(op)
    theirs = Cells(place.level)
    return (
        is_at_cell(indices_of(op), cell, place.shift)
        and theirs.region is cells.region
        and [level.sizes for level in theirs.inner] == [level.sizes for level in cells.inner]
        and (
            op.code == "read"
            or all(level in cells.inner or level.implied_by_blocks for level in theirs.inner)
        )
        and not effects.may_vanish(place)
    )
