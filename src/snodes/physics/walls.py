"""SPH walls: particles that take their pressure from the fluid, after Adami, Hu and Adams (2012)."""

from typing import Any

import numpy as np

import snodes as sn
from snodes.distributed import Partition
from snodes.physics.checks import Array, Calls, Template
from snodes.physics.clocks import Clock
from snodes.physics.particles import Particles
from snodes.physics.prescribed import Prescribed
from snodes.physics.rates import Rates


class _Motion(Prescribed):
    def __init__(self, velocity: Any, slides: bool, origin: Array) -> None:
        super().__init__(velocity)
        self.slides = slides
        self.place(origin)


class Walls:
    def __init__(self, rates: Rates) -> None:
        smoothing, gravity, self.rates = rates.kernel, rates.gravity, rates
        self._smoothing, self._gravity, self._density = smoothing, gravity, rates.density
        self.grips = rates.viscosity > 0
        self._vector = vector = sn.types.vector(gravity.dimensions, float)
        self.motions: tuple[_Motion, ...] = ()
        self._origin = np.zeros(gravity.dimensions)
        self.particles = Particles(
            [
                {"position": vector, "pressure": float},
                {"velocity": vector, "motion": sn.i32},
                {"mirrored": vector, "is_wet": sn.i32},
                {"serial": sn.i64, "acceleration": vector, "is_drawn": sn.i32},
            ],
            smoothing.bins,
        )

    def add(self, points: Array, velocity: Any, slides: bool, is_drawn: bool) -> range:
        """A particle's `motion` is 0 if it is at rest, and otherwise counts from 1."""
        moves = velocity is not None
        ids = self.particles.add(points, motion=(len(self.motions) + 1) * moves, is_drawn=is_drawn)
        self.motions += (_Motion(velocity, slides, self._origin),) * moves
        return ids

    def place(self, origin: Array) -> None:
        """For after the origin has moved."""
        self._origin = origin
        for motion in self.motions:
            motion.place(origin)
        if self.particles.count:
            self.particles.sort()

    def drawn(self) -> tuple[Array, Array]:
        """Their positions and serials."""
        chosen = self.particles.get("is_drawn") != 0
        return self.particles.get("position")[chosen], self.particles.get("serial")[chosen]

    def agree(self, partition: Partition) -> None:
        """Every rank holds all the walls, but knows which are wet only near its own liquid."""
        if partition.size > 1 and self.particles.total:
            self.particles.put("is_wet", partition.reduce(self.particles.get("is_wet"), "max"))

    def start(self, time: float, step: float) -> None:
        """Gives new walls their velocity. Their acceleration is a difference over `step`."""
        if self.motions:
            self._start(time, step)

    def moves(self, clock: Clock) -> Calls:
        if not self.motions:
            return []
        stays = all(motion.slides for motion in self.motions)
        return [(self._advance, clock), *([] if stays else self.particles.sorting())]

    @sn.kernel
    def _start(self, time: float, step: float) -> None:
        for w in range(self.particles.bins.count):
            self._move(w, time, 0.0, step)

    @sn.kernel
    def _advance(self, clock: Template) -> None:
        for w in range(self.particles.bins.count):
            step = clock.step[None]
            if step.is_live:
                self._move(w, step.start, step.dt, step.dt)

    @sn.func
    def _move(self, w: Any, time: Any, dt: Any, step: Any) -> None:
        data = sn.static(self.particles.field)
        for number, motion in sn.static(enumerate(self.motions, 1)):
            if data.motion[w] == number:
                x = data.position[w]
                if sn.static(not motion.slides):
                    x += dt * motion.at(x + dt / 2 * motion.at(x, time), time + dt / 2)
                    data.position[w] = self._smoothing.wrapped(x)
                v = motion.at(x, time + dt)
                later = motion.at(x + step * v * (not motion.slides), time + dt + step)
                data.velocity[w], data.acceleration[w] = v, (later - v) / step

    @sn.kernel
    def feel(self, fluid: Template, everywhere: int) -> None:
        """Finds the pressure that stops the fluid at each wall particle, and the velocity that grips it.

        Most of a tank is dry, so this skips the particles that the fluid did not mark in the last step.
        """
        data, theirs = sn.static(self.particles.field, fluid.field)
        for w, cell in self.particles.bins:
            if not (data.is_wet[w] or everywhere):
                continue
            x = data.position[w]
            total, pressure, arm, velocity = 0.0, 0.0, self._vector(0), self._vector(0)
            for q in fluid.bins.near(cell, self._smoothing.reach):
                r = fluid.bins.separation(x, theirs.position[q])
                weight = self._smoothing.value(r.norm_sqr())
                total += weight
                pressure += weight * self.rates.felt(theirs.pressure[q], theirs.pressure_rate[q])
                arm += weight * r
                if sn.static(self.grips):
                    velocity += weight * theirs.velocity[q]
            data.is_wet[w] = total > 0
            share = 1 / sn.max(total, 1e-30)
            load = self._density * (self._gravity.vector() - data.acceleration[w])
            data.pressure[w] = share * (pressure + load.dot(arm))
            if sn.static(self.grips):
                data.mirrored[w] = 2 * data.velocity[w] - share * velocity
