"""Sends launches to the device, and runs again those that a want of room has stopped.

Nothing here waits while all goes well. From the first launch that may find no room, the queue keeps a
*journal* of what it has sent. At the next wait it sees whether the device has halted, and where. If so it
makes room, and sends the rest of the journal again.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from snodes.ir.nodes import TICKS
from snodes.layout.level import Pool
from snodes.layout.pool import STARVED
from snodes.layout.status import ATTENTION, HALT, WANTING
from snodes.runtime.forecast import Forecast
from snodes.runtime.growth import NO_PRECAUTION, Growth, Precaution, Way
from snodes.runtime.interrupts import uninterrupted
from snodes.runtime.ordering import Ordering
from snodes.runtime.pools import Pools
from snodes.runtime.program import Call, Inputs, Machine, Program
from snodes.runtime.reports import FIRST_RESULT, Words

_LONGEST_JOURNAL = 1 << 16


class Sent(Protocol):
    """An entry of the journal."""

    def holds(self, time: int) -> bool: ...

    def from_time(self, time: int) -> tuple[Launches, list[Sent]]:
        """The launch that ran at this time, and all that comes after it."""

    def send_again(self, queue: Queue) -> None: ...


class Launches(NamedTuple):
    """Some of a call's launches. The precaution is the first one's."""

    call: Call
    first: int
    stop: int
    precaution: Precaution = NO_PRECAUTION

    @property
    def may_want_room(self) -> bool:
        return self.call.program.asks or self.precaution.way not in (Way.none, Way.widen)

    def holds(self, time: int) -> bool:
        return self.first <= (time - self.call.clock) // TICKS < self.stop

    def from_time(self, time: int) -> tuple[Launches, list[Sent]]:
        number = (time - self.call.clock) // TICKS
        precaution = self.precaution if number == self.first else NO_PRECAUTION
        return Launches(self.call, number, number + 1, precaution), [
            Launches(self.call, number + 1, self.stop)
        ]

    def send_again(self, queue: Queue) -> None:
        queue.send(self.call, self.first, self.stop)


class Queue:
    """Whoever uses it holds the lock."""

    def __init__(self, machine: Machine, pools: Pools, seed: int) -> None:
        self._backend, self._reports, self._pools = machine.backend, machine.reports, pools
        self._head = machine.reports.head
        self.forecast, self.growth, self.ordering = (
            Forecast(),
            Growth(machine, pools, self.settle),
            Ordering(machine),
        )
        self.clock, self.draw = TICKS, seed * 0x9E3779B97F4A7C15 % 2**64
        self.is_unchecked = False
        """Whether a GPU has been given work since errors were last collected."""
        self.errors = 0
        """How many have been raised."""
        self.trace = machine.trace
        self._journal: list[Sent] = []
        self._recoveries = 0
        self._when_settled: list[Callable[[], None]] = []

    def submit(self, program: Program, inputs: Inputs = ()) -> None:
        """Launches, and on the host raises any error at once."""
        clock = self.clock
        self.clock = clock + program.ticks
        if program.draws:
            self.draw = (self.draw + 1) % 2**64
        if self.trace.is_on:
            with self.trace.call(program.name):
                self._send_whole(program, inputs, clock)
        elif program.is_plain:
            if self.forecast.blank:
                self.forecast.blank -= program.writes
            if self._journal:
                self._journal.append(
                    Launches(Call(program, inputs, clock, self.draw), 0, len(program.launches))
                )
            program.launch(clock + 1, self.draw, inputs, 0, program.ticks // TICKS)
        else:
            self._send_whole(program, inputs, clock)
        if self._head is None:
            self.is_unchecked = True
            if len(self._journal) > _LONGEST_JOURNAL:
                self.settle()
        elif self._head[ATTENTION]:
            self.collect()

    def _send_whole(self, program: Program, inputs: Inputs, clock: int) -> None:
        with uninterrupted:
            self.send(Call(program, inputs, clock, self.draw), 0, len(program.launches))

    def take_time(self, ticks: int) -> int:
        self.clock += ticks
        return self.clock - ticks

    def send(self, call: Call, first: int, stop: int) -> None:
        """Launches that need no decision go to the back end together."""
        forecast, program = self.forecast, call.program
        settles = self._head is not None or self.trace.is_on  # Launches that a halt skips must not be timed.
        for number in range(first, stop):
            launch = program.launches[number]
            if not (launch.takes or launch.visits or (settles and launch.asks)):
                forecast.follow(launch)
                continue
            if first < number:
                self._start(Launches(call, first, number))
            if launch.visits:
                self.sort_if_due(launch.visits)
            self._send_one(call, number)
            first = number + 1
            if settles:
                self.settle_if_needed()
        if first < stop:
            self._start(Launches(call, first, stop))
            if settles and program.asks:
                self.settle_if_needed()

    def sort_if_due(self, pool: Pool, visits: int = 1) -> None:
        if sorter := self.ordering.sorter_if_due(pool, self.forecast, visits):
            self.send(Call(sorter, (), self.take_time(sorter.ticks), 0), 0, len(sorter.launches))

    def _send_one(self, call: Call, number: int, has_starved: bool = False) -> Launches:
        program, launch = call.program, call.program.launches[number]
        try:
            precaution = self.growth.precaution(call, number, self.forecast, True, has_starved)
            self.forecast.follow(launch, program.demand(number, call.inputs))
            if precaution.prelude:
                precaution.prelude.launch(call.time_of(number) - 1, call.draw, call.inputs, 0, 1)
            sent = Launches(call, number, number + 1, precaution)
            self._start(sent)
        finally:
            self.growth.narrow()
        return sent

    def _start(self, launches: Launches) -> None:
        call, first, stop, _ = launches
        call.program.launch(call.time_of(first), call.draw, call.inputs, first, stop)
        self.note(launches, bool(self._journal) or launches.may_want_room)

    def note(self, sent: Sent, may_want_room: bool) -> None:
        self.is_unchecked = self._head is None
        if may_want_room or self._journal:
            self._journal.append(sent)

    def settle_if_needed(self) -> None:
        if self._head is not None and not self._head[WANTING] and not self._when_settled:
            self._journal.clear()
        elif self._journal:
            self.settle()

    def settle(self, results: int = 0) -> Words:
        """Waits until all has run, or met an error. Gives the status, and the first shared cells."""
        words = self._reports.read(results)
        if not words[WANTING]:
            self._journal = []
        elif self._journal:
            with uninterrupted:
                journal, self._journal = self._journal, []
                self._recover(journal, words.item(HALT))
                words = self._reports.read(results)
        while self._when_settled and not self._recoveries:
            self._when_settled.pop()()
        return words

    def when_settled(self, release: Callable[[], None]) -> None:
        """Memory must stay while a launch that uses it may run again. A finaliser cannot wait for that."""
        if self._journal or self._recoveries:
            self._when_settled.append(release)
        else:
            release()

    def _recover(self, journal: Sequence[Sent], halt: int) -> None:
        rest = deque(itertools.dropwhile(lambda sent: not sent.holds(halt), journal))
        if not rest:  # It halted before the journal began, in a pool that cannot grow.
            return
        halted, after = rest.popleft().from_time(halt)
        rest.extendleft(reversed(after))
        self._recoveries += 1
        try:
            is_going, count, call = self._run_again(halted), 4, halted.call
            if not is_going and (stop := len(call.program.launches)) > halted.stop:
                # The halt skips all of these but those that tidy up.
                call.program.launch(call.time_of(halted.stop), call.draw, call.inputs, halted.stop, stop)
            while rest and is_going:  # More may starve, and each time all that follows is sent in vain.
                for _ in range(min(count, len(rest))):
                    rest.popleft().send_again(self)
                is_going, count = not self.settle()[HALT], 2 * count
        finally:
            self._recoveries -= 1

    def _run_again(self, halted: Launches) -> bool:
        """Makes room until the launch gets through. Gives whether it did so without an error."""
        call, number, growth = halted.call, halted.first, self.growth
        launch, words = call.program.launches[number], self._reports.read()
        before = {pool: self._pools.capacity(pool) for pool in launch.takes}
        has_starved = set[Pool]()
        while True:
            self.forecast.forget()
            starved, precaution = growth.starved(launch), halted.precaution
            if words[HALT] == call.time_of(number):
                if starved and precaution.way not in (Way.redo, Way.back_up):
                    return False
                growth.undo(call, precaution)
            if precaution.way is Way.redo:
                self.forecast.blank = set(precaution.restores)
            if not growth.make_room(launch, starved, not has_starved.isdisjoint(starved)):
                return False
            has_starved |= set(starved)
            self._reports.resume(words)
            if not self._fill_gaps(halted):
                words = self._reports.read()
                continue
            halted = self._send_one(call, number, has_starved=bool(starved))
            self._journal.clear()
            if not (words := self._reports.read())[WANTING]:
                break
        for pool in has_starved:
            self._pools.trim(pool, 2 * before[pool])
        return not words[HALT]

    def _fill_gaps(self, halted: Launches) -> bool:
        """A list that kept its new length needs its chunks. Gives whether there was room for them."""
        call, number = halted.call, halted.first
        for head in call.program.launches[number].extends:
            if head.last.region.data not in halted.precaution.restores:
                filler = self.growth.gap_filler(call.program, head)
                filler.launch(self.take_time(TICKS), 0, call.inputs, 0, 1)
                if self._reports.read()[WANTING]:
                    return False
        return True

    def abandon(self) -> None:
        """For a forked child, which must never wait for its parent's launches."""
        self._journal, self._when_settled, self.is_unchecked = [], [], False

    def collect(self, results: int = 0) -> Words:
        """Waits, prints what kernels printed, and raises their first error. Gives the first shared cells."""
        words, self.is_unchecked = self.settle(results), False
        if words[HALT]:
            self.errors += 1
            self.forecast.forget()  # Clears that were queued behind the error did nothing.
            for pool in list(self._pools.ceiling) if words[WANTING] else ():
                self._pools.zero_counter(pool, STARVED)
        if words[ATTENTION]:
            self._reports.deliver(words)
        return words[FIRST_RESULT:]
