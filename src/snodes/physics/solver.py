"""What the solvers share: the clock, the time step, and stopping a run that has blown up."""

import math
import os
from typing import Any

import numpy as np

import snodes as sn
from snodes.distributed import Partition
from snodes.physics import checks, restarts, shapes
from snodes.physics.bodies import Bodies
from snodes.physics.checks import Array, Calls, Vector
from snodes.physics.clocks import EMPTY, NEVER, Clock, Orders, Pace, Reading, has_ended
from snodes.physics.gravity import Gravity
from snodes.physics.hooks import Hooks
from snodes.physics.inventory import Inventory
from snodes.physics.origins import Origin, extent, joined
from snodes.physics.particles import Particles, Start
from snodes.physics.regions import Shape
from snodes.physics.stepping import Replayer, Stepper, make

_GRAVITY = 9.81
_MOST_STEPS = 1e10
_STEPS_A_SURVEY = 1024
"""How often the origin looks where the particles have gone. None moves a spacing in a step."""
_MOST_CHANGES = 8
_LONGEST_BATCH, _TAPED_BATCH = 256, 16
"""How many steps are sent before Python looks at the clock."""


class Solver:
    """`time` is in seconds, and `steps` counts those taken."""

    _particles: Particles
    _hooks: Hooks
    _QUANTITIES: tuple[str, ...]
    _SETTABLE: tuple[str, ...]
    _RECORDED: tuple[str, ...]
    """The quantities that go into a recording."""

    def __init__(self, spacing: float, dimensions: int, gravity: Any, cfl: float, within: Any) -> None:
        if not isinstance(dimensions, int | np.integer) or dimensions not in (2, 3):
            raise sn.ArgumentError(f"`dimensions` must be 2 or 3, not {dimensions!r}")
        self.spacing, self.dimensions = spacing, int(dimensions)
        gravity = (0, -_GRAVITY, 0)[:dimensions] if gravity is None else gravity
        self._gravity = Gravity(checks.vector("gravity", gravity, dimensions))
        self._cfl = checks.number("cfl", cfl)
        within = None if within is None else shapes.checked("within", within, (Shape,), dimensions)
        self._within: Any = within and within._ready(spacing)
        self._origin = Origin(spacing, self.dimensions)
        self._inventory = Inventory()
        self._inventory.add("solver", cfl=self._cfl, within=within)
        self._vector = sn.types.vector(self.dimensions, float)
        self._side = 4 if self.dimensions == 3 else 8
        """Of a block, in cells."""
        self._partition = Partition(self.dimensions, self._side)
        self._failure = ""
        self._start: tuple[dict[str, Any], dict[str, Start]] | None = None
        """How things stood before the first step."""
        self.time, self.steps = 0.0, 0
        self._fastest = self._last_step = 0.0
        self._clock = Clock()
        self._bodies = Bodies(spacing, self._gravity, self._clock, self._origin)
        self._stepper, self._replay = Stepper(self._clock, self._partition, self._within), Replayer()

    @property
    def count(self) -> int:
        """How many particles there are, leaving out those of walls."""
        return self._particles.total

    @property
    def gravity(self) -> Vector:
        """The acceleration of free fall. It can be set at any time."""
        return self._gravity.value

    @gravity.setter
    def gravity(self, given: Any) -> None:
        before = self.gravity
        self._gravity.set(checks.vector("gravity", given, self.dimensions))
        if self.gravity != before:
            try:
                self._feel_gravity(before)
            except sn.ArgumentError:
                self._gravity.set(before)
                raise
        if not self.steps:
            self._gravity.first = self.gravity

    def step(self) -> float:
        """Takes one step, as long as the CFL condition allows. Gives its length in seconds."""
        self._join_tape()
        self._prepare()
        if (pace := self._pace_of_all()) is EMPTY:
            raise sn.ArgumentError("there is nothing to simulate yet")
        self._bodies.forget_loads()
        self._take(1, NEVER, pace)
        return self._last_step

    def run(self, seconds: float) -> None:
        """Advances the time by exactly this much."""
        end = self.time + checks.number("seconds", seconds, closed=True)
        is_taped = self._join_tape()
        if not has_ended(self.time, end):
            self._bodies.forget_loads()
            if is_taped:  # It keeps less if it knows how many steps to expect.
                steps = self._steps_until(end, self._pace_of_all())
                sn.ad.repeat(lambda: self._advance(end, _TAPED_BATCH), math.ceil(steps / _TAPED_BATCH))
        while not has_ended(self.time, end):
            sn.ad.repeat(lambda: self._advance(end), 1) if is_taped else self._advance(end)
        self.time = self._bodies.time = end

    def _steps_until(self, end: float, pace: Pace) -> float:
        if (steps := (end - self.time) / pace.longest_step(self._fastest)) > _MOST_STEPS:
            raise sn.ArgumentError(f"that would take {steps:.1g} steps; check the units")
        return steps

    def _advance(self, end: float, most: int = _LONGEST_BATCH) -> None:
        """By one batch of steps, if any are left."""
        if not has_ended(self.time, end):
            self._prepare()
            self._steps_until(end, pace := self._pace_of_all())
            self._take(min(self._batch(min(end, self._next_arrival()) - self.time, pace), most), end, pace)

    def _join_tape(self) -> bool:
        """For before anything that a tape would record. Says whether there is one."""
        if sn.ad.current():
            raise sn.NotOfferedError(f"snodes does not offer gradients of {type(self).__name__}")
        return False

    def _refuse_under_tape(self, change: str) -> None:
        """For before Python changes what a tape has followed."""

    def _pace_of_all(self) -> Pace:
        """With no material to set the step, bodies that move take a tenth of a spacing at most."""
        if (pace := self._pace()) is not EMPTY or not any(each.motion for each in self._bodies.all):
            return pace
        least = max(math.sqrt(self.spacing * self._gravity.strength), self.spacing)
        return Pace(self.spacing / 10, 0, least, NEVER, 0)

    def _batch(self, seconds: float, pace: Pace) -> int:
        """How many steps to send. They may grow longer, so it is a few less than are expected.

        A hook must not run in an idle step, so with one it is as many as are needed at their longest.
        """
        if self._partition.size > 1:
            return 1
        steps = math.ceil(seconds / pace.longest_step(0 if self._hooks.calls else self._fastest) - 1e-9)
        pauses = (int(-self.steps - 1) % period + 1 for period in self._periods_of_pauses())
        return max(min(steps - steps // 16, *pauses), 1)

    def _periods_of_pauses(self) -> list[int]:
        """Python has work to do after every so many steps."""
        return [_STEPS_A_SURVEY]

    def add_hook(self, kernel: Any, *arguments: Any) -> None:
        """Calls `kernel(step, *arguments)` at the end of every step. It takes the `Step` as a template."""
        self._hooks.add(kernel, arguments)
        self._inventory.add("hook", name=kernel.__name__)

    def get(self, name: str, ids: Any = None) -> Array:
        """One quantity of every particle, in the order in which they were added.

        With `ids`, of those particles in that order, less any that have been removed.
        """
        if name not in self._QUANTITIES:
            raise sn.ArgumentError(f"the quantities are {', '.join(self._QUANTITIES)}; there is no {name!r}")
        if ids is not None:
            wanted, present = checks.ids(ids, self._particles.arrivals), self.get("id")
            return np.asarray(self.get(name)[np.searchsorted(present, wanted[np.isin(wanted, present)])])
        if name == "position":
            return self._origin.world(self._particles.get(name))
        return self._particles.get("serial") - 1 if name == "id" else self._quantity(name)

    def set(self, name: str, values: Any, ids: Any = None) -> None:
        """The reverse of `get`. `values` is one, one a row, or a function from the positions to those."""
        if name not in self._SETTABLE:
            raise sn.ArgumentError(f"`set` takes {', '.join(self._SETTABLE)}, not {name!r}")
        self._refuse_under_tape("`set`")
        where, present = self.get("position", ids), self.get("id")
        rows = np.searchsorted(present, present if ids is None else self.get("id", ids))
        shape = self.get(name, []).shape[1:]
        given = checks.at_each(name, values, where, shape)
        if not len(rows):
            return
        if name == "position":
            self._make_room(given := given.reshape(-1, self.dimensions))
            given = self._origin.local(given)
        self._store(name, rows, given)
        self._particles.is_sorted = False

    def _store(self, name: str, rows: Array, given: Array) -> None:
        """For `set`. A method checks the values, and turns them into what its particles keep."""
        column = self._particles.get(name)
        column[rows] = given
        self._particles.put(name, column)

    def reset(self) -> None:
        """Puts the clock, the particles and the bodies back as they were before the first step.

        It compiles nothing again. Particles that were added later go, and `gravity` and
        the materials' parameters stay as they are now.
        """
        if self._start is None:
            return
        self._refuse_under_tape("`reset`")
        state, sets = self._start
        if state["fixtures"] != self._fixtures():
            raise sn.ArgumentError(
                "a collider, wall, emitter or opening was added after the first step; make a new solver"
            )
        for label, particles in self._sets().items():
            particles.restart(sets[label])
        self._gravity.first, self._gravity.strongest = self.gravity, 0.0
        self._go_to(state)

    def _as_it_stands(self) -> tuple[dict[str, Any], dict[str, Start]]:
        sets = {label: particles.start() for label, particles in self._sets().items()}
        return self._common_state() | self._state() | {"fixtures": self._fixtures()}, sets

    def _fixtures(self) -> tuple[int, ...]:
        return len(self._bodies.all), len(self._sources())

    def _common_state(self) -> dict[str, Any]:
        state = {"time": self.time, "steps": self.steps, "bodies": self._bodies.saved()}
        return state | {"origin": self._origin.at.tolist(), "origin_since": self._origin.since}

    def _go_to(self, state: dict[str, Any]) -> None:
        """For after the particles have been restored."""
        self.time, self.steps, self._failure = state["time"], state["steps"], ""
        self._origin.at = np.array(state.get("origin", [0.0] * self.dimensions))
        self._origin.since = state.get("origin_since", 0.0)
        self._bodies.restore(self.time, state.get("bodies", []))
        self._restore(state)
        self._place()
        self._survey()

    def save(self, path: str | os.PathLike[str], notes: Any = None) -> None:
        """Writes a checkpoint. `notes` are plain values of your own, for `load` to return."""
        self._prepare()
        state = self._common_state() | {"parts": dict(self._inventory.parts)}
        state |= {"gravity": list(self.gravity), "strongest_gravity": self._gravity.strongest}
        restarts.save(self._partition, path, self._scene(), state | self._state(), self._sets(), notes)

    def load(self, path: str | os.PathLike[str]) -> Any:
        """Goes on from a checkpoint, on any back end and any number of ranks. Set up the same scene first.

        It warns of each part that differs, and refuses a scene that the particles cannot go on in.
        """
        self._refuse_under_tape("`load`")
        start = self._start or self._as_it_stands()
        state, notes = restarts.load(self._partition, path, self._scene(), self.gravity, self._sets())
        self._start, changes = start, self._restore_gravity(state)
        self._go_to(state)
        if changes := changes + (self._inventory.changes(state["parts"]) if "parts" in state else []):
            more = f"; and {len(changes) - _MOST_CHANGES} more" * (len(changes) > _MOST_CHANGES)
            checks.warn(f"{path} was saved from another scene: {'; '.join(changes[:_MOST_CHANGES])}{more}")
        return notes

    def _restore_gravity(self, state: dict[str, Any]) -> list[str]:
        """A gravity that the saved run never had is a change to the scene, and so it stays."""
        first, last = tuple(state["first_gravity"]), tuple(state["gravity"])
        self._gravity.first, self._gravity.strongest = first, state.get("strongest_gravity", 0.0)
        if self.gravity not in (first, last):
            return [f"gravity was {last} and is now {self.gravity}"]
        self._gravity.set(last)
        return []

    def _make_room(self, points: Array) -> None:
        """For before particles are added at these places in the world."""
        new = extent(self._origin.wrapped(points))
        if self._origin.suits(scene := joined(self._origin.extent, new)):
            self._origin.check_reach(scene)
            self._origin.extent = scene
        else:
            self._survey(new)

    def _survey(self, *new: Array) -> None:
        """Measures the scene, with any extent that is about to join it, and keeps the origin near."""
        origin = self._origin
        held = (particles.extent() + origin.at for particles in self._sets().values())
        scene = joined(*held, *map(extent, self._sources()), *new)
        if new:
            origin.check_reach(scene)
        origin.extent = scene
        if (offset := origin.at - (best := origin.best(scene))).any():
            origin.at, origin.since = best, self.time
            for particles in self._sets().values():
                particles.shift(offset)
            self._place()
        origin.warn_if_too_wide()

    def _place(self) -> None:
        """Puts the rest of the scene into local coordinates."""
        self._bodies.drop()
        self._stepper.within = self._within
        if self._within and self._origin.at.any():
            self._stepper.within = self._within._moved(-self._origin.at)

    def _sources(self) -> list[Array]:
        """Points in the world where particles will appear."""
        return []

    def _feel_gravity(self, before: Vector) -> None:
        """For after it has been set."""

    def _scene(self) -> dict[str, Any]:
        """What a checkpoint does not bring back, and so must match."""
        precision = self._particles.field.position.dtype.numpy.name
        common: dict[str, Any] = {"dimensions": self.dimensions, "spacing": self.spacing}
        common |= {"free bodies": len(self._bodies.free) or None}
        return common | {"gravity": list(self._gravity.first), "precision": precision}

    def _sets(self) -> dict[str, Particles]:
        return {"particles": self._particles}

    def _prepare(self) -> None:
        if self._failure:
            raise sn.RunError(self._failure)
        if not self._particles.is_sorted:
            self._particles.sort()

    def _take(self, steps: int, end: float, pace: Pace) -> None:
        """Takes at least one step and at most so many, and then does what only Python can."""
        self._start = self._start or self._as_it_stands()
        self._gravity.strongest = max(self._gravity.strongest, self._gravity.strength)
        self._bodies.ready()
        calls = self._stepper.calls(self._moves() + self._hooks.moves(self._waves()), self._particles)
        pause = min(max(self._next_arrival(), math.nextafter(self.time, math.inf)), NEVER)
        reading = Reading(self.time, self.steps, self._fastest, self._last_step, self._particles.total, 0)
        self._clock.set(reading, Orders(end, pause, self._epoch(), min(self.count, 1), pace))
        if self._partition.size > 1:
            make(calls)
            self._catch_up(self._clock.read())
        else:
            self._replay_steps(calls, steps)
        if self._failure:
            raise sn.RunError(self._failure)
        self._add_arrivals()
        if self._partition.size > 1 or not self._particles.is_sorted:
            self._particles.sort(removing=self._stepper.removes)
        if self.steps % _STEPS_A_SURVEY == 0:
            self._survey()

    def _replay_steps(self, calls: Calls, steps: int) -> None:
        """The steps before an error or a Ctrl-C count. On a GPU, the error comes as the clock is read."""
        try:
            self._replay(calls, steps)
            self._catch_up(self._clock.read())
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):  # A plain step may have stopped before its sort.
                make(self._particles.sorting(self._stepper.removes))
            self._catch_up(self._clock.read())
            raise

    def _catch_up(self, reading: Reading) -> None:
        self.time, self.steps = reading.time, int(reading.steps)
        self._bodies.time = self.time
        self._fastest, self._last_step = reading.fastest, reading.last_step
        self._particles.catch_up(self._particles.total - int(reading.particles))
        if reading.has_failed:
            self._failure = self._explain_failure()

    def _explain_failure(self) -> str:
        speeds, advice = self._diagnose()
        if not (speed := self._bodies.fastest()) <= np.max(speeds, initial=0) and np.isfinite(speeds).all():
            return f"the run blew up in step {self.steps + 1}: a body reached {speed:.3g} m/s. {advice}"
        worst = int(np.argmax(np.where(np.isfinite(speeds), speeds, np.inf)))
        place = ", ".join(f"{x:.{10 if self._origin.at.any() else 4}g}" for x in self.get("position")[worst])
        fault = f"reached {speeds[worst]:.3g} m/s" if np.isfinite(speeds[worst]) else "is no longer finite"
        return (
            f"the run blew up in step {self.steps + 1}, at t = {self.time:.5g} s: particle "
            f"{self._particles.get('serial')[worst] - 1} at ({place}) {fault}. {advice}"
        )

    def _waves(self) -> float:
        """What the clock's greatest speed holds beside a particle's own."""
        return 0.0

    def _epoch(self) -> float:
        """The time that kernels count from."""
        return 0.0

    def _next_arrival(self) -> float:
        """The time at which particles are next due to appear."""
        return math.inf

    def _add_arrivals(self) -> None:
        """Those that are due by now."""

    def _state(self) -> dict[str, Any]:
        """The numbers that a checkpoint keeps."""
        raise NotImplementedError

    def _restore(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def _pace(self) -> Pace:
        raise NotImplementedError

    def _moves(self) -> Calls:
        """Gets ready to step, and gives the calls that move the particles."""
        raise NotImplementedError

    def _diagnose(self) -> tuple[Array, str]:
        """Each particle's speed, or NaN where its state is not finite, and what the user might try."""
        raise NotImplementedError

    def _quantity(self, name: str) -> Array:
        raise NotImplementedError

    def _blocks(self) -> tuple[Array, Any]:
        """The low corner of each active block, and a block's size."""
        raise NotImplementedError

    def _colours(self) -> Array:
        raise NotImplementedError

    def _scenery(self) -> tuple[Array, Array]:
        """Points of the obstacles, to draw, and the number of each one's body, from 1."""
        raise NotImplementedError
