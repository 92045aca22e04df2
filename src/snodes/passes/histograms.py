"""Gives each team its own copy of a small dense field that a loop only accumulates into.

    groups:                              fill the copy with zeros
        lanes:                           groups:
            update(h[k], add, v)   ->        lanes:
                                                 atomic(copy + k, add, v)
                                         for each k where the copy has changed:
                                             update(h[k], add, load(copy + k))

All the threads would otherwise queue at those few cells. It is legal because the task cannot tell when the
atomics happen. A team takes many groups, so that it fills and flushes its copy seldom.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from snodes.analysis.effects import Effects, storage_of
from snodes.ir.builder import Builder, current
from snodes.ir.nodes import Block, Op, Task, walk
from snodes.ir.optimisations import applies
from snodes.ir.rewrite import Rewriter
from snodes.ir.schedule import Schedule
from snodes.ir.statements import Pointer, barrier, int32, lanes, scratch, when
from snodes.ir.values import Value, differ_in_bits
from snodes.layout.domains import unravel
from snodes.layout.level import Level
from snodes.layout.storage import Place
from snodes.passes.reductions import identity

_UPDATES_A_CELL = 16
"""With fewer, threads seldom meet."""
_LIKELY_TURNS = 256
"""The most that an inner loop is taken to have."""


def copy_histograms(task: Task, schedule: Schedule) -> None:
    if task.team == 1:
        return
    taken = sum(op.attr for op in walk(task.body) if op.code == "scratch")
    room, chosen = min(schedule.histogram_bytes, schedule.scratch_bytes - taken), list[_Copy]()
    for copies in sorted(_candidates(task.body, schedule), key=_size):
        if (room := room - _size(copies)) >= 0:
            chosen += copies
    if not applies("histograms", chosen):
        return
    with Builder() as builder:
        for copy in chosen:
            copy.clear()
        barrier()
        _Redirector(chosen).block(task.body)
        barrier()
        for copy in chosen:
            copy.flush()
    task.body, task.has_histograms = builder.body, True
    names = ", ".join(dict.fromkeys(f"`{op.span.text()}`" for x in chosen for op in x.updates if op.span))
    task.notes.append(f"each team accumulates into its own copy of the field, for {names}")


def _size(copies: list[_Copy]) -> int:
    return sum(copy.size for copy in copies)


def _updates(block: Block, times: float) -> Iterator[tuple[Op, float]]:
    """Each with a guess at the most times that it runs."""
    for op in block:
        if op.code == "update":
            yield op, times
        for inner in op.blocks:
            yield from _updates(inner, times * _turns(op))


def _turns(op: Op) -> float:
    if op.code in ("groups", "lanes", "for"):
        return min(op.high - op.low + 1, _LIKELY_TURNS if op.code == "for" else math.inf)
    return _LIKELY_TURNS if op.code == "loop" else 1


def _candidates(body: Block, schedule: Schedule) -> Iterable[list[_Copy]]:
    """The places of one level go together, as one wide atomic may serve them all."""
    effects, found = Effects(body), defaultdict[Place, dict[Op, float]](dict)
    for op, times in _updates([op for op in body if op.code == "groups"], 1):
        place = storage_of(op)
        if isinstance(place, Place) and place.always_there and place.is_plain and place.dtype.size >= 4:
            found[place][op] = times
    copies = defaultdict[Level, list[_Copy]](list)
    for place, updates in found.items():
        operator = next(iter(updates)).update.operator
        is_crowded = sum(updates.values()) >= _UPDATES_A_CELL * place.level.most_cells
        if is_crowded and _suits(operator, place, schedule) and effects.only_accumulates(place, operator):
            copies[place.level].append(_Copy(place, operator, list(updates)))
    return copies.values()


def _suits(operator: str, place: Place, schedule: Schedule) -> bool:
    """A CPU's lanes only add to scratch memory. A product of floats could overflow apart from its cell."""
    return operator == "add" or not (schedule.lockstep or (operator == "mul" and place.dtype.is_float))


class _Copy:
    def __init__(self, place: Place, operator: str, updates: list[Op]) -> None:
        self._place, self._operator, self.updates = place, operator, updates
        self._extents = [high for _, high in place.level.bounds.values()]
        self._cells = math.prod(self._extents)
        self.size = -(-self._cells * place.dtype.size // 16) * 16
        self._start: Pointer

    def _at(self, cell: Value) -> Pointer:
        return self._start.at(cell, self._place.dtype.size)

    def clear(self) -> None:
        self._start = scratch(self.size)
        with lanes(self._cells) as cell:
            self._at(cell).store(identity(self._operator, self._place.dtype), region=self)

    def update(self, indices: list[Value], operand: Value) -> None:
        place, cell = self._place, int32(0)
        is_inside = place.contains(indices)
        with when(~is_inside):
            message, values = place.outside(indices)
            current().emit("report", args=tuple(x.op for x in values), attr=message.of_stray_write())
        for x, first, extent in zip(indices, place.shift, self._extents, strict=True):
            cell = cell * extent + int32(x - first)
        with when(is_inside):  # A branch, since vector lanes that rest still add zero beside one that runs.
            self._at(cell).atomic(self._operator, operand, region=self)

    def flush(self) -> None:
        place, current().span = self._place, self.updates[0].span
        with lanes(self._cells) as cell:
            total = self._at(cell).load(place.dtype, region=self)
            with when(differ_in_bits(total, identity(self._operator, place.dtype))):
                coordinates = zip(unravel(cell, self._extents), place.shift, strict=True)
                place.update([x + first for x, first in coordinates], self._operator, total)


class _Redirector(Rewriter):
    def __init__(self, copies: list[_Copy]) -> None:
        super().__init__()
        self._copy_of = {op: copy for copy in copies for op in copy.updates}

    def rewrite(self, op: Op) -> Op | None:
        if op not in self._copy_of:
            return self.copy(op)
        *indices, operand = self.operands(op)
        self._copy_of[op].update(indices, operand)
        return None
