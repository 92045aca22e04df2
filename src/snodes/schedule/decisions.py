"""Decides how a parallel loop runs: the size of its teams and groups, and how each access finds its cell."""

from __future__ import annotations

import enum
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from snodes.analysis.effects import ACCESSES, TOUCH, Effects, loop_indices, parallel_loop, storage_of
from snodes.analysis.relative import Delta, TilePlan, relative_accesses
from snodes.ir.nodes import LOOPS, Block, Op, cost, walk
from snodes.ir.optimisations import applies, enabled
from snodes.ir.schedule import Schedule
from snodes.layout.domains import Binned, Cells
from snodes.layout.level import Pool
from snodes.layout.storage import Place

Relative = dict[Op, list[Delta]]
_NO_GAIN = "a tile would not pay: "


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
    has_neighbours: bool
    """Whether some of the others may be in other blocks."""
    tiles: tuple[TilePlan, ...]
    untiled: Mapping[Op, str]
    """For each access to a field that has no tile, the reason."""
    sharing: Sharing | None
    """None gives each lane one particle."""


def decide(loop: Op, team: int, effects: Effects, schedule: Schedule) -> Decisions:
    body, domain, relative = loop.blocks[0], loop.attr, _relative(loop)
    tiles, untiled = _choose_tiles(loop, relative, effects, schedule)
    own = frozenset(
        op for op in relative if isinstance(domain, Cells) and _is_own(op, relative[op], domain, effects)
    )
    iterations = max(schedule.group_cost // max(cost(body), 1), 1) if schedule.lockstep else 1
    return Decisions(
        group_size=max(min(1 << iterations.bit_length(), schedule.largest_group), team),
        relative=relative,
        own=own if applies("own_cell", own) else frozenset(),
        has_neighbours=len(relative) > len(own),
        tiles=tuple(tiles),
        untiled=untiled,
        sharing=_sharing(loop, team, tiles, schedule) if isinstance(domain, Binned) else None,
    )


def team_size(task_body: Block, schedule: Schedule) -> int:
    loop = parallel_loop(task_body)
    if loop is None or not applies("lanes"):
        return 1
    if schedule.lockstep:
        return schedule.team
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


def _place(op: Op) -> Place:
    place = storage_of(op)
    assert isinstance(place, Place)
    return place


def _searches_bins(loop: Op) -> bool:
    """Whether a loop over bins looks through the particles of other cells."""
    return any(op.code == "read" and op.attr in loop.attr.cells.level.places for op in walk(loop.blocks[0]))


def _sharing(loop: Op, team: int, tiles: list[TilePlan], schedule: Schedule) -> Sharing | None:
    if schedule.lockstep:
        return Sharing.CELL_BY_CELL if _searches_bins(loop) else None
    # AMD cards add floats in shared memory; NVIDIA cards do not.
    words = sum(tile.register_words for tile in tiles if tile.accumulates)
    fits = team >= loop.attr.cells.count and 0 < words <= schedule.register_words
    return Sharing.THREAD_A_CELL if fits else None


def _is_own(op: Op, deltas: list[Delta], cells: Cells, effects: Effects) -> bool:
    place = _place(op)
    theirs = Cells(place.level)
    return (
        all(not d.terms and d.constant == shift for d, shift in zip(deltas, place.shift, strict=True))
        and theirs.region is cells.region
        and [level.sizes for level in theirs.inner] == [level.sizes for level in cells.inner]
        and (
            op.code == "read"
            or all(level in cells.inner or level.implied_by_blocks for level in theirs.inner)
        )
        and not effects.may_vanish(place)
    )


def _why_no_tile(op: Op, loop: Op, relative: Relative, effects: Effects, schedule: Schedule) -> str | None:
    """The rule that denies an access a tile whatever the other accesses are, if there is one."""
    place, domain = _place(op), loop.attr
    if not enabled("tiles"):
        return "tiles are switched off"
    if not isinstance(domain, Binned | Cells):
        return "the loop is not over blocks or bins"
    if op not in relative:
        return "its index is not the loop's cell plus an offset"
    if effects.may_vanish(place):
        return "the loop deactivates cells of its tree"
    if op.code == "read":
        if not effects.is_unchanging(place):
            return "the loop also writes the field"
    elif not (effects.only_accumulates(place, "add") or effects.only_accumulates(place, TOUCH)):
        return "the loop touches the field other than by `+=` or `-=` with the result unused"
    elif effects.shows_activation(place):
        return "the loop depends on which cells of its tree are active"
    if isinstance(domain, Cells) and not (isinstance(domain.region, Pool) and relative[op]):
        return _NO_GAIN + "the loop's cells are not in blocks"
    if isinstance(domain, Cells) and domain.count not in schedule.tiled_block_cells:
        return _NO_GAIN + "the block is too small or too large"
    return None


def _near_the_middle(accesses: Relative, reach: int) -> Relative:
    by_axis = zip(*accesses.values(), strict=True)
    middle = [statistics.median_low(d.low + d.high for d in axis) // 2 for axis in by_axis]
    return {
        op: deltas
        for op, deltas in accesses.items()
        if all(m - reach <= d.low and d.high <= m + reach for d, m in zip(deltas, middle, strict=True))
    }


def _cells_reached(accesses: Relative) -> int:
    distinct = {tuple((d.low, d.high) for d in deltas) for deltas in accesses.values()}
    return sum(math.prod(high - low + 1 for low, high in box) for box in distinct)


def _choose_tiles(
    loop: Op, relative: Relative, effects: Effects, schedule: Schedule
) -> tuple[list[TilePlan], dict[Op, str]]:
    """The legal tiles that pay and that fit together, and why each other access has none."""
    tiles, untiled, room = list[TilePlan](), dict[Op, str](), schedule.scratch_bytes
    candidates: dict[tuple[object, ...], Relative] = defaultdict(dict)
    for op in walk(loop.blocks[0]):
        if op.code in ACCESSES and isinstance(place := storage_of(op), Place):
            if reason := _why_no_tile(op, loop, relative, effects, schedule):
                untiled[op] = reason
            else:
                candidates[op.code == "update", place.level, place.shift, place.dtype][op] = relative[op]
    for (accumulates, *_), accesses in candidates.items():
        is_binned = isinstance(loop.attr, Binned)
        cells, fewest = (loop.attr.cells, 1) if is_binned else (loop.attr, schedule.fewest_tiled_offsets)
        near = _near_the_middle(accesses, schedule.tile_reach)
        far = (op for op in accesses if op not in near)
        untiled |= dict.fromkeys(far, _NO_GAIN + "the offset is unbounded, or too far from the others")
        if _cells_reached(near) < fewest:
            untiled |= dict.fromkeys(near, _NO_GAIN + "the offsets are too few")
        elif (plan := TilePlan(bool(accumulates), near, list(cells.extents.values()))).most_bytes > room:
            untiled |= dict.fromkeys(near, "the tile would not fit in a team's memory")
        elif applies("tiles"):
            room -= plan.most_bytes
            tiles.append(plan)
    return tiles, untiled
