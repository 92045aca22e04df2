"""Weakly compressible smoothed particle hydrodynamics. `rates.py` has the equations."""

import functools
import math
from typing import Any

import numpy as np

import snodes as sn
from snodes.physics import checks, shapes
from snodes.physics.bodies import Body
from snodes.physics.checks import Array, ArrayArgument, Calls, Vector
from snodes.physics.clocks import EMPTY, Pace, Reading
from snodes.physics.ducts import Duct
from snodes.physics.hooks import Hooks, Step
from snodes.physics.hulls import Hulls
from snodes.physics.integration import Integrator
from snodes.physics.linings import lined, lined_evenly
from snodes.physics.motions import Driven, Free, piston
from snodes.physics.openings import Inlet, Opening, Openings
from snodes.physics.overlaps import are_covered
from snodes.physics.particles import Particles
from snodes.physics.probes import Probes
from snodes.physics.rates import NEAR_SURFACE, Rates
from snodes.physics.regions import Combined, Shape
from snodes.physics.rigids import Rigid
from snodes.physics.shapes import Box
from snodes.physics.smoothing import Smoothing
from snodes.physics.solver import Solver
from snodes.physics.stepping import make
from snodes.physics.walls import Walls

_ABSORPTION = 6
"""Over the root of g / length. It is between two and three times the wave's angular frequency."""
_SLOW_TO_FAST = np.array([[28, 80, 190], [50, 150, 235], [130, 215, 245], [250, 250, 255]])


class SPH(Solver):
    """One liquid, as particles `spacing` apart. Make `sound_speed` ten times the fastest flow.

    `viscosity` is kinematic; with any, the liquid sticks to walls. `smoothing` is h over the spacing.
    `periodic` gives each axis None, or a length from 0 at which it wraps. `gravity` is by default 9.81
    along -y. A particle that leaves the shape `within` is removed.
    The "smooth" `scheme` damps sound, bears no tension, and conserves momentum.
    """

    _QUANTITIES = ("position", "velocity", "id", "mass", "pressure", "density")
    _SETTABLE = ("position", "velocity", "pressure")
    _RECORDED = ("velocity", "id", "pressure")

    def __init__(
        self,
        spacing: float,
        dimensions: int = 3,
        *,
        sound_speed: float,
        density: float = 1000,
        viscosity: float = 0.0,
        smoothing: float = 1.5,
        periodic: Any = None,
        gravity: Any = None,
        cfl: float = 0.3,
        within: Shape | None = None,
        scheme: str = "classic",
    ) -> None:
        super().__init__(checks.number("spacing", spacing), dimensions, gravity, cfl, within)
        if scheme not in ("classic", "smooth"):
            raise sn.ArgumentError(f'`scheme` must be "classic" or "smooth", not {scheme!r}')
        self._inventory.parts["solver"][0]["scheme"] = scheme
        self._sound, self._density = (
            checks.number("sound_speed", sound_speed),
            checks.number("density", density),
        )
        self._viscosity = checks.number("viscosity", viscosity, closed=True)
        h = self.spacing * checks.number("smoothing", smoothing, 1, 5, closed=True)
        self._smoothing = Smoothing(self.spacing, h, self._periods(periodic))
        self._origin.periods = self._smoothing.periods
        self._at_rest: list[range] = []
        """The ids of the liquids that were given no pressure, before the first step."""
        vector = self._vector
        self._particles = Particles(
            [
                {"position": vector, "pressure": float},
                {"velocity": vector, "exposure": float},
                {"acceleration": vector, "pressure_rate": float, "serial": sn.i64},
            ],
            self._smoothing.bins,
            self._partition,
            reach=2 * self._smoothing.reach,  # A particle feels a wall, which feels the liquid around it.
        )
        self._rates = Rates(
            self._smoothing,
            self.spacing,
            self._density,
            self._sound,
            self._viscosity,
            self._gravity,
            self._cfl,
            scheme == "smooth",
        )
        self._is_new = True
        """Whether liquid or walls have been added since the last step."""
        self._walls = Walls(self._rates)
        self._probes = Probes(self._smoothing, self._particles, self._walls, self._partition)
        self._particles.on_rebalance = functools.partial(self._walls.agree, self._partition)
        self._openings = Openings(self._particles, self._rates, self._clock, self._origin)
        self._integrator = Integrator(self._particles, self._walls, self._rates, self._clock, self._openings)
        mass = self._density * self.spacing**self.dimensions
        self._hooks = Hooks(Step(self._particles, self._clock, self._origin, mass))
        self._hulls = Hulls(self._particles, self._walls.particles, self._rates, self._clock)

    def _periods(self, given: Any) -> tuple[float | None, ...]:
        lengths = [None] * self.dimensions if given is None else given
        if np.ndim(np.asarray(lengths, object)) != 1 or len(lengths) != self.dimensions:
            raise sn.ArgumentError(
                f"`periodic` must give a length or None for each of {self.dimensions} axes"
            )
        periods = tuple(None if x is None else checks.number("periodic", x) for x in lengths)
        if any(x and abs(x / self.spacing - round(x / self.spacing)) > 1e-3 for x in periods):
            raise sn.ArgumentError(f"each period must be a whole number of spacings, {self.spacing:g}")
        return periods

    def _points(self, shape: Any) -> Array:
        points = shapes.points_of(shape, self.spacing, self.dimensions)
        for axis, length in enumerate(self._smoothing.periods):
            if length and np.ptp(points[:, axis]) >= length:
                raise sn.ArgumentError(f"this shape is longer than the period along axis {axis}, {length:g}")
        return points

    def add_fluid(self, shape: Any, velocity: Any = None, pressure: Any = None) -> range:
        """Fills a shape, a `Mesh` or a `Volume`, or takes an array of points. Gives the particles' ids.

        `velocity` and `pressure` are each one value, one for each particle, or a function from their
        positions to those. By default the pressure is hydrostatic below the shape's top. Points inside a
        wall get no particle.
        """
        points, zero = self._points(shape), np.zeros(self.dimensions)
        velocity = checks.at_each("velocity", zero if velocity is None else velocity, points, zero.shape)
        given = None if pressure is None else checks.at_each("pressure", pressure, points, ())
        fastest = float(np.linalg.norm(velocity, axis=-1).max())
        kept = self._kept(self._hydrostatic(points) if given is None else given, fastest)
        members = {"velocity": velocity, "pressure": kept}
        if (covered := self._are_covered(points, self._wall_points())).all():
            raise sn.ArgumentError("all of this liquid is inside a wall")
        if covered.any():
            points, each = points[~covered], {"velocity": velocity.ndim == 2, "pressure": kept.ndim == 1}
            members = {name: x[~covered] if each[name] else x for name, x in members.items()}
        self._make_room(points)
        self._inventory.add("fluid", shape=shape, velocity=velocity, pressure=given)
        self._fastest, self._is_new = max(self._fastest, fastest), True
        ids = self._particles.add(self._origin.local(points), **members, exposure=NEAR_SURFACE)
        self._at_rest += [ids] * (given is None and not self.steps)
        return ids

    def _hydrostatic(self, points: Array) -> Array:
        load = self._density * np.where([n is None for n in self._smoothing.periods], self.gravity, 0)
        depths = (points - points[:1]) @ load
        return np.asarray(depths - depths.min(initial=0) + self.spacing / 2 * np.linalg.norm(load))

    def _kept(self, pressure: Array, fastest: float) -> Array:
        """The reverse of `_true`, for a liquid that its speed and pressure compress only a little."""
        bulk, greatest = self._density * self._sound**2, np.abs(pressure).max(initial=0)
        if fastest > self._sound / 2 or greatest > bulk / 10:
            needed = 10 * max(fastest, math.sqrt(greatest / self._density))
            raise sn.ArgumentError(
                f"this liquid's speed or depth needs a `sound_speed` of about {needed:.3g}"
            )
        kept = pressure
        for _ in range(4):
            kept = pressure / (1 + kept / bulk) ** 2
        return np.asarray(kept)

    def _are_covered(self, points: Array, wall: Array) -> Array:
        return are_covered(points, wall, self.spacing, self._smoothing.periods)

    def add_wall(
        self, shape: Any, velocity: Any = None, *, slides: bool = False, motion: Driven | Free | None = None
    ) -> Body:
        """A solid, best `support` thick or more. `velocity` is a vector, or a `func` of position and time.

        A wall that `slides` stays where it is, as a belt does. One with a `motion` moves as a rigid body.
        Any liquid inside a wall is removed.
        """
        if motion is not None and velocity is not None:
            raise sn.ArgumentError("give a `velocity` or a `motion`, not both")
        solid = (
            shapes.checked("shape", shape, shapes.ANY, self.dimensions)
            if isinstance(shape, shapes.ANY)
            else None
        )
        is_even = isinstance(motion, Free) and (not isinstance(solid, Shape) or solid._is_bounded())
        line = lined_evenly if is_even else lined
        points = self._points(shape if solid is None else line(solid, self.spacing))
        return self._add_wall(shape, solid, points, velocity, bool(slides), motion, is_drawn=True)

    def _add_wall(
        self, shape: Any, solid: Any, points: Array, velocity: Any, slides: bool, motion: Any, is_drawn: bool
    ) -> Body:
        if velocity is not None and not callable(velocity):
            velocity = checks.vector("velocity", velocity, self.dimensions)
        deforms = callable(velocity) and not slides
        steady = velocity if isinstance(velocity, tuple) and not slides else (0.0,) * self.dimensions
        rigid = Rigid(points if solid is None or deforms else solid, motion, steady, self.spacing, self.time)
        self._make_room(points)
        for opening in (*self._openings.inlets, *self._openings.outlets):
            self._check_clear(opening, points)
        body = self._bodies.add(rigid)
        for opening in (*self._openings.inlets, *self._openings.outlets):
            opening.is_cut = False
        placed = rigid.to_world(points - rigid.centre) if motion else points
        self._inventory.add("wall", shape=shape, velocity=velocity, slides=slides, motion=motion)
        self._hulls.add(
            rigid, self._walls.add(self._origin.local(placed), velocity, slides, is_drawn), points
        )
        self._particles.remove(lambda liquid: self._are_covered(liquid + self._origin.at, placed))
        self._fastest, self._is_new = max(self._fastest, self._bodies.fastest() if motion else 0), True
        return body

    def add_tank(self, box: Box, velocity: Any = None) -> None:
        """A floor and sides around the box, except across a periodic axis. `velocity` is as for a wall."""
        box = shapes.checked("box", box, (Box,), self.dimensions)
        low, high, parts = np.array(box.low), np.array(box.high), []
        for axis in (1, 0, 2)[: self.dimensions]:
            if not self._smoothing.periods[axis]:
                along = np.arange(self.dimensions) == axis
                outer_low, outer_high = low - along * self.support, high + along * self.support * (axis != 1)
                parts.append(Box(outer_low, np.where(along, low, high)))
                parts += [Box(np.where(along, high, low), outer_high)] if axis != 1 else []
                low, high = outer_low, outer_high
        if not parts:
            raise sn.ArgumentError("every axis is periodic, so a tank has no walls")
        points = self._points(np.concatenate([part.fill(self.spacing) for part in parts]))
        self._add_wall(
            box, Combined("|", tuple(parts)), points, velocity, False, None, is_drawn=self.dimensions == 2
        )

    def add_wave_maker(self, shape: Any, period: float, stroke: float, direction: Any = None) -> Body:
        """A piston that swings by `stroke` from end to end, along x by default. It starts over one period."""
        direction = np.eye(self.dimensions)[0] if direction is None else direction
        motion = piston(period, stroke, checks.vector("direction", direction, self.dimensions), self.time)
        return self.add_wall(shape, motion=motion)

    def add_absorber(self, shape: Any, direction: Any, rate: float | None = None) -> None:
        """A zone that calms the waves which travel along `direction`. Make it a wavelength long or more.

        It slows the liquid more and more, up to `rate` a second at its far end. By default that suits a wave
        of its own length.
        """
        duct = Duct(shape, direction, self.spacing, self._smoothing.periods)
        if rate is None and not self._gravity.strength:
            raise sn.ArgumentError("with no gravity, an absorber needs a `rate`")
        suited = _ABSORPTION * math.sqrt(self._gravity.strength / (duct.end - duct.start))
        self._openings.absorbers += ((duct, checks.number("rate", suited if rate is None else rate)),)
        self._openings.place()
        self._inventory.add("absorber", shape=shape, direction=direction, rate=rate)

    def add_inlet(self, shape: Any, direction: Any, speed: Any) -> None:
        """Liquid comes out of the shape's front, along `direction`. It cuts through any wall that it is in.

        `speed` is a number, or a `func` of position and time.
        """
        if not callable(speed):
            self._kept(np.zeros(0), speed := checks.number("speed", speed, closed=True))
        duct = Duct(shape, direction, self.spacing, self._smoothing.periods)
        inlet = Inlet(duct, speed, len(self._openings.inlets) + 1, self._rates)
        self._open(inlet)
        self._openings.inlets += (inlet,)
        self._openings.place()
        self._inventory.add("inlet", shape=shape, direction=direction, speed=speed)

    def add_outlet(self, shape: Any, direction: Any, pressure: Any = 0.0) -> None:
        """Liquid that enters the shape along `direction` is removed. It cuts through any wall that it is in.

        `pressure` is that outside: a number, or a `func` of position and time.
        """
        if not callable(pressure):
            self._kept(np.array(pressure := checks.number("pressure", pressure, -math.inf)), 0)
        outlet = Opening(
            Duct(shape, direction, self.spacing, self._smoothing.periods), pressure, -1, self._rates
        )
        self._open(outlet)
        self._openings.outlets, self._stepper.removes = (*self._openings.outlets, outlet), True
        self._openings.place()
        self._inventory.add("outlet", shape=shape, direction=direction, pressure=pressure)

    def _open(self, opening: Opening) -> None:
        self._check_clear(opening)
        self._make_room(self._points(opening.duct.lanes(opening.face)[:, 0]))
        self._is_new = True

    def _wall_points(self) -> Array:
        return np.asarray(self._walls.particles.positions() + self._origin.at)

    def _check_clear(self, opening: Opening, *new_wall: Array) -> None:
        walls = np.concatenate([self._wall_points(), *new_wall])
        if (share := opening.blocked(lambda points: self._are_covered(points, walls)).mean()) > 0.5:
            kind = "inlet would point into" if isinstance(opening, Inlet) else "outlet would be behind"
            raise sn.ArgumentError(
                f"an {kind} a wall, which covers {share:.0%} of it within {self.support:g} m; "
                "check its `direction`, or move one of them"
            )

    @property
    def support(self) -> float:
        """How far a particle's influence reaches: 2 h."""
        return self._smoothing.support

    def pressure_at(self, points: Any) -> Array:
        """The pressure at each point, on a wall too. It is 0 where there is no liquid."""
        load = self._density * np.array(self.gravity)
        return self._true(self._probes.pressure(self._ready_to_probe(points), load))

    def velocity_at(self, points: Any) -> Array:
        """The velocity at each point. It is 0 where there is no liquid."""
        return self._probes.velocity(self._ready_to_probe(points))

    def depth_at(self, points: Any) -> Array:
        """How much of the upright line from each point is wet, as a wave gauge measures."""
        return self._probes.depth(self._ready_to_probe(points))

    def _ready_to_probe(self, points: Any) -> Array:
        self._prepare()
        self._walls.feel(self._particles, self._is_new)
        return self._origin.local(checks.points("points", points, self.dimensions).astype(float))

    def _true(self, pressure: Array) -> Array:
        pressure = np.maximum(pressure, 0) if self._rates.is_smooth else pressure
        return np.asarray(pressure * (1 + pressure / (self._density * self._sound**2)) ** 2)

    def _prepare(self) -> None:
        if self._is_new:
            self._openings.cut(
                self._walls.particles, lambda solid: functools.partial(self._are_covered, wall=solid)
            )
        if not self._walls.particles.is_sorted:
            self._walls.particles.sort()
        if self._is_new:
            self._walls.start(self.time, self._smoothing.h / self._sound)
            self._bodies.ready()
            make(self._hulls.placing(self._bodies.dynamics))
            self._walls.particles.catch_up()
        super()._prepare()

    def _place(self) -> None:
        super()._place()
        self._walls.place(self._origin.at)
        self._openings.place()

    def _sources(self) -> list[Array]:
        return [inlet.feet for inlet in self._openings.inlets]

    def _fixtures(self) -> tuple[int, ...]:
        return *super()._fixtures(), len(self._openings.outlets)

    def _periods_of_pauses(self) -> list[int]:
        return super()._periods_of_pauses() + [self._openings.steps_a_refill] * bool(self._openings.inlets)

    def _add_arrivals(self) -> None:
        if self.steps % self._openings.steps_a_refill == 0:
            self._openings.refill()

    def _feel_gravity(self, before: Vector) -> None:
        """Liquid that has yet to move starts as it would have, had the solver been made with this gravity."""
        if self.steps:
            self._add_to_acceleration(np.subtract(self.gravity, before))
        elif self._at_rest and self.count:
            ids, points, kept = self.get("id"), self.get("position"), self._particles.get("pressure")
            for liquid in self._at_rest:
                rows = slice(*np.searchsorted(ids, (liquid.start, liquid.stop)))
                kept[rows] = self._kept(self._hydrostatic(points[rows]), 0)
            self._particles.put("pressure", kept)

    @sn.kernel
    def _add_to_acceleration(self, change: ArrayArgument) -> None:
        """Or the next step would correct the last as though gravity had changed during it."""
        for p in range(self._particles.bins.count):
            for axis in sn.static(range(self.dimensions)):
                self._particles.field.acceleration[p][axis] += float(change[axis])

    def _scene(self) -> dict[str, Any]:
        liquid = {"sound_speed": self._sound, "density": self._density, "viscosity": self._viscosity}
        rest = {"support": self.support, "periodic": list(self._smoothing.periods)}
        walls: dict[str, Any] = {
            "moving walls": len(self._walls.motions),
            "rigid walls' particles": self._hulls.serials(),
        }
        walls["inlets' lanes"] = [len(inlet.feet) for inlet in self._openings.inlets] or None
        walls["outlets"] = len(self._openings.outlets) or None
        return {"method": "SPH"} | super()._scene() | liquid | rest | walls

    def _sets(self) -> dict[str, Particles]:
        return super()._sets() | {"walls": self._walls.particles}

    def _state(self) -> dict[str, Any]:
        self._walls.agree(self._partition)
        state = {"fastest": self._fastest, "last_step": self._last_step, "is_new": self._is_new}
        return state | self._openings.saved() | {"walls_since": [each.since for each in self._bodies.all]}

    def _restore(self, state: dict[str, Any]) -> None:
        self._fastest, self._last_step, self._is_new = state["fastest"], state["last_step"], state["is_new"]
        for rigid, since in zip(self._bodies.all, state.get("walls_since", ()), strict=False):
            rigid.since = since
        self._openings.restore(state)
        self._walls.particles.sort()

    def _pace(self) -> Pace:
        h = self._smoothing.h
        least = max(3 * self._viscosity / h, math.sqrt(h * self._gravity.strength))
        limit = math.nextafter(self._sound, 0)
        return Pace(self._cfl * h, self._sound, least, limit, 0) if self.count else EMPTY

    def _moves(self) -> Calls:
        self._rates.make_room(self._particles)
        if self._is_new and self._openings.inlets + self._openings.outlets:
            self._openings.start(self.time)
            self._particles.sort()
            self._rates.make_room(self._particles)
        if self._is_new and self._walls.particles.count:
            self._walls.feel(self._particles, True)
        self._is_new = False
        bodies, hulls = self._bodies, self._hulls
        calls = self._integrator.moves(hulls.loading(bodies.dynamics))
        calls += bodies.answering(self._partition, corrects=True)
        return [*calls, *bodies.moving(), *hulls.placing(bodies.dynamics)]

    def _catch_up(self, reading: Reading) -> None:
        self._walls.particles.catch_up()
        super()._catch_up(reading)

    def _diagnose(self) -> tuple[Array, str]:
        speeds = np.linalg.norm(self.get("velocity").astype(float), axis=1)
        return (
            np.where(np.isfinite(self._particles.get("pressure")), speeds, np.nan),
            f"Raise `sound_speed`, which is {self._sound:g}, to ten times the fastest flow, or lower `cfl`, "
            f"which is {self._cfl:g}. Check that no liquids overlap or are crushed, and use `within` "
            "to remove what spills.",
        )

    def _store(self, name: str, rows: Array, given: Array) -> None:
        if name == "pressure":
            given, self._at_rest = self._kept(given, 0), []
        elif name == "velocity":
            self._kept(np.zeros(0), fastest := float(np.linalg.norm(given, axis=-1).max()))
            self._fastest = max(self._fastest, fastest)
        super()._store(name, rows, given)

    def _quantity(self, name: str) -> Array:
        if name == "velocity":
            return self._particles.get(name)
        kept = self._particles.get("pressure")
        if name == "mass":
            return np.full_like(kept, self._density * self.spacing**self.dimensions)
        return self._true(kept) if name == "pressure" else self._density + kept / self._sound**2

    def _blocks(self) -> tuple[Array, Any]:
        size = np.multiply(self._smoothing.cell_size, self._side)
        blocks = np.floor(self._particles.get("position") / size).astype(np.int64)
        keys = (blocks + 2**20) @ 2 ** (21 * np.arange(self.dimensions))
        return self._origin.world(blocks[np.unique(keys, return_index=True)[1]] * size), size

    def _colours(self) -> Array:
        shade = np.linalg.norm(self.get("velocity"), axis=1) / (self._sound / 8)
        return np.stack([np.interp(shade, [0, 0.25, 0.6, 1], channel) for channel in _SLOW_TO_FAST.T], axis=1)

    def _scenery(self) -> tuple[Array, Array]:
        points, serials = self._walls.drawn()
        return self._origin.world(points), self._hulls.numbers(serials)
