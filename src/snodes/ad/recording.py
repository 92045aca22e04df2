"""A list of entries, with what each destroyed, and the way back through it.

Before an entry runs, the memory that it writes is saved, but only if this entry's adjoint or an earlier one's
reads there. Under `repeat`, entries go into *segments*. A segment saves each piece of memory once, as it
first writes it, and on the way back it is run again as a recording of its own. It ends once that recording
would take what all the segments save, as far as it can foresee. So n steps take memory as the root of n.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from snodes.ad.entries import Entry, Walk
from snodes.ad.footprints import Extent, Needs, Span, Touch
from snodes.ad.snapshots import Snapshot, Store, joined
from snodes.ad.sorts import Reordering, Sort
from snodes.layout.buffers import Buffer

_SHORTEST_SEGMENT = 1 << 20
"""In bytes. Below this there is no memory to be saved."""


class Item(NamedTuple):
    entry: Entry
    saved: list[Snapshot]


class Segment:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.saved: list[Snapshot] = []
        self.weight = 0
        """How many bytes its entries write."""
        self.weights: dict[Hashable, int] = {}
        """The same for each `repetition`."""
        self._covered: dict[object, list[Extent]] = {}

    def lacks(self, extent: Extent) -> bool:
        """Once."""
        known = self._covered.setdefault(extent.buffer if isinstance(extent, Span) else extent, [])
        if not isinstance(extent, Span):
            is_new = not known
        else:
            is_new = not any(x.start <= extent.start and extent.stop <= x.stop for x in known[-8:])  # type: ignore[union-attr]
        known += [extent] * is_new
        return is_new


class Recording:
    def __init__(self, store: Store, is_replay: bool = False, saves_all: bool = False) -> None:
        self.store, self._is_replay, self._saves_all = store, is_replay, saves_all
        self.items: list[Item | Segment] = []
        self.needs, self.recomputes = Needs(), False
        self._checkpoints = 0
        """How many bytes have been saved under `repeat`."""
        self._segments = self.weight = self.foreseen = 0
        """`weight` is that of all the segments so far, and `foreseen` what it is expected to come to."""
        self._to_save: dict[Hashable, tuple[int, list[Extent]]] = {}
        """For each `repetition`, as of some version of the needs."""

    def _open_segment(self) -> Segment | None:
        return last if self.items and isinstance(last := self.items[-1], Segment) else None

    def _is_due(self) -> bool:
        last = self._open_segment()
        if last is None:
            return True
        if last.weight <= max(self._checkpoints, _SHORTEST_SEGMENT):
            return False
        return last.weight > math.sqrt(self.foreseen * self._checkpoints / self._segments)

    def _needed(self, writes: Iterable[Touch]) -> list[Extent]:
        return [each.extent for each in writes if self._saves_all or self.needs.meet(each)]

    def _destroyed(self, entry: Entry, has_adjoint: bool) -> list[Extent]:
        key = entry.repetition if has_adjoint else None
        version, extents = self._to_save.get(key, (-1, []))
        if version != self.needs.version:
            self.needs.add(entry.needs() if has_adjoint and not self._saves_all else ())
            extents = joined(self._needed(entry.writes()))
            if key is not None:
                self._to_save[key] = self.needs.version, extents
        return extents

    def _count(self, snapshots: list[Snapshot]) -> list[Snapshot]:
        self._checkpoints += sum(copy.size for each in snapshots for copy in each.copies)
        return snapshots

    def add(self, entry: Entry, has_adjoint: bool = True, runs: bool = True) -> None:
        """Saves what the entry destroys, and runs it."""
        if self.recomputes and entry.is_reproducible and has_adjoint:
            self._add_to_segment(entry)
        else:
            saved = self.store.save(self._destroyed(entry, has_adjoint))
            self.items.append(Item(entry if has_adjoint else Entry(), saved))
        if runs:
            is_taped = has_adjoint and not self._saves_all and not self._open_segment()
            entry.run(self.store if is_taped else None, self._is_replay)

    def _add_to_segment(self, entry: Entry) -> None:
        if self._is_due():
            self.items.append(Segment())
            self._segments += 1
        segment = self._open_segment()
        assert segment
        if (key := entry.repetition) is None or key not in segment.weights:
            extents = joined(each.extent for each in entry.writes())
            self.needs.add(entry.reads())
            segment.saved += self._count(self.store.save(filter(segment.lacks, extents)))
            segment.weights[key] = sum(map(self.store.size, extents))
        segment.weight += segment.weights[key]
        self.weight += segment.weights[key]
        segment.entries.append(entry)

    def add_sort(self, sort: Sort, has_adjoint: bool) -> None:
        """The order that a sort leaves cannot be had again. So in a segment it moves particles only to remove
        some, and a move ends the segment.
        """
        is_in_segment = self.recomputes and has_adjoint and not self._is_due()
        if not sort.binning.carrier or (is_in_segment and not sort.removes):
            return self.add(sort, has_adjoint)
        self.add(sort, has_adjoint, runs=False)
        top, carried = self.store.top, self.store.save(self._needed(sort.moved()))
        sort.update(0 if is_in_segment else None)
        if not sort.has_moved():
            self.store.top = top
            return
        if segment := self._open_segment():
            segment.entries.pop()
        self.items.append(Item(Entry(), self._count(carried)))
        self.add(Reordering(sort), has_adjoint)

    def entries(self) -> Iterator[Entry]:
        for item in self.items:
            yield from item.entries if isinstance(item, Segment) else [item.entry]

    def restored(self) -> list[Extent]:
        """All that `back` changes."""
        return [each.extent for item in self.items for each in item.saved]

    def needed(self) -> list[Extent]:
        """All that it reads, and more."""
        return [
            Span(x.buffer) if isinstance(x, Span) else x
            for key, x in self.needs.extents.items()
            if not isinstance(key, Buffer) or key not in self.store.lent
            if not isinstance(x, Span) or x.buffer in self.store.device.memory.sizes
        ]

    def back(self, walk: Walk) -> None:
        for item in reversed(self.items):
            if item.saved:
                walk.restore(item.saved[::-1])
            if isinstance(item, Item):
                item.entry.back(walk)
                continue
            top, again = self.store.top, Recording(self.store, is_replay=True)
            for entry in item.entries:
                again.add(entry)
            walk.following.clear()
            again.back(walk)
            self.store.top = top
            walk.restore(item.saved[::-1])
