"""What the solvers share: the clock, the time step, and stopping a run that has blown up."""

import math
import os
from typing import Any

import numpy as np

import snodes as sn
from snodes.distributed import Partition
from snodes.physics import checks, restarts, shapes
from snodes.physics.checks import Array
from snodes.physics.particles import Particles

_GRAVITY = 9.81
_MOST_STEPS = 1e10


class Solver:
    """`time` is in seconds, and `steps` counts those taken."""

    _particles: Particles
    _QUANTITIES: tuple[str, ...]
    _RECORDED: tuple[str, ...]
    """The quantities that go into a recording."""

    def __init__(self, spacing: float, dimensions: int, gravity: Any, cfl: float, within: Any) -> None:
        if not isinstance(dimensions, int | np.integer) or dimensions not in (2, 3):
            raise sn.ArgumentError(f"`dimensions` must be 2 or 3, not {dimensions!r}")
        self.spacing, self.dimensions = spacing, int(dimensions)
        self._gravity = checks.vector(
            "gravity", (0, -_GRAVITY, 0)[:dimensions] if gravity is None else gravity, dimensions
        )
        self._cfl = checks.number("cfl", cfl)
        kinds = shapes.Box, shapes.Sphere
        self._within: Any = None if within is None else shapes.checked("within", within, kinds, dimensions)
        self._vector = sn.types.vector(self.dimensions, float)
        self._side = 4 if self.dimensions == 3 else 8
        """Of a block, in cells."""
        self._partition = Partition(self.dimensions, self._side)
        self._failure = ""
        self.time, self.steps = 0.0, 0

    @property
    def count(self) -> int:
        """How many particles there are, leaving out those of walls."""
        return self._particles.total

    def step(self) -> float:
        """Takes one step, as long as the CFL condition allows. Gives its length in seconds."""
        self._prepare()
        if (dt := self._longest_step()) == math.inf:
            raise sn.ArgumentError("there is nothing to simulate yet")
        self._take(dt)
        return dt

    def run(self, seconds: float) -> None:
        """Advances the time by exactly this much."""
        end = self.time + checks.number("seconds", seconds, closed=True)
        while (left := end - self.time) > 1e-12 * end:
            self._prepare()
            if (steps := left / self._longest_step()) > _MOST_STEPS:
                raise sn.ArgumentError(f"that would take {steps:.1g} steps; check the units")
            self._take(left / max(math.ceil(steps - 1e-9), 1))
        self.time = end

    def get(self, name: str) -> Array:
        """One quantity of every particle, in the order in which they were added."""
        if name not in self._QUANTITIES:
            raise sn.ArgumentError(f"the quantities are {', '.join(self._QUANTITIES)}; there is no {name!r}")
        return self._particles.get("serial") - 1 if name == "id" else self._quantity(name)

    def save(self, path: str | os.PathLike[str], notes: Any = None) -> None:
        """Writes a checkpoint. `notes` are plain values of your own, for `load` to return."""
        self._prepare()
        state = {"time": self.time, "steps": self.steps} | self._state()
        restarts.save(self._partition, path, self._scene(), state, self._sets(), notes)

    def load(self, path: str | os.PathLike[str]) -> Any:
        """Goes on from a checkpoint, on any back end and any number of ranks. Set up the same scene first."""
        state, notes = restarts.load(self._partition, path, self._scene(), self._sets())
        self.time, self.steps, self._failure = state["time"], state["steps"], ""
        self._restore(state)
        return notes

    def _scene(self) -> dict[str, Any]:
        """What a checkpoint does not bring back, and so must match."""
        precision = self._particles.field.position.dtype.numpy.name
        common = {"dimensions": self.dimensions, "spacing": self.spacing, "gravity": list(self._gravity)}
        return common | {"precision": precision}

    def _sets(self) -> dict[str, Particles]:
        return {"particles": self._particles}

    def _prepare(self) -> None:
        if self._failure:
            raise sn.RunError(self._failure)
        if not self._particles.is_sorted:
            self._particles.sort()

    def _take(self, dt: float) -> None:
        if not self._advance(dt):
            self._failure = self._explain_failure()
            raise sn.RunError(self._failure)
        self.time, self.steps = self.time + dt, self.steps + 1
        if self._within is not None:
            self._particles.total -= self._partition.reduce(self._remove_strays())
        self._particles.sort(removing=self._within is not None)

    def _explain_failure(self) -> str:
        speeds, advice = self._diagnose()
        worst = int(np.argmax(np.where(np.isfinite(speeds), speeds, np.inf)))
        place = ", ".join(f"{x:.4g}" for x in self.get("position")[worst])
        fault = f"reached {speeds[worst]:.3g} m/s" if np.isfinite(speeds[worst]) else "is no longer finite"
        return (
            f"the run blew up in step {self.steps + 1}, at t = {self.time:.5g} s: particle "
            f"{self._particles.get('serial')[worst] - 1} at ({place}) {fault}. {advice}"
        )

    @sn.kernel
    def _remove_strays(self) -> int:
        removed = 0
        for p in range(self._particles.bins.count):
            outside, _ = self._within._surface(self._particles.field.position[p])
            if outside > 0:
                self._particles.field.serial[p] = 0
                removed += self._particles.is_own(p)
        return removed

    def _state(self) -> dict[str, Any]:
        """The numbers that a checkpoint keeps."""
        raise NotImplementedError

    def _restore(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def _longest_step(self) -> float:
        raise NotImplementedError

    def _advance(self, dt: float) -> bool:
        """Moves the particles. Gives whether all are still sound."""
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

    def _scenery(self) -> Array:
        """Points of the obstacles, to draw."""
        raise NotImplementedError
