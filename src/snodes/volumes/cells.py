"""Lists of items by the cells that they reach, kept in one sparse field that every tool uses in turn."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from typing import Annotated, Any

import snodes as sn
from snodes.runtime.session import LOCK, session
from snodes.volumes.grids import IVEC3, Array, Template, on_device
from snodes.volumes.outline import Host, refuse_too_many

_kept: weakref.WeakKeyDictionary[Any, Cells] = weakref.WeakKeyDictionary()


class Cells:
    """A tool calls `note` for each item and cell. For lists, `make_room` follows, and then `enter`."""

    def __init__(self) -> None:
        self.count, self.end = sn.field(sn.i32), sn.field(sn.i32)
        self._top = sn.FieldsBuilder().hash(sn.ijk)
        self._top.pointer(sn.ijk, 8).pointer(sn.ijk, 8).dense(sn.ijk, 4).place(self.count, self.end)

    @sn.func
    def note(self, cell: Any) -> None:
        self.count[cell] += 1

    @sn.func
    def note_box(self, low: Any, high: Any) -> None:
        """Of the leaves that have any of these voxels. It does not count."""
        low, high = sn.cast(low >> 3, sn.i32), sn.cast(high >> 3, sn.i32)
        for x, y, z in sn.ndrange((low.x, high.x + 1), (low.y, high.y + 1), (low.z, high.z + 1)):
            self.count[x, y, z] = 1

    @sn.kernel
    def _note_boxes(self, lows: Array, highs: Array) -> None:
        for n in lows:
            self.note_box(lows[n], highs[n])

    def note_boxes(self, lows: Host, highs: Host) -> None:
        refuse_too_many(((highs >> 3) - (lows >> 3) + 1.0).prod(axis=1).sum() / 64)
        self._note_boxes(on_device(lows, IVEC3), on_device(highs, IVEC3))

    @sn.kernel
    def _list(self, out: Array) -> int:
        found = 0
        for cell in sn.grouped(self.count):
            if self.count[cell]:
                row = sn.atomic_add(found, 1)
                if row < out.shape[0]:
                    out[row] = cell
        return found

    def leaves(self) -> Host:
        """The origins of the leaves that were noted."""
        refuse_too_many(count := self._list(sn.ndarray(IVEC3, 0)))
        self._list(cells := sn.ndarray(IVEC3, count))
        return cells.to_numpy().astype("i8") * 8  # type: ignore[no-any-return]

    @sn.kernel
    def _number(self) -> Annotated[Any, sn.i64]:
        total = sn.i64(0)
        for cell in sn.grouped(self.count):
            if self.count[cell]:
                self.end[cell] = sn.cast(sn.atomic_add(total, self.count[cell]), sn.i32)
        return total

    def make_room(self, element: Any) -> Any:
        """An array for the items of all the lists."""
        if (total := self._number()) >= 2**31:
            raise sn.OutOfMemoryError(f"{total:,} pairs of an item and a cell are too many")
        return sn.ndarray(element, total)

    @sn.func
    def enter(self, items: Template, cell: Any, item: Any) -> None:
        sn.no_activate(self._top)
        items[sn.atomic_add(self.end[cell], 1)] = item

    @sn.func
    def rows(self, cell: Any) -> Any:
        """Where a cell's list starts and stops among the items."""
        return self.end[cell] - self.count[cell], self.end[cell]


@contextlib.contextmanager
def scratch() -> Iterator[Cells]:
    with LOCK:
        if session() not in _kept:
            _kept[session()] = Cells()
        try:
            yield (cells := _kept[session()])
        finally:
            cells._top.deactivate_all()
