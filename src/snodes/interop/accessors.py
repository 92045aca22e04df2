"""Lends a field to a user's Numba function: its walks as functions, and the call's bookkeeping."""

from __future__ import annotations

import ctypes
import gc
import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

from snodes.errors import KernelTypeError, OutOfMemoryError
from snodes.frontend.compound import StructType, Type, leaves
from snodes.frontend.ops import atomic_add
from snodes.ir.nodes import TICKS, Function, parameters
from snodes.ir.statements import Variable, int32, leave, outline, serial, when
from snodes.ir.types import i64
from snodes.ir.values import Value, cast, constant, select, value
from snodes.layout.domains import Cells
from snodes.layout.level import Pool
from snodes.layout.pool import STARVED
from snodes.layout.status import CLOCK, ERROR, FIRST_MESSAGE, Message, Reporter, record_error
from snodes.layout.storage import Place
from snodes.layout.walk import Found, Walker, activate_steps, out_of_range, shifted
from snodes.runtime.session import LOCK, session


def _find(place: Place, indices: Sequence[Value]) -> Found:
    walker = Walker(Reporter(), changing=place.level.path[:1])
    return walker.find(place.level, shifted(place.level, indices, place.shift))


def _scalar_functions(place: Place, reporter: Reporter) -> Iterator[tuple[str, Function]]:
    """`store` and `add` do nothing to a cell that is not active."""
    level, key = place.level, [i64] * len(place.shift)

    def get(*indices: Value) -> Value:
        found = _find(place, indices)
        return place.load(found.cell, found.in_range)

    def store(new: Value, *indices: Value) -> None:
        found = _find(place, indices)
        place.store(found.cell, new, found.active)

    def add(new: Value, *indices: Value) -> Value:
        found = _find(place, indices)
        return place.atomic(found.cell, "add", new, found.active)

    def activate(*indices: Value) -> Value:
        """Gives whether it wants more room."""
        goal, is_starved = shifted(level, indices, place.shift), Variable(False)
        with when(level.contains(goal)):
            is_starved.set(activate_steps(level.path[0].home.block(0), level.steps(goal)) < 0)
        return is_starved.get()

    def report(*indices: Value) -> None:
        no_room = Message.at_index(OutOfMemoryError, "no memory for ", indices, "; raise `memory_limit`")
        errors = map(reporter.number, (no_room, out_of_range(level, indices, place.shift)))
        record_error(select(place.contains(indices), *errors), indices)

    yield "is_active", outline(key, lambda *indices: _find(place, indices).active)
    yield from ((each.__name__, outline(key, each)) for each in (get, activate, report))
    yield from ((each.__name__, outline([place.dtype, *key], each)) for each in (store, add))


def _cell_functions(place: Place) -> Iterator[tuple[str, Function]]:
    """A cursor counts the cells of all blocks, in the order of their slots."""
    cells = Cells(place.level)
    pool = cells.region if isinstance(cells.region, Pool) else None

    def slot_at(cursor: Value) -> Value:
        return int32(cursor // cells.count) + 1

    def indices_at(cursor: Value) -> list[Value]:
        visit = cells.visit(cells.origin(slot_at(cursor), unchanging=False), cursor % cells.count)
        return [x + int32(by) for x, by in zip(visit.coordinates.values(), place.shift, strict=True)]

    def seek(start: Value, stop: Value) -> Value:
        cursor = Variable(stop)
        with serial(start, stop) as at:
            found = _find(place, indices_at(at))
            with when(found.active & (found.slot == slot_at(at) if pool else value(True))):
                cursor.set(at)
                leave(at)
        return cursor.get()

    def node_is_active(*cell: Value) -> Value:
        return _find(place, [x + by for x, by in zip(cell, place.shift, strict=True)]).active

    yield "node_is_active", outline([i64] * len(place.shift), node_is_active)
    yield (
        "end",
        outline(
            [], lambda: cast(pool.extent(unchanging=False) if pool else 1, i64) * constant(i64, cells.count)
        ),
    )
    yield "seek", outline([i64, i64], seek)
    for axis in range(len(place.shift)):
        yield f"index{axis}", outline([i64], lambda cursor, axis=axis: cast(indices_at(cursor)[axis], i64))


class Accessor:
    """A call holds the lock from its first `enter` to its last `_leave`, so it is like one kernel."""

    _entered: ClassVar[list[Accessor]] = []

    def __init__(
        self, places: Sequence[Place], element: Type, shape: Any, is_active: Callable[..., Any]
    ) -> None:
        """`is_active` is the public function, which a Numba function may call too."""
        here, reporter = session(), Reporter()
        if not here.backend.on_host:
            raise KernelTypeError(f"a Numba function runs on the CPU, but this field is on {here.arch}")
        if isinstance(element, StructType):
            raise KernelTypeError(
                "a Numba function takes a struct field's members, such as `x.mass`, one by one"
            )
        self._pools = list(dict.fromkeys(each.pool for p in places for each in p.level.path if each.pooled))
        self._growing = [
            x
            for x in self._pools
            if not here.pools.can_widen(x)
            and (x.level.relinks or here.pools.capacity(x) < here.pools.enough[x])
        ]
        if any(not pool.level.starts_node for pool in self._growing):
            raise KernelTypeError("a Numba function cannot take a list field under a `memory_limit`")
        functions = dict(_cell_functions(places[0]))
        for number, place in enumerate(places):
            functions |= {f"{name}{number}": each for name, each in _scalar_functions(place, reporter)}
        self._slots = parameters([op for each in functions.values() for op in each.body])
        self._arguments = (ctypes.c_int64 * len(self._slots))()
        self._first_message = here.reports.register("a Numba function", list(reporter.messages))
        extension = importlib.import_module("snodes_cpu.extension")
        self._gate = extension.register(self._grow, is_active, atomic_add)
        shapes = shape, len(places[0].shift), getattr(element, "shape", ())
        self.numba_type = extension.field_type(
            functions, self._slots, leaves(element)[0], *shapes, bool(self._growing)
        )

    def _refresh(self) -> None:
        here = session()
        special = {CLOCK: here.queue.clock + 1, FIRST_MESSAGE: self._first_message}
        self._arguments[:] = [special.get(x) or int(here.memory.values.get(x, 0)) for x in self._slots]

    def enter(self) -> tuple[int, int, Callable[[], None]]:
        """Gives the addresses of the functions' arguments and of the gate, and what to call at the end."""
        here = session()
        here.before_reading("a field in a Numba function")
        LOCK.acquire()
        self._entered.append(self)
        here.queue.growth.widen_all(filter(here.pools.can_widen, self._pools))
        for each in self._entered:
            each._refresh()
        return ctypes.addressof(self._arguments), self._gate, self._leave

    def _leave(self) -> None:
        try:
            self._entered.remove(self)
            queue = session().queue
            queue.forecast.forget()
            queue.forecast.unsorted.update(self._pools)
            if not self._entered:
                queue.growth.narrow()
                queue.take_time(TICKS)
                queue.collect()
        finally:
            LOCK.release()

    @classmethod
    def _grow(cls) -> bool:
        """Any thread calls this while the others wait. No finaliser may run: it would want the lock."""
        here, was_collecting, has_room = session(), gc.isenabled(), True
        gc.disable()
        try:
            for pool in dict.fromkeys(pool for each in cls._entered for pool in each._growing):
                if here.pools.counters(pool).is_starved:
                    here.pools.zero_counter(pool, STARVED)
                    has_room &= here.pools.grow(pool, 2)
            if not (words := here.reports.read())[ERROR]:
                here.reports.resume(words)
        finally:
            for each in cls._entered:
                each._refresh()
            if was_collecting:
                gc.enable()
        return has_room
