"""SPH walls as rigid bodies: their particles follow the body, and pass it what the liquid does to them."""

from typing import Any

import numpy as np

import snodes as sn
from snodes.physics.checks import Array, Calls, Template
from snodes.physics.clocks import Clock
from snodes.physics.dynamics import VECTOR, widened
from snodes.physics.particles import Particles
from snodes.physics.rates import Rates
from snodes.physics.rigids import Rigid

_BURDEN = 4
"""With this, a wet wall's burden is a layer of liquid that is about h thick."""


class Hull:
    """A body's particles have the serials from `first` to `last`. `arms` lead from its centre to them."""

    def __init__(self, rigid: Rigid, ids: range, arms: Array) -> None:
        self.rigid, self.first, self.last = rigid, ids.start + 1, ids.stop
        if rigid.motion:
            self.arms: Any = sn.Vector.field(arms.shape[1], float, shape=len(arms))
            self.arms.from_numpy(arms.astype(self.arms.dtype.numpy))


class Hulls:
    def __init__(self, fluid: Particles, walls: Particles, rates: Rates, clock: Clock) -> None:
        self._fluid, self._walls, self._rates, self._clock = fluid, walls, rates, clock
        self._all: list[Hull] = []
        self._moving: tuple[Hull, ...] = ()
        self._watched: tuple[Hull, ...] = ()

    def add(self, rigid: Rigid, ids: range, points: Array) -> None:
        self._all.append(hull := Hull(rigid, ids, np.asarray(points - rigid.centre)))
        self._moving += (hull,) * bool(rigid.motion)

    def serials(self) -> list[list[int]] | None:
        """Of those that move. A checkpoint's particles fit only hulls with the same ones."""
        return [[each.first, each.last] for each in self._moving] or None

    def numbers(self, serials: Array) -> Array:
        """Of the bodies that these particles belong to, from 1."""
        return np.asarray(np.searchsorted([each.first for each in self._all], serials, side="right"))

    def loading(self, dynamics: Any) -> Calls:
        """For after the rates have been found, and before anything moves."""
        self._watched = tuple(each for each in self._all if each.rigid.slot >= 0 and each.rigid.is_watched())
        return [(self._load, dynamics)] if self._watched else []

    def placing(self, dynamics: Any) -> Calls:
        return [(self._place, dynamics), *self._walls.sorting()] if self._moving else []

    @sn.kernel
    def _place(self, dynamics: Template) -> None:
        data = sn.static(self._walls.field)
        for w in range(self._walls.bins.count):
            for hull in sn.static(self._moving):
                if hull.first <= data.serial[w] <= hull.last:
                    slot = sn.static(hull.rigid.slot)
                    arm = dynamics.poses.turn[slot] @ hull.arms[int(data.serial[w] - hull.first)]
                    data.position[w] = self._rates.kernel.wrapped(dynamics.poses.at[slot] + arm)
                    data.velocity[w] = dynamics.velocity_at(slot, arm)
                    data.acceleration[w] = dynamics.acceleration_at(slot, arm)

    @sn.kernel
    def _load(self, dynamics: Template) -> None:
        data, fluid, rates = sn.static(self._walls.field, self._fluid, self._rates)
        mass = sn.static(rates.density * rates.spacing**data.position.n)
        for w, cell in self._walls.bins:
            wall, slot, arm = data[w], -1, data.position[w]
            for hull in sn.static(self._watched):
                if wall.is_wet and hull.first <= wall.serial <= hull.last:
                    slot, arm = hull.rigid.slot, wall.position - dynamics.poses.at[hull.rigid.slot]
                    if sn.static(hull.rigid.motion is not None):  # It may have wrapped round a period.
                        arm = dynamics.poses.turn[slot] @ hull.arms[int(wall.serial - hull.first)]
            if slot < 0 or not self._clock.step.is_live[None]:
                continue
            total, moment, wet = arm * 0, VECTOR(0), 0.0
            for q in fluid.bins.near(cell, rates.kernel.reach):
                r = -fluid.bins.separation(wall.position, fluid.field.position[q])
                if r.norm_sqr() < rates.kernel.support**2 and fluid.is_own(q):
                    felt = rates.from_wall(fluid.field[q], rates.found.exposure[q], wall, r)
                    total, moment = total - felt, moment - widened(r).cross(widened(felt))
                    wet += rates.kernel.value(r.norm_sqr())
            scale = mass * self._clock.step.dt[None]
            dynamics.load(slot, scale * total, scale * moment, arm, _BURDEN * wet * mass)
