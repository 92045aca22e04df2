"""Tasks that are compiled and ready to launch."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Sequence
from functools import partial

from snodes.errors import LayoutError
from snodes.ir.nodes import Parameter, parameters
from snodes.ir.types import Number, u1
from snodes.layout.pool import CLOCK, Buffer, Pool
from snodes.layout.status import FIRST_MESSAGE, LOG, LOG_WORDS
from snodes.passes.pipeline import Demand, Plan, written_parameters
from snodes.passes.randomness import DRAW
from snodes.runtime.growth import claim_room, may_run_out, run_with_room
from snodes.runtime.interrupts import uninterrupted
from snodes.runtime.session import session


def _packer(slots: Sequence[Parameter]) -> struct.Struct:
    return struct.Struct(
        "=" + "".join(f"{'B' if p.type is u1 else p.type.code}{8 - p.type.size}x" for p in slots)
    )


class Program:
    """`inputs` get their values at each launch. Other parameters are read when memory has moved."""

    def __init__(self, name: str, plan: Plan, inputs: Sequence[Parameter] = ()) -> None:
        self.name, self.tasks, self.session = name, plan.tasks, session()
        used = parameters([op for task in self.tasks for op in task.body])
        self._draws = DRAW in used
        changing = [CLOCK, DRAW, *inputs]
        self._settled = [each for each in used if each not in changing]
        self.slots = changing + self._settled
        self._pack_inputs, self._settled_at = _packer(changing).pack_into, 8 * len(changing)
        self._arguments = (ctypes.c_int64 * len(self.slots))()
        self._first_message = self.session.reports.register(name, plan.messages)
        self._epoch = -1
        self._launch = self.session.link(self.tasks, self.slots, self._arguments).launch
        self._count = len(self.tasks)
        self._fills: dict[Pool, bool] = {}
        """The pools that this takes blocks from, and whether some task does so without counting."""
        self._hungry: list[tuple[int, dict[Pool, Demand], list[Buffer]]] = []
        """Each task that may run out of blocks: its number, its demand, and what to copy beforehand."""
        for number, task in enumerate(self.tasks):
            demand = plan.demand.get(task, {})
            is_hungry = any(may_run_out(*item) for item in demand.items())
            self._fills |= {pool: self._fills.get(pool, False) or not is_hungry for pool in demand}
            if is_hungry:
                written = [p for p in written_parameters(task) if isinstance(p, Buffer) and not p.transient]
                self._hungry.append((number, demand, written))

    def is_usable(self) -> bool:
        """Whether all the memory that it works on is still there."""
        if self._epoch == self.session.memory.epoch:
            return True
        alive = all(each.size or each is LOG for each in self._settled if isinstance(each, Buffer))
        return alive and self.session is type(self.session).current

    def _refresh(self) -> None:
        if not self.is_usable():
            raise LayoutError("this field's tree has been destroyed")
        if LOG in self._settled and not LOG.size:
            self.session.memory.allocate(LOG, 8 * LOG_WORDS, zeroed=False)
        values = [self._first_message if each is FIRST_MESSAGE else each.value for each in self._settled]
        _packer(self._settled).pack_into(self._arguments, self._settled_at, *values)
        self._epoch = self.session.memory.epoch

    def _run(self, first: int, stop: int, inputs: Sequence[Number]) -> None:
        here = self.session
        if self._epoch != here.memory.epoch:
            self._refresh()
        self._pack_inputs(self._arguments, 0, here.clock, here.draw, *inputs)
        here.clock += self._count
        self._launch(first, stop)

    def limit_demand(self, blocks: int) -> None:
        """From now on, no task takes more blocks than this from any pool. The caller knows it to be so."""
        for _, demand, _ in self._hungry:
            demand |= {pool: wanted._replace(fixed=blocks) for pool, wanted in demand.items()}

    def _run_in_stages(self, inputs: Sequence[Number]) -> None:
        first = 0
        for number, demand, written in self._hungry:
            if first < number:
                self._run(first, number, inputs)
            run_with_room(self.session, demand, written, partial(self._run, number, number + 1, inputs))
            first = number + 1
        if first < self._count:
            self._run(first, self._count, inputs)

    def run(self, inputs: Sequence[Number] = ()) -> None:
        """Launches, and on the host raises any error at once. The caller holds the lock."""
        here = self.session
        if here.timings is None:
            self._start(inputs)
        else:
            here.timings[self.name].append(here.backend.timed(partial(self._start, inputs)))
        if here.unchecked and here.backend.on_host:
            here.collect()

    def _start(self, inputs: Sequence[Number]) -> None:
        here = self.session
        if self._draws:
            here.draw = (here.draw + 1) % 2**64
        for pool, is_uncounted in self._fills.items():
            pool.has_changed = True
            if is_uncounted:
                pool.occupancy = math.inf
        head = here.reports.head
        here.unchecked = True
        if self._count > 1 or (self._hungry and not claim_room(self._hungry[0][1])):
            with uninterrupted:
                self._run_in_stages(inputs)
        else:
            self._run(0, self._count, inputs)
        if head is not None:
            here.unchecked = bool(head[0] or head[2])
