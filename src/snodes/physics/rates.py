"""The right-hand sides of the SPH equations, from one pass over each particle's neighbours.

The density diffusion is from Fourtakas and others (2019), the viscosity from Morris, Fox and Zhu (1997), the
shifting from Michel and others (2022), and the treatment of tension from Sun and others (2018).

A particle keeps `pressure` = c^2 (rho - rho0), which stands for P rho0^2 / rho^2. In that variable the
symmetric equations need no division, and the true pressure P stiffens with density as a liquid's does.

The smooth scheme adds the bulk viscosity of Sun and others (2023), which damps sound and not the flow, and
lets the liquid part under tension. Every force then acts equally on both particles of a pair.
"""

import math
from dataclasses import dataclass
from typing import Any

import snodes as sn
from snodes.physics.checks import Template
from snodes.physics.gravity import Gravity
from snodes.physics.smoothing import Smoothing

INSIDE, NEAR_SURFACE, ON_SURFACE = 0.0, 1.0, 2.0
"""A particle's `exposure`."""
_DIFFUSION, _DAMPING, _SHIFTING = 0.1, 0.02, 0.5
"""Delta of the density diffusion, the least alpha of viscosity, and the gain of the shifting."""
_SMOOTH_DAMPING, _SMOOTH_SHIFTING = 0.01, 0.15
"""The smooth scheme needs less. Damping takes from waves, and shifting changes the angular momentum."""
_BULK = 1.0
"""The smooth scheme's bulk viscosity, over rho c h. It acts one step late, and at 1.5 begins to ring."""
_SURFACE = 0.8
"""A particle is on the free surface if the divergence of position is below this share of its full value."""
_CONTACT = 0.9
"""A wall particle repels within this many spacings. Pressure alone lets thin films creep through walls."""


@dataclass
class Rates:
    kernel: Smoothing
    spacing: float
    density: float
    sound: float
    viscosity: float
    gravity: Gravity
    cfl: float
    is_smooth: bool

    def __post_init__(self) -> None:
        n = self.gravity.dimensions
        vector = sn.types.vector(n, float)
        self._kind = sn.types.struct(acceleration=vector, pressure=float, shift=vector, exposure=float)
        self._sums = sn.types.struct(
            **dict.fromkeys(("push", "drag", "away", "contact"), vector),
            **dict.fromkeys(("parting", "unevenness", "spread", "stirring", "exposure"), float),
        )
        # Artificial viscosity makes up only what the liquid's own lacks.
        alpha = _SMOOTH_DAMPING if self.is_smooth else _DAMPING
        self._damping = self.density * max(
            alpha * self.kernel.h * self.sound - 2 * (n + 2) * self.viscosity, 0
        )
        self.found = self._kind.field(shape=1)

    def make_room(self, fluid: Any) -> None:
        if self.found.shape != fluid.field.shape:
            self.found = self._kind.field(shape=fluid.field.shape)

    @sn.kernel
    def find(self, fluid: Template, walls: Template, clock: Template) -> None:
        """Fills `found`, in the particles' present order."""
        for p, cell in fluid.bins:
            if not clock.step.is_live[None]:
                continue
            own, sums = fluid.field[p], self._sums()
            if fluid.is_own(p):  # A ghost only marks the walls that it wets.
                self._sum_over_liquid(fluid, own, cell, sums)
            from_liquid = sums.away
            if sn.static(walls.count > 0):
                self._sum_over_walls(walls, own, cell, sums)
            self.found[p] = self._conclude(self.felt(own.pressure, own.pressure_rate), sums, from_liquid)

    @sn.func
    def felt(self, pressure: Any, rate: Any) -> Any:
        """The pressure that pushes."""
        if sn.static(self.is_smooth):
            return sn.max(pressure + _BULK * self.kernel.h / self.sound * rate, 0)
        else:
            return pressure

    @sn.func
    def kept(self, pressure: Any) -> Any:
        """What a particle keeps for this true pressure."""
        found = pressure
        for _ in sn.static(range(4)):
            found = pressure / (1 + found / (self.density * self.sound**2)) ** 2
        return found

    @sn.func
    def _least(self, own: Any) -> Any:
        """Of a wall's pressure. Where air gets in, a wall cannot suck."""
        return sn.select(own.exposure == INSIDE and not self.is_smooth, -math.inf, 0.0)

    @sn.func
    def _sum_over_liquid(self, fluid: Template, own: Any, cell: Any, sums: Template) -> None:
        kernel, data = sn.static(self.kernel, fluid.field)
        for q in fluid.bins.near(cell, kernel.reach):
            r = fluid.bins.separation(own.position, data.position[q])
            square, pressure = r.norm_sqr(), data.pressure[q]
            if square < kernel.support**2:
                (slope, inverse), relative = kernel.slope(square), own.velocity - data.velocity[q]
                opening = relative.dot(r)
                felt = self.felt(own.pressure, own.pressure_rate) + self.felt(pressure, data.pressure_rate[q])
                sums.push += slope * (felt - self._damping * opening * inverse**2) * r
                sums.drag += slope * relative
                sums.away += slope * r
                sums.parting += slope * opening
                sums.unevenness += slope * (pressure - own.pressure)
                sums.spread += slope * square
                sums.stirring = sn.max(sums.stirring, abs(opening * inverse))
                sums.exposure = sn.max(sums.exposure, data.exposure[q])

    @sn.func
    def _sum_over_walls(self, walls: Template, own: Any, cell: Any, sums: Template) -> None:
        kernel, data = sn.static(self.kernel, walls.field)
        least, felt = self._least(own), self.felt(own.pressure, own.pressure_rate)
        for w in walls.bins.near(cell, kernel.reach):
            r = walls.bins.separation(own.position, data.position[w])
            square, pressure = r.norm_sqr(), data.pressure[w]
            if square < kernel.support**2:
                slope, inverse = kernel.slope(square)
                sums.push += slope * (felt + sn.max(pressure, least)) * r
                sums.drag += slope * (own.velocity - data.mirrored[w])
                sums.away += slope * r
                sums.contact += sn.max(_CONTACT * self.spacing * inverse - 1, 0) * r
                sums.parting += slope * (own.velocity - data.velocity[w]).dot(r)
                sums.spread += slope * square
                if not data.is_wet[w]:
                    data.is_wet[w] = 1

    @sn.func
    def from_wall(self, own: Any, exposure: Any, wall: Any, r: Any) -> Any:
        """One wall particle's share of the acceleration that `find` gave a particle, with this `exposure`."""
        kernel, (slope, inverse) = sn.static(self.kernel), self.kernel.slope(r.norm_sqr())
        ours = self.felt(own.pressure, own.pressure_rate)
        ours, theirs = sn.select(exposure == INSIDE, abs(ours), ours), sn.max(wall.pressure, self._least(own))
        smooth = (ours + theirs) / self.density * r - 2 * self.viscosity * (own.velocity - wall.mirrored)
        contact = (self.sound / kernel.h) ** 2 * sn.max(_CONTACT * self.spacing * inverse - 1, 0)
        return kernel.steepness * slope * smooth + contact * r

    @sn.func
    def _conclude(self, pressure: Any, sums: Any, from_liquid: Any) -> Any:
        """`from_liquid` is the liquid's share of `sums.away`, which points away from where it is crowded."""
        kernel, gravity, rates = sn.static(self.kernel), self.gravity.vector(), self._kind()
        if kernel.steepness * sums.spread < _SURFACE * gravity.n:
            rates.exposure = ON_SURFACE
        elif sums.exposure == ON_SURFACE:
            rates.exposure = NEAR_SURFACE
        else:
            # Crowding that the density explains is left alone, or shifting would feed sound waves.
            crowding = sums.away - (sums.push - 2 * pressure * sums.away) / (self.density * self.sound**2)
            share = sn.static(_SMOOTH_SHIFTING if self.is_smooth else _SHIFTING)
            gain = share * kernel.support**4 / self.spacing**3 * sums.stirring
            shift = sn.min(gain, kernel.h * self.sound / (2 * self.cfl)) * kernel.steepness * crowding
            rates.shift = shift * sn.min(sums.stirring / shift.norm(1e-30), 1)
            sums.parting += rates.shift.dot(sums.away + from_liquid)  # Or shifting would slowly add volume.
            sums.push -= 2 * sn.min(pressure, 0) * sums.away  # Tension would clump the particles.
        rates.acceleration = gravity + kernel.steepness / self.density * sums.push
        rates.acceleration += (self.sound / kernel.h) ** 2 * sums.contact
        if sn.static(self.viscosity > 0):
            rates.acceleration -= 2 * self.viscosity * kernel.steepness * sums.drag
        beyond_hydrostatic = sums.unevenness + self.density * gravity.dot(from_liquid)
        change = 2 * _DIFFUSION * kernel.h * beyond_hydrostatic - self.density * self.sound * sums.parting
        rates.pressure = kernel.steepness * self.sound * change
        return rates
