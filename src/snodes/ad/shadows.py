"""Where the derivatives of a task's storages are kept."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Collection, Sequence

from snodes.ad.flow import LOCALS, zeroed_by
from snodes.fields.derivatives import Twin, twin_of
from snodes.ir.nodes import Op
from snodes.ir.values import Value
from snodes.layout.level import Level
from snodes.layout.storage import Array, Column, Place, SharedCell, Storage


class Shadows:
    """A *shadow* has a storage's indices. Its kind is "grad", "dual" or "spare"."""

    def __init__(self) -> None:
        self.arrays: dict[tuple[Array, str], Array] = {}
        """A launch must be given their addresses, after its other inputs."""
        self.twins: dict[Twin, None] = {}
        self.unsettled: set[Level] = set()
        """The children of the root below which the task deactivates, or may read a cell that it has just
        activated. A gradient must get through cells that were not active before, so there it activates.
        """
        self._known: dict[tuple[Storage, str], Storage] = {}

    def of(self, storage: Storage, kind: str) -> Storage:
        if (storage, kind) not in self._known:
            self._known[storage, kind] = self._make(storage, kind)
        return self._known[storage, kind]

    def _make(self, storage: Storage, kind: str) -> Storage:
        if isinstance(storage, Place):
            self.twins[twin := twin_of(storage.level, kind)] = None
            return twin.places[storage]
        if isinstance(storage, SharedCell):
            return SharedCell(storage.dtype, storage.offset // 8, LOCALS[kind])
        assert isinstance(storage, Column)
        if ((own := storage.array), kind) not in self.arrays:
            array = Array(f"{own.data.name}.{kind}", storage.dtype, len(own.extents), len(own.columns))
            array.extents, array.may_overlap, array.family = own.extents, own.may_overlap, kind
            self.arrays[own, kind] = array
        return self.arrays[own, kind].columns[own.columns.index(storage)]

    def apart(self, storage: Storage, kind: str) -> Storage:
        """The shadow by another name, for accesses that never meet its others. So they may have tiles."""
        if (storage, f"{kind} apart") not in self._known:
            self._known[storage, f"{kind} apart"] = copy.copy(self.of(storage, kind))
        return self._known[storage, f"{kind} apart"]

    def has_finals(self) -> bool:
        return any(kind == "spare" for _, kind in self._known)

    def allocate(self) -> None:
        """A place has an offset only once its tree has memory."""
        for twin in self.twins:
            twin.tree.layout.use()
        for (storage, kind), shadow in self._known.items():
            shadow.offset = self._known[storage, kind.split()[0]].offset

    def deactivate(self, op: Op, operands: Sequence[Value], outputs: Collection[Storage], kind: str) -> None:
        """Does to the shadows what the op does to its cells."""
        for level in dict.fromkeys(place.level for place in zeroed_by(op) if place in outputs):
            self.twins[twin := twin_of(level, kind)] = None
            dataclasses.replace(op.attr, level=twin.levels[op.attr.level]).perform(operands)
