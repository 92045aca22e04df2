"""Lets vector lanes that go along a row of a field share their walks, though the row may straddle blocks.

With blocks of 4 cells, eight lanes at `x[j]`, for `j` from 6 to 13, are in three *pieces*:

    block 1  . . 6 7        One walk finds each piece, and one vector instruction moves its lanes' values.
    block 2  8 9 10 11      Otherwise every lane would walk, and load, by itself.
    block 3  12 13 . .
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from snodes.analysis.anchors import Terms, as_sum, total
from snodes.analysis.effects import ACCESSES, Effects, indices_of, storage_of
from snodes.ir.nodes import Op, Task, walk
from snodes.ir.optimisations import applies
from snodes.ir.statements import Pointer, int32
from snodes.ir.types import i32
from snodes.ir.values import Value, within
from snodes.layout.domains import Cells
from snodes.layout.storage import Place
from snodes.layout.walk import Found, Walker, shifted

_SHORTEST_PIECE = 4
_MOST_ROWS = 64
"""More would take long to compile."""


class Row(NamedTuple):
    """An access whose last coordinate is `lane + start + constant`, while the others are the same for all."""

    place: Place
    lane: Op
    start: Terms
    constant: int
    team: int
    size: int
    """Of a piece."""

    def pieces(
        self, walker: Walker, indices: Sequence[Value], operand: Callable[[Op], Op], unchanging: bool
    ) -> Iterator[tuple[Value, Pointer, Found]]:
        """For each, whether this lane is in it, the lane's cell if so, and the walk to its first cell."""
        level, lane = self.place.level, Value(operand(self.lane))
        first = total(self.start, operand) + (lane & -self.team) + int32(self.constant)
        for step in range(0, self.team + 1, self.size):
            goal = shifted(level, indices, self.place.shift) | {level.axes[-1]: (first & -self.size) + step}
            found = walker.find(level, goal, unchanging)
            position = (first & self.size - 1) + (lane & self.team - 1) - step
            yield within(position, self.size), found.cell.at(position, level.cell_bytes), found


def _piece_size(place: Place, team: int) -> int:
    """How many cells along the last axis are sure to lie side by side, if that is not all of them."""
    level = place.level
    if level.keeper or not level.sizes or level.shared_word or level.cell_bytes != place.kind.size:
        return 0
    axis, size = [*level.sizes.items()][-1]
    is_split = axis == level.axes[-1] and sum(axis in each.sizes for each in level.path) > 1
    return math.gcd(size, team) if is_split and not level.pooled and not place.codec else 0


def _is_aligned(start: Terms, constant: int, size: int) -> bool:
    factors = (op.args[1] if op.code == "mul" else op for _, op in start)
    return constant % size == 0 and all(x.code == "const" and x.attr % size == 0 for x in factors)


def find_rows(task: Task, effects: Effects) -> dict[Op, Row]:
    """For a task whose lanes are a vector's. A plain write gains nothing, as masked stores are slow."""
    rows, team = {}, task.team
    for lanes in (op for op in walk(task.body) if op.code == "lanes" and not op.attr):
        inside = set(walk([lanes]))
        for op in (op for op in walk([lanes]) if op.code in ACCESSES):
            place = storage_of(op)
            if not isinstance(place, Place) or (size := _piece_size(place, team)) < _SHORTEST_PIECE:
                continue
            *others, last = indices_of(op)
            constant, terms = as_sum(last)
            start, constant = tuple(x for x in terms if x != (1, lanes)), constant - place.shift[-1]
            is_row = len(start) == len(terms) - 1 and inside.isdisjoint([*others, *(x for _, x in start)])
            is_row &= all(x.type is i32 for x in indices_of(op)) and not _is_aligned(start, constant, team)
            can_add = Cells(place.level).come_together and effects.only_accumulates(place, "add")
            if is_row and (op.code == "read" or can_add):
                rows[op] = Row(place, lanes, start, constant, team, size)
    return rows if applies("rows", 0 < len(rows) <= _MOST_ROWS) else {}
