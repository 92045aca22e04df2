"""Moves particles' data into the order of their bins."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from snodes.errors import LayoutError
from snodes.fields.field import Field
from snodes.fields.nodes import SNode
from snodes.ir.statements import Pointer, int32
from snodes.ir.types import UNSIGNED, i64
from snodes.ir.values import Value, cast
from snodes.layout.domains import Cells, IndexBox
from snodes.layout.kinds.dynamic import lists_holding
from snodes.layout.level import Level
from snodes.layout.packing import joined, raw_places, write_all
from snodes.layout.status import Workspace
from snodes.layout.storage import Place, places_in
from snodes.runtime.session import session
from snodes.runtime.trees import release_buffers, when_dropped
from snodes.spatial.sorting import Sorter

_SMALL_BYTES = 16 << 20


def _places(carried: Any) -> list[Place]:
    if isinstance(carried, Field):
        return carried._places()
    if not isinstance(carried, SNode):
        raise LayoutError(f"`carry` takes fields and nodes, not {carried!r}")
    carried._level.layout.use()
    return places_in(*carried._level.below())


class Carrier:
    def __init__(self, x: Field, carry: Sequence[Field | SNode]) -> None:
        self._owners = [x, *(carry if isinstance(carry, list | tuple) else [carry])]
        places = {place for each in self._owners for place in _places(each)}
        self.levels: list[Level] = [*dict.fromkeys(p.level for each in self._owners for p in _places(each))]
        self._length, self._first = x.shape[0], x._places()[0].shift
        for level in self.levels:
            if not places.issuperset(places_in(level)):
                raise LayoutError("a field that shares a node with a carried one must be carried too")
            if list(level.bounds.values()) != [(0, self._length)] or any(
                p.shift != self._first for p in places_in(level)
            ):
                raise LayoutError(f"each carried field must have the shape and the offset of `x`, {x.shape}")
        self.lists = lists_holding(self.levels)
        self._is_small = sum(level.cell_bytes for level in self.levels) * self._length <= _SMALL_BYTES
        self._moves = [self.levels] if self._is_small else [[level] for level in self.levels]
        """The nodes that move together. Large ones go alone, so that the spare room need hold only one."""
        self.spare = Workspace("spare")
        self.spare_bytes = max(sum(level.cell_bytes for level in levels) for levels in self._moves)
        """For each particle."""
        session().allocate(self.spare, 0)
        self.destroy = when_dropped(self, release_buffers, self.spare)

    def reorder(self, sorter: Sorter, count: Value, finish: Callable[[], None]) -> None:
        """Emits the loops that move the first `count` entries' particles. The last does `finish` once."""
        for levels in self._moves:
            level, is_last = levels[0], levels is self._moves[-1]
            is_array = Cells(level).is_box and len(level.path) == 1 and not level.children
            is_array &= not level.shared_word
            if not self._is_small and is_array and not session().backend.schedule.lockstep:
                self._move_words(sorter, level, count)
                levels = []
            if levels:
                with IndexBox().parallel([count]) as [entry]:
                    source = sorter.domain.particle(entry) + int32(self._first[0])
                    for level, row in self._rows(levels, count, entry):
                        for place, x in joined((place, place.read([source])) for place in raw_places(level)):
                            place.store(row, x, region=self.spare)
            if levels or is_last:
                with IndexBox().and_once(count, finish if is_last else lambda: None) as entry:
                    for level, row in self._rows(levels, count, entry):
                        values = [place.load(row, region=self.spare) for place in raw_places(level)]
                        write_all(raw_places(level), [entry + int32(self._first[0])], values)
                    if is_last:
                        sorter.write_entry(entry, entry)

    def _rows(self, levels: Sequence[Level], count: Value, entry: Value) -> Iterator[tuple[Level, Pointer]]:
        """For each level, the copy of a cell in which an entry's scalars wait."""
        start = self.spare.start
        for level in sorted(
            levels, key=lambda level: -(level.cell_bytes & -level.cell_bytes)
        ):  # So rows are aligned.
            yield level, start.at(entry, level.cell_bytes)
            start = start.at(count, level.cell_bytes)

    def _move_words(self, sorter: Sorter, level: Level, count: Value) -> None:
        """On a GPU, threads that take adjacent words of a plain array share their transactions."""
        word = UNSIGNED[8 * math.gcd(level.cell_bytes, 8)]
        words, array = level.cell_bytes // word.size, level.home.data.start
        with IndexBox().parallel([count, int32(words)]) as [entry, part]:
            x = array.at(sorter.domain.particle(entry), level.cell_bytes).at(part, word.size).load(word)
            self.spare.start.at(entry, level.cell_bytes).at(part, word.size).store(x)
        with IndexBox().parallel([cast(count, i64) * words]) as [at]:
            array.at(at, word.size).store(self.spare.start.at(at, word.size).load(word))
