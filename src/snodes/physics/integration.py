"""How an SPH step moves the liquid and its walls."""

import math
from dataclasses import dataclass

import snodes as sn
from snodes.physics.checks import Calls
from snodes.physics.clocks import Clock
from snodes.physics.openings import Openings
from snodes.physics.particles import Particles
from snodes.physics.rates import Rates
from snodes.physics.walls import Walls


@dataclass(eq=False)
class Integrator:
    fluid: Particles
    walls: Walls
    rates: Rates
    clock: Clock
    openings: Openings

    def moves(self, loading: Calls) -> Calls:
        walls = self.walls.particles
        calls: Calls = [(self.walls.feel, self.fluid, False)] if walls.count else []
        calls.append((self.rates.find, self.fluid, walls, self.clock))
        return [*calls, *loading, *self.openings.moves(), *self.walls.moves(self.clock), (self._integrate,)]

    @sn.kernel
    def _integrate(self) -> None:
        """Corrects the last step to the trapezoid rule, and predicts this one. Notes the greatest speed."""
        data, step = sn.static(self.fluid.field, self.clock.step)
        fastest = 0.0
        for p in range(self.fluid.bins.count):
            if not (step.is_live[None] and self.fluid.is_own(p)):
                continue
            rates, dt, last = self.rates.found[p], step.dt[None], step.last[None]
            v = data.velocity[p] + last / 2 * (rates.acceleration - data.acceleration[p])
            pressure = (
                data.pressure[p] + last / 2 * (rates.pressure - data.pressure_rate[p]) + dt * rates.pressure
            )
            if len(self.openings.inlets + self.openings.outlets) > 0 and rates.exposure < 0:
                v, pressure = rates.shift, rates.pressure
                rates.shift, rates.acceleration, rates.pressure = 0 * v, 0 * v, 0
            if sn.static(self.rates.is_smooth):
                pressure = sn.max(pressure, 0)
            x = data.position[p] + dt * (v + dt / 2 * rates.acceleration + rates.shift)
            v += dt * rates.acceleration
            data.position[p], data.pressure[p] = self.rates.kernel.wrapped(x), pressure
            data.velocity[p], data.exposure[p] = v, rates.exposure
            data.acceleration[p], data.pressure_rate[p] = rates.acceleration, rates.pressure
            sn.atomic_max(fastest, sn.select(v.norm() + abs(pressure) < math.inf, v.norm(), math.inf))
        self.clock.note_fastest(fastest)
