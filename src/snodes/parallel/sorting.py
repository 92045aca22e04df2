"""Sorting on the device.

Keys from a small range get a *counting sort*, in three launches: count the items of each key, *scan* the
counts into a range of entries for each key, and place each item in its key's range. Counting and placing are
a line or two each, and depend on where the caller keeps its counts, so only the scan is here.

Rows that must be in full order get a sorting network.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

from snodes.ir.statements import Pointer, Variable, int32, when
from snodes.ir.values import Value, maximum, value
from snodes.layout.domains import IndexBox
from snodes.layout.storage import Storage

Counts = Callable[[], AbstractContextManager[Sequence[tuple[Pointer, Value]]]]
"""Opens a serial loop over some keys. Each turn gives a few counters' addresses, and their counts."""


def scan(
    counts: Counts, reserve: Callable[[Value], Value], assign: Callable[[Pointer, Value, Value], None]
) -> Value:
    """One thread's part of a scan. Gives the greatest of its counts.

    The thread adds up its counts, and `reserve` takes that many entries with one atomic, and gives the first.
    `assign` then gets each counter with its start and its stop. The threads' parts follow each other in any
    order, which is why one launch is enough.
    """
    total, most = Variable(int32(0)), Variable(int32(0))
    with counts() as some:
        for _, count in some:
            total.set(total + count)
            most.set(maximum(most, count))
    cursor = Variable(reserve(total.get()))
    with counts() as some:
        for counter, count in some:
            assign(counter, cursor.get(), cursor + count)
            cursor.set(cursor + count)
    return most.get()


def network_masks(count: int) -> Iterator[int]:
    """The steps of a bitonic network in which every exchange goes one way, so that any length works."""
    for stage in range(max(count - 1, 0).bit_length()):
        yield from [(2 << stage) - 1, *(1 << step for step in reversed(range(stage)))]


def exchange_rows(table: Storage, count: Value, width: int, mask: Value) -> None:
    """One step of the network: puts each row of a table in order with the row `row ^ mask`."""
    columns = [int32(column) for column in range(width)]
    with IndexBox().parallel([count]) as [row], when((row < row ^ mask) & (row ^ mask < count)):
        pairs = [(table.read([row, column]), table.read([row ^ mask, column])) for column in columns]
        is_later = value(False)
        for a, b in reversed(pairs):
            is_later = (a > b) | ((a == b) & is_later)
        with when(is_later):
            for column, (a, b) in zip(columns, pairs, strict=True):
                table.write([row, column], b)
                table.write([row ^ mask, column], a)
