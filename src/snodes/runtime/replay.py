"""Repeats a step's calls with no Python between their launches.

Each launch gets arguments of its own, which never change. Its time and its random numbers count from two
bases on the device, and the last launch of a step moves those on. The precautions are those of the plain
loop, taken knowing nothing of what came before the step. So a halt in a replay is mended as any other: its
time says which launch of which repeat it was.
"""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from snodes.ir.nodes import TICKS, Parameter
from snodes.ir.types import Number
from snodes.layout.level import Pool
from snodes.layout.status import HALT
from snodes.runtime.backend import Step
from snodes.runtime.device import Device
from snodes.runtime.forecast import Forecast
from snodes.runtime.interrupts import uninterrupted
from snodes.runtime.program import Call, Inputs, Program
from snodes.runtime.queue import Launches, Queue, Sent

_LONGEST_BATCH, _BATCH_AFTER_A_HALT = 4096, 16
_HOST_SECONDS = 0.25
"""On the host, Ctrl-C takes effect between batches of about this long."""


class _Plan(NamedTuple):
    """One repeat, with times and draws that count from zero."""

    launches: list[Launches]
    ticks: int
    run: Callable[[int], object]
    values: dict[Parameter, Number]
    """The addresses and capacities that are frozen into it."""
    takes: set[Pool]
    may_want_room: bool


class _Batch(NamedTuple):
    """Repeats that were sent together."""

    replay: Replay
    plan: _Plan
    clock: int
    draw: int
    repeats: int

    def holds(self, time: int) -> bool:
        return 0 <= time - self.clock < self.repeats * self.plan.ticks

    def from_time(self, time: int) -> tuple[Launches, list[Sent]]:
        done, draws = (time - self.clock) // self.plan.ticks, self.replay.draws
        clock, draw = self.clock + done * self.plan.ticks, self.draw + done * draws

        def placed(each: Launches) -> Launches:
            call = each.call
            return each._replace(
                call=call._replace(clock=clock + call.clock, draw=(draw + call.draw) % 2**64)
            )

        step = list(map(placed, self.plan.launches))
        position = next(n for n, each in enumerate(step) if each.holds(time))
        self.replay.slow_down()
        rest = self._replace(draw=draw + draws, repeats=self.repeats - done - 1)
        return step[position], [*step[position + 1 :], rest]

    def send_again(self, queue: Queue) -> None:
        self.replay.send(self.repeats, self.draw, lambda: not queue.settle()[HALT])


class Replay:
    """`seconds` is how long the calls took in a plain loop. Whoever uses it holds the lock."""

    def __init__(self, device: Device, calls: Sequence[tuple[Program, Inputs]], seconds: float) -> None:
        self._device, self._queue, self._calls = device, device.queue, calls
        self.draws = sum(program.draws for program, _ in calls)
        self._visited = {x.visits for program, _ in calls for x in program.launches if x.visits}
        self._plan: _Plan | None = None
        self._epoch = -1
        self._sent: list[_Batch] = []
        """On the host, since errors were last collected."""
        self._batch, self._seconds = _LONGEST_BATCH, seconds

    def run(self, repeats: int) -> None:
        device, queue = self._device, self._queue
        if device.trace.is_on or not self._calls:  # The profiler times each launch.
            for program, inputs in (
                call for _ in range(repeats if self._calls else 0) for call in self._calls
            ):
                device.run(program, inputs)
            return

        draw, queue.draw = queue.draw, (queue.draw + repeats * self.draws) % 2**64
        self.send(repeats, draw, self._collect)
        if device.backend.on_host or device.options.debug:
            self._collect()

    def _collect(self) -> bool:
        """On the host a plain loop stops at an error, and so leaves the later random numbers undrawn."""
        queue, head = self._queue, self._device.reports.head
        if head is not None and head[HALT] and (halt := queue.settle().item(HALT)):
            for batch in (each for each in self._sent if each.holds(halt)):
                queue.draw = batch.from_time(halt)[0].call.draw
        self._sent.clear()
        queue.collect()
        return True

    def slow_down(self) -> None:
        """Whatever follows a halt is sent in vain, and one halt is often followed by more."""
        self._batch = _BATCH_AFTER_A_HALT // 2

    def send(self, repeats: int, draw: int, goes_on: Callable[[], bool]) -> None:
        """`goes_on` is called between batches, and waits for the device."""
        while repeats:
            count = min(repeats, self._batch)
            if self._device.backend.on_host:
                count = min(count, math.ceil(_HOST_SECONDS / self._seconds))
            self._batch = min(2 * self._batch, _LONGEST_BATCH)
            with uninterrupted:
                self._send_batch(count, draw % 2**64)
            repeats, draw = repeats - count, draw + count * self.draws
            if repeats and not goes_on():
                return

    def _send_batch(self, repeats: int, draw: int) -> None:
        queue, set_bases = self._queue, self._device.base_mover
        for pool in self._visited:
            queue.sort_if_due(pool, repeats)
        try:
            plan = self._current_plan()
            clock, began = queue.take_time(repeats * plan.ticks), time.perf_counter()
            set_bases.launch(0, 0, (0, clock, draw), 0, 1)
            plan.run(repeats)
            set_bases.launch(0, 0, (0, 0, 0), 0, 1)
            self._seconds = max((time.perf_counter() - began) / repeats, 1e-9)
        finally:
            queue.growth.narrow()
        queue.forecast.forget()
        queue.forecast.unsorted.update(plan.takes)
        queue.note(batch := _Batch(self, plan, clock, draw, repeats), plan.may_want_room)
        if self._device.backend.on_host:
            self._sent.append(batch)

    def _current_plan(self) -> _Plan:
        memory = self._device.memory
        if self._plan and self._epoch != memory.epoch:  # Most changes are to memory that it does not use.
            is_valid = all(memory.values.get(name) == x for name, x in self._plan.values.items())
            self._plan = self._plan if is_valid else None
        while self._plan is None:
            epoch, launches = memory.epoch, self._decide()
            if epoch == memory.epoch:  # A precaution may itself move memory.
                self._plan = self._freeze(launches)
        self._epoch = memory.epoch
        return self._plan

    def _decide(self) -> list[Launches]:
        forecast, found, draw = Forecast(), list[Launches](), 0
        forecast.visits_until_sort = defaultdict(lambda: math.inf)  # Unless the step empties the pool.
        clock = 0

        def add(program: Program, inputs: Inputs) -> None:
            nonlocal clock
            call, clock = Call(program, inputs, clock, draw), clock + program.ticks
            for number, launch in enumerate(program.launches):
                if launch.visits and (sorter := self._queue.ordering.sorter_if_due(launch.visits, forecast)):
                    add(sorter, ())
                precaution = self._queue.growth.precaution(call, number, forecast, may_look=False)
                forecast.follow(launch, program.demand(number, inputs))
                found.append(Launches(call, number, number + 1, precaution))

        for program, inputs in self._calls:
            draw += program.draws
            add(program, inputs)
        return found

    def _freeze(self, launches: list[Launches]) -> _Plan:
        device, steps, ticks = self._device, list[Step](), TICKS * len(launches)
        for call, number, _, precaution in launches:
            if precaution.prelude:
                steps.append(precaution.prelude.frozen(call.time_of(number) - 1, call.draw, call.inputs, 0))
            steps.append(call.program.frozen(call.time_of(number), call.draw, call.inputs, number))
        steps.append(device.base_mover.frozen(0, 0, (1, ticks, self.draws), 0))
        chain = device.backend.chain(steps, device.reports.address + 8 * HALT)
        takes = {pool for each in launches for pool in each.call.program.launches[each.first].takes}
        may_want_room = any(each.may_want_room for each in launches)
        return _Plan(launches, ticks, chain, self._settled_values(launches), takes, may_want_room)

    def _settled_values(self, launches: list[Launches]) -> dict[Parameter, Number]:
        settled, inputs = self._device.memory.values, {x.call.program: x.call.inputs for x in launches}
        inputs |= {x.precaution.prelude: x.call.inputs for x in launches if x.precaution.prelude}
        names = [name for program, given in inputs.items() for name in program.values(given)]
        return {name: settled[name] for name in names if name in settled}
