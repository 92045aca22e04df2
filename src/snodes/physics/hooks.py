"""Users' kernels that run in every step of a solver."""

import inspect
import math
from typing import Any

import numpy as np

import snodes as sn
from snodes.physics.checks import Calls
from snodes.physics.clocks import Clock
from snodes.physics.origins import Origin
from snodes.physics.particles import Particles


class Step:
    """What a hook's kernel is given. The particles are those in `range(count)`, in an order that changes.

    `velocity` is their field, to read and to write. `time` is that at the end of the step.
    """

    def __init__(self, particles: Particles, clock: Clock, origin: Origin, mass: float | None) -> None:
        self._particles, self._clock, self._origin, self._mass = particles, clock, origin, mass

    @property
    def count(self) -> Any:
        """How many particles this rank holds."""
        return sn.select(self._clock.step.is_live[None], self._particles.bins.count, 0)

    @property
    def time(self) -> Any:
        """In double precision."""
        return sum(self._clock.span())

    @property
    def dt(self) -> Any:
        """The step's length."""
        return sn.select(self._clock.step.is_live[None], self._clock.step.dt[None], 0)

    @property
    def velocity(self) -> Any:
        """A field with a vector for each particle."""
        return self._particles.field.velocity

    @sn.func
    def position(self, p: Any) -> Any:
        """In the world. It is in double precision in a scene that is far from zero."""
        x = self._particles.field.position[p]
        if sn.static(any(self._origin.place)):
            return sn.cast(x, sn.f64) + sn.Vector(self._origin.place, sn.f64)
        else:
            return x

    @sn.func
    def id(self, p: Any) -> Any:
        """As `get` has it. It is -1 for a copy of another rank's particle, and one that has just gone."""
        return sn.select(self._particles.is_own(p), self._particles.field.serial[p], 0) - 1

    @sn.func
    def mass(self, p: Any) -> Any:
        """In kilograms, or in 2D kilograms a metre."""
        return self._particles.field.mass[p] if sn.static(self._mass is None) else self._mass


class Pause(Step):
    """A step of no length, for a kernel that runs between two others."""

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self._time: Any = None

    def set_time(self, time: float) -> None:
        self._time = sn.field(sn.f64, shape=()) if self._time is None else self._time
        self._time[None] = time

    count = property(lambda self: self._particles.bins.count)
    time = property(lambda self: self._time[None])
    dt = property(lambda self: 0.0)

    @sn.kernel
    def top_speed(self) -> float:
        fastest = 0.0
        for p in range(self.count):
            sn.atomic_max(fastest, self.velocity[p].norm())
        return fastest


def check_kernel(kernel: Any) -> None:
    if not hasattr(kernel, "explain"):
        raise sn.ArgumentError(f"a hook must be a `kernel`, not {kernel!r:.80}")


class Hooks:
    def __init__(self, step: Step) -> None:
        self._step = step
        self.calls: Calls = []

    def add(self, kernel: Any, arguments: tuple[Any, ...]) -> None:
        check_kernel(kernel)
        if any(isinstance(each, np.ndarray) for each in arguments):
            raise sn.ArgumentError("a hook's arguments stay on the device; pass an `ndarray` or a field")
        # Now, since an error in compiling it would come half way through a step.
        kernel.explain(*[kernel.__self__] if inspect.ismethod(kernel) else [], self._step, *arguments)
        self.calls.append((kernel, self._step, *arguments))

    def moves(self, waves: float) -> Calls:
        """`waves` is what the method adds to a particle's speed."""
        return [*self.calls, (self._note_speeds, waves)] if self.calls else []

    @sn.kernel
    def _note_speeds(self, waves: float) -> None:
        fastest = 0.0
        for p in range(self._step.count):
            speed = self._step.velocity[p].norm() + waves
            sn.atomic_max(fastest, sn.select(speed < math.inf, speed, math.inf))
        self._step._clock.note_speed(fastest)
