"""`Bins.update` under a tape. Its derivative is the reordering that it makes, if it makes one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from snodes.ad.entries import Entry, Walk
from snodes.ad.footprints import CELLS, HELD, Touch, activity, in_level, whole
from snodes.ad.snapshots import Store
from snodes.errors import GradientError
from snodes.fields.derivatives import twin_of
from snodes.fields.field import Field
from snodes.ir.statements import int32, when
from snodes.ir.values import Value, select
from snodes.layout.domains import IndexBox
from snodes.layout.level import Level
from snodes.layout.storage import Place, places_in
from snodes.spatial.binning import Binning


def _of_levels(levels: list[Level], mask: int) -> list[Touch]:
    sparse = [x.path[0] for x in levels if any(each.sparse for each in x.path)]
    return [*map(in_level, levels), *(activity(top, mask) for top in sparse)]


class Sort(Entry):
    """As an entry, it is a sort that moves nothing. `update` takes 0 to say so, or None."""

    def __init__(self, binning: Binning, update: Callable[[int | None], None], count: Any, keep: Any) -> None:
        self.binning, self.update, self.removes = binning, update, bool(keep and binning.carrier)
        self._counts = [count._places()[0].level] if isinstance(count, Field) else []
        self._keep, self.repetition = keep, (binning, binning.sorter.domain.order, id(keep), *self._counts)

    def writes(self) -> list[Touch]:
        sorter = self.binning.sorter
        buffers = sorter.domain.order, sorter.domain.batches, sorter.totals.buffer, sorter.tickets
        return [
            activity(sorter.level.path[0], CELLS | HELD),
            *map(whole, (*buffers, self.binning.true_cells)),
        ]

    def reads(self) -> list[Touch]:
        fields = (each for each in (self.binning.locator.x, self._keep) if each)
        levels = dict.fromkeys(place.level for each in fields for place in each._places())
        return _of_levels([*levels, *self._counts], CELLS | HELD)

    def moved(self) -> list[Touch]:
        """What it writes too, if it moves the particles."""
        assert self.binning.carrier
        return _of_levels(self.binning.carrier.levels + self._counts, CELLS | HELD)

    def has_moved(self) -> bool:
        return bool(self.binning.sorter.read(self.binning.sorter.totals.has_moved))

    def run(self, store: Store | None, is_replay: bool = False) -> None:
        self.update(0)
        if is_replay and self.removes and self.has_moved():
            raise GradientError(
                "as `ad.repeat` ran a step again, rounding made `Bins` remove a particle that it had kept; "
                "use a plain loop, or remove particles outside the tape"
            )

    def run_with_duals(self, walk: Walk) -> None:
        self.update(None)
        if self.binning.carrier:
            Reordering(self).carry(walk, "dual")


class Reordering(Entry):
    """Follows a sort that has moved the particles."""

    is_reproducible = False

    def __init__(self, sort: Sort) -> None:
        self._sort = sort

    def needs(self) -> list[Touch]:
        return self._sort.writes()

    def back(self, walk: Walk) -> None:
        self.carry(walk, "grad")

    def carry(self, walk: Walk, kind: str) -> None:
        binning = self._sort.binning
        assert binning.carrier
        if places := tuple(x for x in places_in(*binning.carrier.levels) if x in walk.active):
            with walk.store.device.off_tape():
                binning.routines.run((kind, places), lambda: _emit(binning, places, kind))


def _emit(binning: Binning, places: tuple[Place, ...], kind: str) -> None:
    """Past the particles that are kept, an array holds what it held, and a list nothing."""
    sorter, first = binning.sorter, int32(places[0].shift[0])
    ours, spare = ({x: twin_of(x.level, each).places[x] for x in places} for each in (kind, "spare"))
    for place in (*ours.values(), *spare.values()):
        place.level.layout.use()
    count = select(sorter.totals.has_moved.read([], unchanging=True) != 0, sorter.total(), int32(0))

    def left(place: Place, particle: Value) -> Value:
        stays = (particle >= sorter.placed()) & (place.level.keeper is None)
        return select(stays, ours[place].read([particle + first]), 0)

    with IndexBox().parallel([count]) as [particle]:
        is_kept, entry = sorter.entry_of(particle)
        for place in places:
            if kind == "grad":
                found = select(is_kept, ours[place].read([entry + first]), 0) + left(place, particle)
                spare[place].write([particle + first], found)
                continue
            with when(is_kept):
                spare[place].write([entry + first], ours[place].read([particle + first]))
            with when(particle >= sorter.placed()):
                spare[place].write([particle + first], left(place, particle))
    with IndexBox().parallel([count]) as [particle]:
        for place in places:
            ours[place].write([particle + first], spare[place].read([particle + first]))
