"""One step of a solver as a list of calls, and replaying that.

Before each replay, `capture` checks every name that the step's Python might read, which can take longer than
a small step. A list reads no names, and is quick to compare with the last.

No call refers to the solver. A captured step keeps its arguments alive, so a solver that was one of them
would keep its memory until Python next collected garbage.
"""

from functools import partial
from typing import Any

import snodes as sn
from snodes.distributed import Partition
from snodes.physics.checks import Calls, Template
from snodes.physics.clocks import Clock
from snodes.physics.particles import Particles

_TRIAL = 8
"""A step that `capture` watches costs about what replaying saves in this many."""
_MOST_CREDIT = 8 * _TRIAL


def _as_constant(kernel: Any) -> None:
    """`run` rounds the number of its steps, and so their length has no slope."""
    (sn.ad.no_grad(kernel) if sn.ad.current() else kernel)()


class Stepper:
    """What the methods' steps share. A particle that ends outside `within`, in local coordinates, goes."""

    def __init__(self, clock: Clock, partition: Partition, within: Any) -> None:
        self._clock, self._partition, self.within = clock, partition, within
        self.removes = within is not None
        """Whether a step may mark particles to go."""

    def calls(self, moves: Calls, particles: Particles) -> Calls:
        """On one rank they read nothing back. On several, they leave the particles for Python to sort."""
        clock, is_alone = self._clock, self._partition.size == 1
        calls: Calls = [(_as_constant, clock.begin), *moves]
        if not is_alone:
            calls.append((clock.agree, self._partition))
        calls.append((clock.finish, particles.to_sort))
        if self.within is not None:
            calls.append((self._remove_strays, particles))
        return calls + particles.sorting(self.removes) if is_alone else calls

    @sn.kernel
    def _remove_strays(self, particles: Template) -> None:
        removed = 0
        for p in range(particles.bins.count):
            outside, _ = self.within._surface(particles.field.position[p])
            if sn.static("exposure" in particles.names):  # An inlet's buffer may lie outside.
                outside *= particles.field.exposure[p] >= 0
            if outside > 0 and self._clock.step.is_live[None] and particles.field.serial[p]:
                particles.field.serial[p] = 0
                removed += particles.is_own(p)
        self._clock.note_removed(removed)


def make(calls: Calls) -> None:
    for function, *arguments in calls:
        function(*arguments)


class _Flag:
    is_raised = False


def _try(calls: Calls, tried: _Flag) -> None:
    """It only stores the flag. `capture` would watch a tally, which is read too."""
    tried.is_raised = True
    make(calls)


class Replayer:
    """Replays a step while that pays.

    A step is captured again whenever its kernels would read something new from Python, and a program may
    change a wall's speed before every one. Replayed steps earn credit and watched ones spend it. While there
    is none, a few steps at a time are plain calls.
    """

    def __init__(self) -> None:
        self._calls: Calls = []
        self._tried = _Flag()
        self._credit = float(_MOST_CREDIT)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Replayer":
        """The copy's calls are others."""
        return Replayer()

    def __call__(self, calls: Calls, times: int) -> None:
        if calls != self._calls:
            self._calls, self._replay = calls, sn.capture(partial(_try, calls, self._tried))
        if self._credit < 0 and times < 2 * _TRIAL:
            make(calls * times)
            self._credit += times / 16
            self._credit += 2 * _TRIAL * (self._credit >= 0)  # Enough to capture once more.
            return
        self._tried.is_raised = False
        self._replay(times)
        trials = min(times, 2) * self._tried.is_raised
        self._credit = min(self._credit + times, _MOST_CREDIT) - _TRIAL * trials
