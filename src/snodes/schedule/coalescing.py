"""Writes wide elements through a team's memory, so that neighbouring threads store neighbouring words.

A thread that stores its own 19-vector touches 19 words, each far from what the next thread stores at the same
moment, and memory serves that a word at a time. So the team collects its elements, and then copies them out.

That is legal when every iteration writes all of its own element, and nothing in the task reads it later.
"""

from __future__ import annotations

from collections.abc import Iterator

from snodes.analysis.effects import Effects, indices_of, loop_indices
from snodes.analysis.relative import delta
from snodes.ir.nodes import Op, walk
from snodes.ir.optimisations import applies
from snodes.ir.schedule import Schedule
from snodes.ir.statements import barrier, int32, lanes, scratch
from snodes.ir.types import u32
from snodes.ir.values import Value
from snodes.layout.domains import IndexBox
from snodes.layout.level import Level
from snodes.layout.storage import Place, places_in

_WORD, _WIDEST_STORE = 4, 16


def _follows_the_loop(level: Level, loop: Op) -> bool:
    """Whether consecutive iterations are at consecutive cells of the level."""
    sizes = list(level.sizes.values())
    return (
        len(level.path) == 1
        and not (level.sparse or level.shared_word)
        and len(sizes) == len(loop.args) == len(loop_indices(loop))
        and loop.args[0].high <= sizes[0]
        and all(x.low == x.high == size for x, size in zip(loop.args[1:], sizes[1:], strict=True))
    )


def _last_writes(level: Level, loop: Op, effects: Effects) -> Iterator[Op | None]:
    """For each place, its one write, or None if it may not wait."""
    body, cell = loop.blocks[0], loop_indices(loop).values()
    for place in dict.fromkeys(each.word for each in places_in(level)):
        *reads, last = effects.accesses[place.alias] or [loop]
        is_own = all(
            op.code in ("read", "write") and (d := delta(index, x)) and not d.terms and d.constant == by
            for op in (*reads, last)
            for index, x, by in zip(indices_of(op), cell, place.shift, strict=False)
        )
        is_last = last.code == "write" and last in body and all(op.code == "read" for op in reads)
        yield last if is_own and is_last and last.attr is place else None


def wide_writes(loop: Op, team: int, effects: Effects, schedule: Schedule) -> dict[Level, list[Op]]:
    if schedule.lockstep or not isinstance(loop.attr, IndexBox):
        return {}
    found, room = {}, schedule.scratch_bytes
    written = (op.attr for op in walk(loop.blocks[0]) if op.code == "write")
    for level in dict.fromkeys(place.level for place in written if isinstance(place, Place)):
        size = level.cell_bytes
        is_wide = _WIDEST_STORE < size <= room // team - _WORD and not level.children
        if is_wide and level.cell_alignment == _WORD and _follows_the_loop(level, loop):
            writes = list(_last_writes(level, loop, effects))
            if applies("coalescing", all(writes)):
                found[level], room = [op for op in writes if op], room - team * (size + _WORD)
    return found


class Outbox:
    """One level's cells for a team."""

    def __init__(self, level: Level, team: int) -> None:
        self._level, self._words = level, level.cell_bytes // _WORD
        self._stride = self._words | 1  # So that threads store to different banks.
        self._memory = scratch(team * self._stride * _WORD)

    def put(self, place: Place, lane: Value, new: Value) -> None:
        place.store(self._memory.at(lane, self._stride * _WORD), new, region=self._memory)

    def send(self, first: Value, count: Value) -> None:
        """Stores so many cells, from this one on."""
        start = self._level.cell(self._level.home.block(0) + self._level.offset, first)
        barrier()
        with lanes(int32(count) * self._words) as word:
            kept = self._memory.at(word + word // self._words * (self._stride - self._words), _WORD)
            start.at(word, _WORD).store(kept.load(u32))
        barrier()
