"""What a tape records: launches of kernels, clears, and functions with a gradient of their own."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from snodes.ad.arrays import Held
from snodes.ad.flow import LOCALS
from snodes.ad.footprints import CELLS, HELD, Footprint, Touch, activity
from snodes.ad.pieces import Derived, Piece, Storages
from snodes.ad.snapshots import Snapshot, Store
from snodes.ad.stacks import stacks
from snodes.fields.derivatives import Twin, twins_in
from snodes.ir.nodes import Parameter
from snodes.ir.types import Number
from snodes.layout.level import Level
from snodes.layout.storage import Array, Column, SharedCell, Storage
from snodes.runtime.device import Device
from snodes.runtime.program import Program
from snodes.runtime.trees import tree_of

Feeds = Iterable[tuple[Hashable, Iterable[Hashable]]]
"""Each thing that is written, and those that its values depend on. A thing is a storage, or an ndarray."""


class Walk:
    """One pass through the entries. `active` are the things that have derivatives."""

    def __init__(self, store: Store, active: set[Hashable], is_bare: bool = False) -> None:
        self.store, self.active, self.is_bare = store, active, is_bare
        self.following: set[Twin] = set()
        """The twins that are active wherever their originals are."""
        self.choices: dict[Hashable, Derived | None] = {}

    def follow(self, twins: Iterable[Twin]) -> None:
        for twin in twins:
            if twin.is_sparse and twin.kind == "grad" and twin not in self.following:
                twin.follow()
                self.following.add(twin)

    def restore(self, snapshots: Sequence[Snapshot]) -> None:
        self.store.restore(snapshots)
        if self.following and (tops := {each.extent for each in snapshots}):
            self.following = {twin for twin in self.following if twin.original.path[0] not in tops}


class Entry:
    """As it stands, it does nothing."""

    is_users = True
    is_reproducible = True
    """Whether running it again from the same state gives the same, to rounding."""
    likeness: Hashable = None
    """Entries with the same one have the same `feeds`."""
    repetition: Hashable = None
    """Those with the same one, unless it is None, also touch the same memory."""

    def writes(self) -> list[Touch]:
        return []

    def reads(self) -> list[Touch]:
        return []

    def needs(self) -> list[Touch]:
        """What `back` reads."""
        return []

    def feeds(self) -> Feeds:
        return ()

    def run(self, store: Store | None, is_replay: bool = False) -> None:
        """With a store, `back` is to follow."""

    def back(self, walk: Walk) -> None:
        """For when what it `needs` is as it was before `run`."""

    def run_with_duals(self, walk: Walk) -> None:
        self.run(None)


class Call(Entry):
    """One task of a kernel. If it `stops`, what it writes counts as constant. `kept` holds its trees."""

    def __init__(
        self,
        device: Device,
        piece: Piece,
        values: dict[Parameter, Number],
        arrays: dict[Array, Held],
        draw: int,
        stops: bool,
        kept: Any,
    ) -> None:
        self._device, self._piece, self._values, self._arrays = device, piece, values, arrays
        self._draw, self._stops, self._kept = draw, stops, kept
        self.is_reproducible = piece.is_reproducible
        self.likeness = piece, stops, *[each.owner for each in arrays.values()]
        self.repetition = None if arrays else (piece, *values.values())
        self._log: list[Snapshot] = []

    def _touches(self, footprint: Footprint) -> list[Touch]:
        touches, rows = footprint.at(self._values)
        return touches + [self._arrays[x].touch(box, len(x.extents)) for x, box in rows if x in self._arrays]

    def writes(self) -> list[Touch]:
        return self._touches(self._piece.writes)

    def reads(self) -> list[Touch]:
        return self._touches(self._piece.reads)

    def needs(self) -> list[Touch]:
        return self._touches(self._piece.needs) if self._piece.flow.feeds else []

    def _thing(self, storage: Storage) -> Hashable:
        return self._arrays[storage.array].owner if isinstance(storage, Column) else storage

    def feeds(self) -> Iterator[tuple[Hashable, list[Hashable]]]:
        for output, inputs in self._piece.flow.feeds.items():
            yield self._thing(output), [] if self._stops else list(map(self._thing, inputs))

    def _launch(self, program: Program, derived: Derived | None = None) -> None:
        """It draws the same random numbers each time."""
        queue, inputs = self._device.queue, list(self._values.values())
        if derived:
            inputs += (self._arrays[array].address(kind) for array, kind in derived.shadows.arrays)
        draw, queue.draw = queue.draw, self._draw - program.draws
        try:
            self._device.run(program, inputs)
        finally:
            queue.draw = draw

    def run(self, store: Store | None, is_replay: bool = False) -> None:
        logs = store is not None and self._piece.logs
        self._launch(self._piece.program(logs, is_replay))
        if store and logs:
            self._log = store.save([stacks().log])

    def _chosen(self, active: set[Hashable]) -> tuple[Storages, Storages]:
        feeds = self._piece.flow.feeds
        outputs = frozenset(each for each in feeds if self._thing(each) in active)
        inputs = (each for output in outputs for each in feeds[output] if self._thing(each) in active)
        return frozenset(() if self._stops else inputs), outputs

    def back(self, walk: Walk) -> None:
        if self.likeness not in walk.choices:
            inputs, outputs = self._chosen(walk.active)
            walk.choices[self.likeness] = (
                self._piece.adjoint(inputs, outputs, walk.is_bare) if outputs else None
            )
        if derived := walk.choices[self.likeness]:
            walk.store.restore(self._log)
            walk.follow(derived.shadows.twins)
            self._launch(derived.program, derived)
            walk.following.difference_update(derived.shadows.twins if derived.shrinks else ())

    def run_with_duals(self, walk: Walk) -> None:
        if (key := (self.likeness, len(walk.active))) not in walk.choices:
            feeds = list(self.feeds())
            while found := {output for output, x in feeds if not walk.active.isdisjoint(x)} - walk.active:
                walk.active |= found
            inputs, outputs = self._chosen(walk.active)
            # Another kernel's locals have been in the same memory, and left their duals.
            outputs |= {each for each in self._piece.flow.feeds if isinstance(each, SharedCell)}
            walk.choices[key] = self._piece.with_duals(inputs, outputs) if outputs else None
        derived = walk.choices[key]
        self._launch(derived.program if derived else self._piece.program(), derived)


class LocalsOfCall(Call):
    """For `kernel.grad`. It runs only as far as to work out the locals that the kernel's tasks share."""

    def writes(self) -> list[Touch]:
        return [each for each in super().writes() if each.key is LOCALS["own"]]

    def needs(self) -> list[Touch]:
        return self.reads()

    def run(self, store: Store | None, is_replay: bool = False) -> None:
        if self.writes():
            self._launch(self._piece.program(only_locals=True))


class Clear(Entry):
    def __init__(self, device: Device, level: Level) -> None:
        self._device, self._level, self._tree = device, level, tree_of(level.layout)
        self.is_reproducible, self.repetition = not level.layout.holds_derivatives, level

    def writes(self) -> list[Touch]:
        tops = self._level.path[:1] or self._level.children
        return [activity(top, CELLS | HELD) for top in tops if self.is_reproducible]

    def _clear(self, level: Level) -> None:
        with self._device.off_tape():
            self._device.clear(level)

    def run(self, store: Store | None, is_replay: bool = False) -> None:
        self._clear(self._level)

    def _clear_twins(self, walk: Walk, kind: str) -> None:
        for twin in twins_in(self._tree, kind):
            if self._level in twin.levels and twin.tree.layout.sealed:
                self._clear(twin.levels[self._level])
                walk.following.discard(twin)

    def back(self, walk: Walk) -> None:
        self._clear_twins(walk, "grad")

    def run_with_duals(self, walk: Walk) -> None:
        self.run(None)
        self._clear_twins(walk, "dual")


class Replaced(Entry):
    """Follows the entries of a function whose gradient is the user's, and stands for them."""

    is_reproducible = False

    def __init__(self, parts: list[Entry], gradient: Callable[[Walk], None]) -> None:
        self._parts, self.back, self.likeness = parts, gradient, self  # type: ignore[method-assign,assignment]

    def needs(self) -> list[Touch]:
        return [touch for each in self._parts for touch in (*each.reads(), *each.writes())]

    def feeds(self) -> Feeds:
        """What the user's function does is not known."""
        pairs = [pair for each in self._parts for pair in each.feeds()]
        inputs = {each for _, found in pairs for each in found}
        return [(output, inputs) for output, _ in pairs]
