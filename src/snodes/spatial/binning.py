"""What `Bins.update` does. It is one list of launches, and the host reads nothing back."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from snodes.errors import ArgumentError, OutOfRangeError
from snodes.fields.field import Field
from snodes.fields.transfer import shorten_lists
from snodes.frontend.context import report
from snodes.ir.builder import current
from snodes.ir.statements import int32, when
from snodes.ir.types import i32, i64
from snodes.ir.values import NUMBERS, Value, cast, select, value
from snodes.layout.domains import Binned, IndexBox
from snodes.layout.kinds.dynamic import Dynamic, Length, lists_holding
from snodes.layout.status import Hole, Message, Workspace
from snodes.runtime.compiled import Routines
from snodes.runtime.interrupts import uninterrupted
from snodes.runtime.session import LOCK, session
from snodes.runtime.trees import release_buffers, when_dropped
from snodes.spatial.carrying import Carrier
from snodes.spatial.locating import Locator
from snodes.spatial.sorting import TICKET_BYTES, Sorter

_FARTHEST = 2**30
_UNSETTLED = -1


class Binning:
    def __init__(self, locator: Locator, extents: Sequence[int], offset: Sequence[int], carry: Any) -> None:
        self.locator, self.routines = locator, Routines("Bins")
        self.carrier = None if carry is None else Carrier(locator.x, carry)
        self.sorter = Sorter(extents, offset, locator.length)
        self.true_cells = Workspace("cells")
        """With a periodic axis, each particle's cell before it was wrapped."""
        self._device = session()
        self._device.allocate(self.true_cells, 0)
        self.destroy = when_dropped(self, release_buffers, self.true_cells)
        self.agreed: bool | None = None
        """Whether the next update reorders, where several ranks have settled that."""
        self._list: Dynamic | None = next(iter(lists_holding([locator.x.snode._level])), None)
        self._count: int | None = 0
        self._is_sorted, self._errors_seen = False, self._device.queue.errors

    @property
    def count(self) -> int:
        with LOCK:
            return self.sorter.read(self.sorter.totals.placed) if self._count is None else self._count

    @property
    def is_sorted(self) -> bool:
        """On a GPU, an update may turn out later to have failed."""
        if self._errors_seen != self._device.queue.errors:
            self._errors_seen = self._device.queue.errors
            self._is_sorted = self._is_sorted and bool(self.sorter.peek(self.sorter.totals.is_sorted))
        return self._is_sorted

    def is_disordered(self) -> bool:
        totals = self.sorter.totals
        return (
            not self.sorter.read(totals.was_moved) or self.sorter.read(totals.disorder_left) > self.count // 2
        )

    def _count_error(self) -> str:
        return f"`count` must be an integer from 0 to {self.locator.length}, or a 0-D field of one, not "

    def _checked(self, count: Any) -> int:
        if (
            not isinstance(count, NUMBERS)
            or isinstance(count, float)
            or not 0 <= count <= self.locator.length
        ):
            raise ArgumentError(f"{self._count_error()}{count!r}")
        return int(count)

    def particles(self, count: Any) -> int:
        """The number that `count` stands for."""
        if count is None:
            return int(self.locator.x[()].length()) if self._list else self.locator.length
        return self._checked(count[None] if isinstance(count, Field) and count.shape == () else count)

    def update(self, count: Any, keep: Field | None) -> None:
        def apart(agreed: int | None) -> None:
            with self._device.off_tape():
                self.agreed = None if agreed is None else bool(agreed)
                self._update(count, keep)

        if not self._device.tape:
            return self._update(count, keep)
        with LOCK:
            self._device.tape.sort(self, apart, count, keep)

    def _update(self, count: Any, keep: Field | None) -> None:
        is_field = isinstance(count, Field) and count.shape == () and len(count._components) == 1
        if (is_field and count._components[0].dtype.is_integer) or (count is None and self._list):
            source, total = count, _UNSETTLED
        else:
            source, total = self, self.particles(count)
        counter = source._places()[0] if isinstance(source, Field) else None
        key = ("update", total == _UNSETTLED, counter, None if keep is None else keep._places()[0])
        with LOCK, uninterrupted:
            agreed, self.agreed = _UNSETTLED if self.agreed is None else int(self.agreed), None
            self._count, self._is_sorted = None, False
            self.sorter.clear()
            self.routines.run(key, partial(self._emit_update, source, keep), (i32, total), (i32, agreed))
            self._count, self._is_sorted = None if keep or total == _UNSETTLED else total, True

    def _emit_count(self, source: Any, given: Value) -> Value:
        """No launch changes it before the last that needs it."""
        if isinstance(source, Field):
            return cast(source._places()[0].read([], unchanging=True), i64)
        head = self._list
        return Value(current().pure("query", i32, (), Length(head, ()))) if source is None and head else given

    def _emit_update(self, source: Any, keep: Field | None, given: Value, agreed: Value) -> None:
        sorter, carrier, locator = self.sorter, self.carrier, self.locator
        asked = self._emit_count(source, given)
        count = locator.clamped(asked)
        sizes = {sorter.tickets: TICKET_BYTES, sorter.domain.order: Binned.ENTRY_BYTES}
        sizes |= {carrier.spare: carrier.spare_bytes} if carrier else {}
        sizes |= {self.true_cells: 4 * locator.rank} if any(locator.periods) else {}
        has_room = value(True)
        for space, size in sizes.items():
            has_room &= space.holds(cast(count, i64) * size)

        def start() -> None:
            sorter.start_totals(count)
            if isinstance(source, Field):
                report(Message((self._count_error(), Hole(i64)), ArgumentError), [asked], asked != count)
            for space, size in sizes.items():
                space.ask_for(cast(count, i64) * size)

        with IndexBox().and_once(select(has_room, count, int32(0)), start) as particle:
            self._enter(particle, keep)
        sorter.scan_and_place(count)
        if carrier:
            self._emit_carrying(carrier, source if keep else None, bool(keep), agreed)
        if any(locator.periods):
            with IndexBox().parallel([sorter.total()]) as [particle]:
                for axis, x in enumerate(locator.floored(locator.position(particle))):
                    (self.true_cells.start.at(particle, 4 * locator.rank) + 4 * axis).store(cast(x, i32))

    def _enter(self, particle: Value, keep: Field | None) -> None:
        locator, sorter = self.locator, self.sorter
        kept = value(True) if keep is None else keep._at([locator.index(particle)]) != 0
        position = locator.position(particle)
        floored, fits = locator.floored(position), value(True)
        sides = zip(floored, sorter.level.bounds.values(), sorter.domain.shift, locator.periods, strict=True)
        for x, (low, high), by, period in sides:
            low, high = (
                (-_FARTHEST, _FARTHEST) if period else (max(low + by, -_FARTHEST), min(high + by, _FARTHEST))
            )
            fits &= (x >= low) & (x < high)
        numbers = [part for x in position for part in (", ", Hole(x.dtype, "g"))][1:]
        parts = ("particle ", Hole(i32), " is at [", *numbers, "], which is not finite or is too far out")
        report(Message(parts, OutOfRangeError), [locator.index(particle), *position], kept & ~fits)
        cell = [Value(current().pure("convert", i32, (x.op,))) for x in floored]
        sorter.enter(particle, lambda: locator.wrapped(cell), kept & fits)

    def _emit_carrying(self, carrier: Carrier, count: Any, removes: bool, agreed: Value) -> None:
        """Particles move when some are removed, or once their order has cost about what moving would."""
        sorter, totals = self.sorter, self.sorter.totals
        placed, disorder = sorter.placed(), sorter.disorder()
        has_shrunk = placed < sorter.total()
        moves = has_shrunk | select(agreed == _UNSETTLED, disorder > placed // 2, agreed != 0)

        def finish() -> None:
            totals.disorder_left.write([], select(moves, 0, disorder))
            totals.has_moved.write([], cast(moves, i32))
            totals.was_moved.update([], "max", cast(moves, i32))
            if isinstance(count, Field):
                with when(has_shrunk):
                    count._places()[0].write([], placed)

        carrier.reorder(sorter, select(moves, placed, int32(0)), finish)
        for head in carrier.lists if removes else ():
            shorten_lists(head, select(has_shrunk, placed, int32(i32.high)))

    def recount(self, total: int, count: Any) -> None:
        """For after particles have come and gone. `count` is as for `update`."""
        assert self.carrier is not None
        self._count, self._is_sorted = total, False
        self.sorter.write(self.sorter.totals.placed, total)
        if isinstance(count, Field):
            count[None] = total
        for head in self.carrier.lists:
            self.routines.run(("shrink", head), partial(shorten_lists, head), (i32, total))
