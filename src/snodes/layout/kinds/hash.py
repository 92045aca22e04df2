"""An open-addressed table from signed coordinates to slots, so the domain needs no size.

An entry is a 64-bit key and a slot. A key stays when its cell is deactivated, until the table is
cleared or rebuilt. Probing never wraps: the table has `_PROBES` spare entries at its end.
"""

from __future__ import annotations

from collections.abc import Collection

from snodes.errors import LayoutError
from snodes.ir.statements import Pointer, Variable, block, int32, leave, otherwise, parameter, serial, when
from snodes.ir.types import i32, i64, u32, u64
from snodes.ir.values import Scalar, Value, cast, constant, maximum
from snodes.layout.kinds.pointer import claim, drop
from snodes.layout.level import Level, Load, Step
from snodes.layout.lifetime import Lifetime
from snodes.layout.pool import KEYS, Count

_ENTRY_BYTES, _SLOT = 16, 8
_ENTRIES_A_BLOCK = 4
_PROBES = 128
"""With a quarter of the entries in use, a run this long has a chance of about 1e-35."""


class Hash(Level):
    kind = "hash"
    sparse = pooled = relinks = searches = names_suspects = True

    def __init__(self, layout: Lifetime, parent: Level, axes: Collection[int]) -> None:
        if parent.parent is not None:
            raise LayoutError("a hash node can sit only under the root")
        self._bits = min(63 // len(axes), 31)
        super().__init__(layout, parent, dict.fromkeys(axes, 1))

    def _bounds(self, above: dict[int, tuple[int, int]]) -> dict[int, tuple[int, int]]:
        reach = 1 << (self._bits - 1)
        return dict.fromkeys(self.sizes, (-reach, reach))

    def container_bytes(self) -> int:
        return self.table_bytes(0)

    def container_bytes_now(self) -> Scalar:
        return self.table_bytes(cast(parameter(self.pool.capacity), i64))

    def table_bytes(self, capacity: Count) -> Count:
        return (capacity * _ENTRIES_A_BLOCK + _PROBES) * _ENTRY_BYTES

    def container_alignment(self) -> int:
        return 8

    def _start(self, container: Pointer, step: Step) -> tuple[Value, Pointer]:
        """The key, which is never zero, and the first entry to try."""
        key = constant(u64, 1)
        for x in step.coordinates.values():
            key = (key << self._bits) | cast(cast(x, u32) & ((1 << self._bits) - 1), u64)
        mixed = key * 0x9E3779B97F4A7C15
        mixed = ((mixed ^ (mixed >> 32)) * 0xD6E8FEB86659FD93) >> 32
        entry = (mixed * cast(parameter(self.pool.capacity), u64)) >> 30
        return key, container.at(cast(entry, i64), _ENTRY_BYTES)

    def _find(self, container: Pointer, step: Step, load: Load) -> tuple[Pointer, Value]:
        key, first = self._start(container, step)
        probe, held = Variable(int32(0)), Variable(load(first, u64))
        with block("loop") as search:
            with when((held == key) | (held == 0) | (probe == _PROBES - 1)):
                leave(search)
            probe.set(probe + 1)
            held.set(load(first.at(probe, _ENTRY_BYTES), u64))
        return first.at(probe, _ENTRY_BYTES) + _SLOT, held == key

    def _insert(self, container: Pointer, step: Step) -> tuple[Pointer, Value]:
        key, first = self._start(container, step)
        found = Variable(int32(-1))
        with serial(int32(0), _PROBES) as probe:
            entry = first.at(probe, _ENTRY_BYTES)
            held = Variable(entry.load(u64, coherent=True))
            with when(held == 0):
                with when(self.pool.is_starved()):
                    leave(probe)
                held.set(entry.compare_and_swap(constant(u64, 0), key))
                keys = self.pool.counter(KEYS).atomic("add", int32(1), held == 0, crowded=True)
                with when(keys // 2 >= parameter(self.pool.capacity)):  # Stale keys are making runs long.
                    self.pool.starve()
            with when((held == 0) | (held == key)):
                found.set(probe)
                leave(probe)
        return first.at(found, _ENTRY_BYTES) + _SLOT, found >= 0

    def lookup(self, container: Pointer, step: Step, load: Load) -> Value:
        link, present = self._find(container, step, load)
        return maximum(load(link, i32), int32(0)) * cast(present, i32)

    def activate(self, container: Pointer, step: Step) -> Value:
        link, has_room = self._insert(container, step)
        slot = Variable(int32(0))
        with when(has_room):
            slot.set(claim(link, step))
        with otherwise():
            self.pool.starve()
        return slot.get()

    def deactivate(self, container: Pointer, step: Step, is_contested: bool) -> None:
        link, present = self._find(container, step, lambda at, dtype: at.load(dtype, coherent=True))
        drop(link, self, present)

    def link(self, container: Pointer, step: Step, slot: Value) -> None:
        link, has_room = self._insert(container, step)
        link.store(slot, has_room)
