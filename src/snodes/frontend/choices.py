"""The entry of a vector or a matrix that an index picks when the kernel runs.

An access tests the index against each position. For a long vector, `passes/arrays.py` then finds those tests.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from snodes.errors import OutOfRangeError
from snodes.frontend.context import compilation, report
from snodes.frontend.races import picking_entry
from snodes.frontend.references import Local, Reference, as_reference
from snodes.ir.nodes import FEWEST_IN_ARRAY, Op
from snodes.ir.statements import Variable, when
from snodes.ir.types import DType, i32
from snodes.ir.values import COMBINE, Scalar, Value, cast, constant, select, value, within
from snodes.layout.status import Message


def chosen(entries: Sequence[Any], index: Value, picks_row: bool) -> Chosen:
    """Where the entries are each a choice along the other axis, a large matrix is one long vector."""
    first, ranges = entries[0], [(index, len(entries))]
    if not all(isinstance(x, Chosen) and x.is_at_same_index(first) for x in entries):
        return Chosen(entries, index, ranges)
    rows = [each.entries for each in entries]
    flat = [x for row in (rows if picks_row else zip(*rows, strict=True)) for x in row]
    if len(flat) < FEWEST_IN_ARRAY or any(map(_is_shared, flat)):
        return Chosen(entries, index, ranges)
    axes = [*ranges, (first.index, len(first.entries))]
    (row, height), (column, width) = axes if picks_row else axes[::-1]
    position = cast(row, i32) * width + cast(column, i32)
    is_inside = within(row, height) & within(column, width)
    return Chosen(flat, select(is_inside, position, constant(i32, -1)), ranges + first.ranges)


def _is_shared(entry: Any) -> bool:
    return isinstance(entry, Reference) and (not isinstance(entry, Local) or entry.is_contended)


class Chosen(Reference):
    """`ranges` has each index that the program gave, with its extent."""

    __slots__ = ("entries", "index", "ranges")

    def __init__(self, entries: Sequence[Any], index: Value, ranges: list[tuple[Value, int]]) -> None:
        self.entries, self.index, self.ranges = entries, index, ranges

    def is_at_same_index(self, other: Chosen) -> bool:
        return self.index.op is other.index.op and len(self.entries) == len(other.entries)

    @property
    def dtype(self) -> DType:
        return value(self.entries[0]).dtype

    @property
    def local(self) -> Local | None:
        return as_reference(self.entries[0]).local

    def _check(self) -> None:
        for index, extent in self.ranges:
            message = Message.at_index(OutOfRangeError, "index ", [index], f" is outside [0:{extent}]")
            report(message, [index], ~within(index, extent))

    @property
    def op(self) -> Op:
        if compilation().debug:
            self._check()
        result = constant(self.dtype, 0)
        with picking_entry(self.index.op):
            for position, entry in enumerate(self.entries):
                result = select(self.index == position, entry, result)
        return result.op

    def _each(self) -> Iterator[Reference]:
        self._check()
        for position, entry in enumerate(self.entries):
            target = as_reference(entry)
            with when(self.index == position), picking_entry(self.index.op):
                yield target

    @property
    def _may_become_an_array(self) -> bool:
        are_private = all(isinstance(x, Local) and not x.is_contended for x in self.entries)
        is_long = len(self.entries) >= FEWEST_IN_ARRAY
        return is_long and are_private and len({x.dtype for x in self.entries}) == 1

    def set(self, new: Scalar) -> None:
        if self._may_become_an_array:
            new = Value(self.entries[0].converted(new).op)
        for entry in self._each():
            entry.set(new)

    def modify(self, operator: str, operand: Scalar) -> Value:
        if self._may_become_an_array:
            self.set(COMBINE[operator](before := Value(self.op), cast(operand, self.dtype)))
            return before
        old = Variable(constant(self.dtype, 0))
        for entry in self._each():
            old.set(entry.modify(operator, operand))
        return old.get()
