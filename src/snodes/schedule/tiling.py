"""Chooses a loop's tiles: those that are legal, that pay, and that fit together."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from snodes.analysis.clusters import find_clusters
from snodes.analysis.effects import ACCESSES, TOUCH, Effects, loop_indices, place_of, storage_of
from snodes.analysis.guesses import NearCells, NearParticles
from snodes.analysis.relative import Cluster, Delta, TilePlan
from snodes.ir.nodes import Op, walk
from snodes.ir.optimisations import applies, enabled
from snodes.ir.schedule import Schedule
from snodes.ir.types import i32, in_memory
from snodes.layout.domains import Binned, Cells
from snodes.layout.level import Level, Pool
from snodes.layout.storage import Place, places_in

Relative = dict[Op, list[Delta]]
_NO_GAIN = "a tile would not pay: "


class Chaining(NamedTuple):
    """The cluster that is added up through chains, and how many particles make a round."""

    cluster: Cluster
    size: int


class Tiling(NamedTuple):
    tiles: tuple[TilePlan, ...]
    untiled: Mapping[Op, str]
    """For each access to a field that has no tile, the reason."""
    chaining: Chaining | None


def lists_of(loop: Op) -> Level | None:
    """The level that keeps the lengths, if the loop is over the items of lists that have coordinates."""
    level = loop.attr.level if isinstance(loop.attr, Cells) else None
    return level.head if level and not level.starts_node and level.head.axes else None


def _why_illegal(op: Op, effects: Effects) -> str | None:
    place = place_of(op)
    if effects.may_vanish(place):
        return "the loop deactivates cells of its tree"
    if op.code == "read":
        return None if effects.is_unchanging(place) else "the loop also writes the field"
    if not (effects.only_accumulates(place, "add") or effects.only_accumulates(place, TOUCH)):
        return "the loop touches the field other than by `+=` or `-=` with the result unused"
    return (
        "the loop depends on which cells of its tree are active" if effects.shows_activation(place) else None
    )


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


def _with_siblings(place: Place) -> tuple[object, ...]:
    """The same for fields that have one range, and whose cells become active together."""
    level, cells = place.level, Cells(place.level)
    owner = None if place.always_there else level.region if cells.come_together else level
    return owner, *cells.extents.items(), *level.bounds.values()


class _Candidate(NamedTuple):
    deltas: list[Delta]
    extents: tuple[int, ...]
    is_guess: bool


class Tiler:
    def __init__(self, loop: Op, relative: Relative, effects: Effects, schedule: Schedule) -> None:
        self._loop, self._relative, self._effects, self._schedule = loop, relative, effects, schedule
        self._lists, self._is_binned = lists_of(loop), isinstance(loop.attr, Binned)
        self._cells = loop.attr.cells if self._is_binned else loop.attr
        self._has_particles = self._is_binned or self._lists is not None
        if isinstance(self._cells, Cells):
            self._near_particles = NearParticles(loop.blocks[0], schedule)
            self._near_cells = NearCells(loop.blocks[0], list(loop_indices(loop).values()), schedule)

    def _proven(self, op: Op) -> _Candidate | None:
        deltas, widest = self._relative.get(op), 2 * self._schedule.tile_reach
        if not deltas or any(d.high - d.low > widest for d in deltas):
            return None
        return _Candidate(deltas, tuple(self._cells.extents.values()), False)

    def _guessed(self, op: Op) -> _Candidate | None:
        place, extents = place_of(op), tuple(self._cells.extents.values())
        is_direct = op.code == "read" and place.always_there
        if not enabled("guesses") or is_direct or place.level.keeper or not place.shift:
            return None
        if any(x.type is not i32 for x in op.args[: len(place.shift)]):
            return None
        if self._lists:
            ratios = [divmod(place.level.span(axis), self._lists.span(axis)) for axis in self._lists.axes]
            if place.level.axes != self._lists.axes or any(rest for _, rest in ratios):
                return None
            deltas, extents = self._near_particles.guess(op, place.shift), tuple(n for n, _ in ratios)
        elif self._is_binned:
            is_alike = len(place.shift) == len(extents)
            deltas = self._near_particles.guess(op, self._loop.attr.shift) if is_alike else None
        else:
            deltas = self._near_cells.guess(op)
        return _Candidate(deltas, extents, True) if deltas else None

    def _lists_may_change(self) -> bool:
        """Then the members of a team might not agree on a list's length."""
        items = self._cells.level
        changes = (op.attr.level for op in walk(self._loop.blocks[0]) if op.code == "change")
        return any(level in items.path for level in changes) or not all(
            map(self._effects.is_unchanging, places_in(items))
        )

    def _candidate(self, op: Op) -> _Candidate | str:
        """Or the rule that denies the access a tile whatever the other accesses are."""
        if not enabled("tiles"):
            return "tiles are switched off"
        if not isinstance(self._cells, Cells):
            return "the loop is not over blocks or bins"
        if not (found := self._proven(op) or self._guessed(op)):
            return "its index is not the loop's cell plus a small offset, known or guessed"
        if reason := _why_illegal(op, self._effects):
            return reason
        if not isinstance(self._cells.region, Pool):
            return _NO_GAIN + "the loop's cells are not in blocks"
        if not self._is_binned and math.prod(found.extents) not in self._schedule.tiled_block_cells:
            return _NO_GAIN + "the block is too small or too large"
        if self._lists and found.is_guess and self._lists_may_change():
            return "the loop changes the lists that it runs over"
        return found

    def choose(self) -> Tiling:
        schedule, tiles, untiled = self._schedule, list[TilePlan](), dict[Op, str]()
        groups: dict[tuple[bool, tuple[int, ...], tuple[object, ...]], Relative] = defaultdict(dict)
        for op in walk(self._loop.blocks[0]):
            if op.code in ACCESSES and isinstance(place := storage_of(op), Place):
                if isinstance(found := self._candidate(op), str):
                    untiled[op] = found
                    continue
                fields = _with_siblings(place) if found.is_guess or self._is_binned else (place.level,)
                kind = op.code, place.shift, place.dtype, *fields
                groups[found.is_guess, found.extents, kind][op] = found.deltas
        if self._lists and any(is_guess for is_guess, _, _ in groups):
            for key in [key for key in groups if not key[0]]:
                untiled |= dict.fromkeys(groups.pop(key), "the loop runs list by list, for its other tiles")
        room = schedule.scratch_bytes
        for (is_guess, extents, kind), accesses in sorted(groups.items(), key=lambda group: group[0][0]):
            near = _near_the_middle(accesses, schedule.tile_reach)
            untiled |= {op: _NO_GAIN + "it is too far from the others" for op in accesses if op not in near}
            if not self._are_enough(near, is_guess):
                untiled |= dict.fromkeys(near, _NO_GAIN + "the offsets are too few")
            elif (size := TilePlan(kind[0] == "update", near, extents).most_bytes) > room:
                untiled |= dict.fromkeys(near, "the tile would not fit in a team's memory")
            elif applies("tiles"):
                room -= size
                clusters = find_clusters(self._loop, near) if applies("guesses", is_guess) else ()
                tiles.append(TilePlan(kind[0] == "update", near, extents, clusters))
        return Tiling(tuple(tiles), untiled, self._chaining(tiles, room))

    def _are_enough(self, accesses: Relative, are_guesses: bool) -> bool:
        if not are_guesses:
            return _cells_reached(accesses) >= (1 if self._is_binned else self._schedule.fewest_tiled_offsets)
        indices = {tuple(d.terms for d in deltas) for deltas in accesses.values()}
        inner = (op for loop in walk(self._loop.blocks[0]) if loop.code == "for" for op in walk([loop]))
        return len(indices) >= self._schedule.fewest_tiled_offsets or any(op in accesses for op in inner)

    def _chaining(self, tiles: list[TilePlan], room: int) -> Chaining | None:
        if (
            self._schedule.lockstep
            or not self._has_particles
            or any(x.register_words for x in tiles if x.accumulates)
        ):
            return None
        choices = [
            (x, tile) for tile in tiles for x in tile.clusters if x.cut and tile.places[0].dtype.is_float
        ]
        if not choices:
            return None
        cluster, tile = max(choices, key=lambda choice: len(choice[0].steps))
        each = sum(in_memory(op.type).size for op in cluster.cut or ()) + 8
        sizes = [size for size in self._schedule.round_sizes if size * each + 4 * tile.count < room]
        return Chaining(cluster, sizes[0]) if applies("chains", sizes) else None
