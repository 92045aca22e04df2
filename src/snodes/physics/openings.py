"""Where SPH liquid comes in, goes out and is calmed. The buffers follow Tafuni and others (2018).

      inlet                                 outlet
    b b b b b | o o o o o o o o o o o o o | b b b b       A *buffer* particle b gives the liquid o its
    b b b b b | o o o o o o o o o o o o o | b b b b       neighbours, and is moved as it is told.

An inlet is told its speed and takes its pressure from the liquid. An outlet does the reverse. A buffer
particle's `exposure` is negative. Its place among the rates holds a velocity and a pressure, not their rates.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import snodes as sn
from snodes.physics.checks import Array, Calls, Template
from snodes.physics.clocks import NEVER, Clock
from snodes.physics.ducts import Duct
from snodes.physics.origins import Origin
from snodes.physics.particles import Particles
from snodes.physics.prescribed import Prescribed
from snodes.physics.rates import Rates

_LEAVING = -0.5
"""The `exposure` in an outlet. In the first inlet it is -1, in the second -2, and so on."""
_SPARE_LAYERS = 3
"""An inlet is so much deeper than the support, so that Python need not refill it in every step."""
_LEAST_WET = 0.02
"""With a smaller share of liquid before it, a particle in an outlet is spray, and goes at once."""
AreCovered = Callable[[Array], Array]


class Opening:
    """Its `face` is the end of its duct that meets the liquid, and `inward` is +1 or -1 along the duct."""

    def __init__(self, duct: Duct, given: Any, inward: int, rates: Rates) -> None:
        self.duct, self.given, self._inward, self._spacing = duct, Prescribed(given), inward, rates.spacing
        self.face = duct.end if inward > 0 else duct.start
        self._layers = math.ceil(rates.kernel.support / rates.spacing - 1e-6)
        self.depth = (self._layers + _SPARE_LAYERS) * rates.spacing
        self.is_cut = False
        """Whether it has made its way through the walls."""

    def _points(self, first: int, stop: int) -> Array:
        return self.duct.lanes(*self.face + self._inward * self._spacing * (np.arange(first, stop) + 0.5))

    def blocked(self, are_covered: AreCovered) -> Array:
        """For each lane, whether there is a wall just before it."""
        ahead = self._points(0, self._layers)
        return are_covered(ahead.reshape(-1, ahead.shape[2])).reshape(ahead.shape[:2]).any(axis=1)  # type: ignore[return-value]

    @sn.func
    def holds(self, x: Any) -> Any:
        """For an outlet."""
        return 0 < self.duct.past_start(x) < self.depth and self.duct.is_in_line(x)

    def buffer(self, lanes: Array) -> Array:
        return self._points(-self._layers - _SPARE_LAYERS, 0)[lanes].reshape(-1, len(self.duct.way))

    def continuation(self, lanes: Array, are_wet: AreCovered) -> Array:
        """The points that carry on, into the buffer, the liquid that lies against these lanes."""
        points = self._points(-self._layers, 1)[lanes]
        points = points[are_wet(points[:, -1]), :-1].reshape(-1, points.shape[2])
        return np.asarray(points[~are_wet(points)])


class Inlet(Opening):
    """`room` has how much of each lane's back is empty."""

    def __init__(self, duct: Duct, speed: Any, number: int, rates: Rates) -> None:
        super().__init__(duct, speed, 1, rates)
        self.flag, self.feet = -float(number), duct.lanes(self.face)[:, 0]
        self.room: Any = sn.field(sn.f64, shape=len(self.feet))
        self.local_feet: Any = sn.Vector.field(self.feet.shape[1], float, shape=len(self.feet))

    def refill(self) -> Array:
        """The points of the particles that there is room for."""
        room = self.room.to_numpy()
        counts = np.floor(np.maximum(room, 0) / self._spacing + 0.5).astype(int)
        lanes = np.repeat(np.arange(len(room)), counts)
        layers = np.arange(len(lanes)) - np.repeat(counts.cumsum() - counts, counts) + 0.5
        self.room.from_numpy(room - counts * self._spacing)
        along = room[lanes] - self.depth - layers * self._spacing
        return np.asarray(self.feet[lanes] + np.multiply.outer(along, self.duct.way))

    @sn.func
    def velocity(self, foot: Any, time: Any) -> Any:
        speed = self.given.at(foot, time)
        sn.static_assert(not hasattr(speed, "n"), "an inlet's `speed` must give one number, not a vector")
        return sn.select(speed < 0, 0, speed) * self.duct.direction()


class Openings:
    def __init__(self, fluid: Particles, rates: Rates, clock: Clock, origin: Origin) -> None:
        self._fluid, self._rates, self._clock, self._origin = fluid, rates, clock, origin
        self.inlets: tuple[Inlet, ...] = ()
        self.outlets: tuple[Opening, ...] = ()
        self.absorbers: tuple[tuple[Duct, float], ...] = ()
        farthest = rates.cfl * rates.kernel.h / 6  # In a step, at a fifth of the speed of sound.
        self.steps_a_refill = max(int(_SPARE_LAYERS * rates.spacing / farthest), 1)

    def place(self) -> None:
        for duct, _ in self.absorbers:
            duct.place(self._origin.at)
        for each in (*self.inlets, *self.outlets):
            each.duct.place(self._origin.at)
            each.given.place(self._origin.at)
        for inlet in self.inlets:
            inlet.local_feet.from_numpy(self._origin.local(inlet.feet))

    def cut(self, walls: Particles, covered_by: Callable[[Array], AreCovered]) -> None:
        """For before a step. A buffer displaces walls, and an inlet's is filled afresh."""
        fluid, at = self._fluid, self._origin.at
        for each in (each for each in (*self.inlets, *self.outlets) if not each.is_cut):
            each.is_cut, is_open = True, ~each.blocked(covered_by(walls.positions() + at))
            are_in_buffer = covered_by(each.buffer(is_open))
            walls.remove(lambda x, test=are_in_buffer: test(x + at))  # type: ignore[misc]
            if isinstance(each, Inlet):
                each.refill()
                fluid.remove(lambda x, test=are_in_buffer: test(x + at))  # type: ignore[misc]
                each.room.from_numpy(np.where(is_open, each.room.to_numpy() + each.depth, -NEVER))
                self._refill(each)
            elif len(points := each.continuation(is_open, covered_by(fluid.positions() + at))):
                fluid.add(self._origin.local(points), exposure=_LEAVING)

    def _refill(self, inlet: Inlet) -> None:
        if len(points := inlet.refill()):
            self._fluid.add(self._origin.local(points), exposure=inlet.flag)

    def refill(self) -> None:
        for inlet in self.inlets:
            self._refill(inlet)

    def saved(self) -> dict[str, Any]:
        rooms = [inlet.room.to_numpy().tolist() for inlet in self.inlets]
        return {"rooms": rooms, "are_cut": [each.is_cut for each in (*self.inlets, *self.outlets)]}

    def restore(self, state: dict[str, Any]) -> None:
        for inlet, room in zip(self.inlets, state.get("rooms", ()), strict=True):
            inlet.room.from_numpy(np.array(room))
        for each, is_cut in zip((*self.inlets, *self.outlets), state.get("are_cut", ()), strict=True):
            each.is_cut = is_cut

    def moves(self) -> Calls:
        """For after the rates have been found."""
        calls: Calls = [(self._feed, inlet) for inlet in self.inlets]
        return calls + [(self._impose,)] * bool(self.inlets or self.outlets or self.absorbers)

    @sn.func
    def _liquid_before(self, foot: Any, x: Any) -> Any:
        """How much liquid is round a point of a face, its velocity, and the pressure that it has at `x`."""
        fluid, rates = sn.static(self._fluid, self._rates)
        wet, velocity, pressure, load = 0.0, 0 * x, 0.0, rates.density * rates.gravity.vector()
        for q in fluid.bins.near(fluid.bins.cell_of(foot), rates.kernel.reach):
            r = fluid.bins.separation(foot, fluid.field.position[q])
            weight = rates.kernel.value(r.norm_sqr()) * (fluid.field.exposure[q] >= 0)
            wet += weight
            velocity += weight * fluid.field.velocity[q]
            pressure += weight * (fluid.field.pressure[q] + load.dot(r + x - foot))
        return wet, velocity / sn.max(wet, 1e-30), pressure / sn.max(wet, 1e-30)

    @sn.func
    def _entering(self, inlet: Template, x: Any, time: Any) -> Any:
        foot = x - inlet.duct.past_end(x) * inlet.duct.direction()
        return inlet.velocity(foot, time), self._liquid_before(foot, x)[2]

    @sn.func
    def _leaving(self, outlet: Template, x: Any, time: Any) -> Any:
        """Also whether there is liquid before it."""
        way = outlet.duct.direction()
        wet, velocity, _ = self._liquid_before(x - outlet.duct.past_start(x) * way, x)
        return velocity.dot(way) * way, self._rates.kept(outlet.given.at(x, time)), wet > _LEAST_WET

    @sn.kernel
    def start(self, time: float) -> None:
        """Gives new particles in buffers their velocity and pressure. It borrows the rates."""
        data, found = sn.static(self._fluid.field, self._rates.found)
        for p in range(self._fluid.bins.count):
            found.shift[p], found.pressure[p] = data.velocity[p], data.pressure[p]
            for inlet in sn.static(self.inlets):
                if data.exposure[p] == inlet.flag:
                    found.shift[p], found.pressure[p] = self._entering(inlet, data.position[p], time)
            for outlet in sn.static(self.outlets):
                if data.exposure[p] == _LEAVING and outlet.holds(data.position[p]):
                    found.shift[p], found.pressure[p], _ = self._leaving(outlet, data.position[p], time)
        for p in range(self._fluid.bins.count):
            if data.exposure[p] < 0:
                data.velocity[p], data.pressure[p] = found.shift[p], found.pressure[p]

    @sn.kernel
    def _feed(self, inlet: Template) -> None:
        for lane in inlet.room:
            step = self._clock.step[None]
            if step.is_live:
                inlet.room[lane] += step.dt * inlet.velocity(inlet.local_feet[lane], step.stop).norm()

    @sn.kernel
    def _impose(self) -> None:
        data, found, rates = sn.static(self._fluid.field, self._rates.found, self._rates)
        removed = 0
        for p in range(self._fluid.bins.count):
            x, step = data.position[p], self._clock.step[None]
            if not (step.is_live and self._fluid.is_own(p)):
                continue
            for duct, rate in sn.static(self.absorbers):
                if duct.past_start(x) > 0 and duct.holds(x):
                    share = duct.past_start(x) / (duct.end - duct.start)
                    found.acceleration[p] -= sn.min(rate * share**2, 0.5 / step.dt) * data.velocity[p]
            for inlet in sn.static(self.inlets):
                if data.exposure[p] == inlet.flag and inlet.duct.past_end(x) < 0:
                    found.shift[p], found.pressure[p] = self._entering(inlet, x, step.stop)
                    found.exposure[p] = inlet.flag
            for outlet in sn.static(self.outlets):
                if outlet.holds(x) and data.exposure[p] >= _LEAVING:
                    found.shift[p], found.pressure[p], is_fed = self._leaving(outlet, x, step.stop)
                    found.exposure[p] = _LEAVING
                    is_through = outlet.duct.past_start(x) > rates.kernel.support + rates.spacing
                    if (is_through or not is_fed) and data.serial[p]:
                        data.serial[p] = 0
                        removed += 1
        self._clock.note_removed(removed)
