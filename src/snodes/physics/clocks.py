"""The time and the time step, kept on the device so that one step can follow another without Python.

Python sets the clock, sends a number of steps, and reads it. It cannot know how many will be needed, so a
step is *idle*, and changes nothing, once the run has ended, has blown up, or needs something from Python.
"""

from typing import Any, NamedTuple

import snodes as sn
from snodes.distributed import Partition
from snodes.physics.checks import Template

NEVER = 1e300
"""It stands for infinity, which `debug` would report in a field."""
_SLACK = 1e-12
"""A run has ended once no more than this share of its last time is left."""


class Pace(NamedTuple):
    """A step is at most `length / max(fastest + sound, least)` long, for the last step's fastest speed.

    The run has blown up once that speed is over `limit + rise * time`.
    """

    length: float
    sound: float
    least: float
    limit: float
    rise: float

    def longest_step(self, fastest: float) -> float:
        return self.length / max(fastest + self.sound, self.least)


EMPTY = Pace(NEVER, 0, 1, NEVER, 0)
"""Of a scene with nothing in it."""


class Orders(NamedTuple):
    """Steps land exactly on `end`. Kernels count time from `epoch`.

    Steps are idle after `end` or `pause`, or with under `fewest` particles.
    """

    end: float
    pause: float
    epoch: float
    fewest: float
    pace: Pace


class Reading(NamedTuple):
    time: float
    steps: float
    fastest: float
    last_step: float
    particles: float
    has_failed: float


def has_ended(time: float, end: float) -> bool:
    return end - time <= _SLACK * abs(end)


class Clock:
    """`step` tells kernels of the step under way. They store the greatest speed that they find in it."""

    def __init__(self) -> None:
        names = (*Reading._fields, *Orders._fields[:-1], *Pace._fields, "dt")
        self._state: Any = sn.types.struct(**dict.fromkeys(names, sn.f64)).field(shape=())
        self.step: Any = sn.types.struct(
            is_live=sn.i32, dt=float, last=float, start=float, stop=float, fastest=sn.f64
        ).field(shape=())
        self._known: tuple[Reading, Orders] | None = None
        """What the device holds, unless steps have been sent since it was read."""

    def set(self, reading: Reading, orders: Orders) -> None:
        if self._known != (reading, orders):
            self._set(sn.Vector([*reading, *orders[:-1], *orders.pace], sn.f64))
        self._known, self._orders = None, orders

    def read(self) -> Reading:
        reading = Reading(*self._read().to_list())
        self._known = reading, self._orders
        return reading

    @sn.kernel
    def _set(self, numbers: sn.types.vector(15, sn.f64)) -> None:  # type: ignore[valid-type]
        for n, name in sn.static(enumerate((*Reading._fields, *Orders._fields[:-1], *Pace._fields))):
            getattr(self._state, name)[None] = numbers[n]

    @sn.kernel
    def _read(self) -> sn.types.vector(6, sn.f64):  # type: ignore[valid-type]
        return sn.Vector([getattr(self._state, name)[None] for name in Reading._fields])

    @sn.kernel
    def begin(self) -> None:
        """The steps to the end are made equal, so that the last is not a sliver."""
        state, step = sn.static(self._state, self.step)
        now = state[None]
        left, dt = now.end - now.time, now.length / sn.max(now.fastest + now.sound, now.least)
        if now.end < NEVER:
            dt = left / sn.max(sn.ceil(left / dt - 1e-9), 1)
        is_due = left > _SLACK * abs(now.end) and now.time < now.pause
        step.is_live[None] = is_due and now.has_failed == 0 and now.particles >= now.fewest
        state.dt[None], step.dt[None], step.last[None] = dt, float(dt), float(now.last_step)
        step.start[None], step.stop[None] = float(now.time - now.epoch), float(now.time - now.epoch + dt)

    @sn.func
    def note_fastest(self, speed: Any) -> None:
        self.step.fastest[None] = sn.min(sn.cast(speed, sn.f64), NEVER)

    @sn.func
    def note_speed(self, speed: Any) -> None:
        """Of something else, after `note_fastest`."""
        sn.atomic_max(self.step.fastest[None], sn.select(speed < NEVER, speed, NEVER))

    @sn.func
    def span(self) -> Any:
        """When the step under way begins, and its length, in double precision."""
        return self._state.time[None], self._state.dt[None]

    @sn.func
    def longest_next(self) -> Any:
        """How long the next step may be, by the speeds that have been noted."""
        now = self._state[None]
        return now.length / sn.max(self.step.fastest[None] + now.sound, now.least)

    def agree(self, partition: Partition) -> None:
        self.step.fastest[None] = partition.reduce(self.step.fastest[None], "max")

    @sn.kernel
    def finish(self, to_sort: Template) -> None:
        """Particles that have blown up must not be sorted, which would report them in other words."""
        state, step = sn.static(self._state, self.step)
        if step.is_live[None]:
            now, fastest = state[None], step.fastest[None]
            if fastest >= NEVER or fastest > now.limit + now.rise * now.time:
                state.has_failed[None], step.is_live[None], to_sort[None] = 1, 0, 0
            else:
                state.time[None], state.steps[None] = now.time + now.dt, now.steps + 1
                state.fastest[None], state.last_step[None] = fastest, now.dt

    @sn.func
    def note_removed(self, count: Any) -> None:
        self._state.particles[None] -= count
