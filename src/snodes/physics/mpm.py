"""The moving least squares material point method, from Hu and others (2018), with quadratic splines."""

import math
from typing import Any

import numpy as np

import snodes as sn
from snodes.physics import checks, shapes
from snodes.physics.bodies import Body
from snodes.physics.checks import Array, Calls
from snodes.physics.clocks import EMPTY, Pace
from snodes.physics.colliders import Collider, MovingCollider
from snodes.physics.emitters import Emitter
from snodes.physics.hooks import Hooks, Pause, Step, check_kernel
from snodes.physics.materials import Material
from snodes.physics.motions import Driven, Free
from snodes.physics.regions import Shape
from snodes.physics.rigids import Rigid
from snodes.physics.sensitivities import Sensitivities
from snodes.physics.shapes import Box, Plane
from snodes.physics.solver import Solver
from snodes.physics.transfers import Transfers

_RUNAWAY = 50
"""A run has blown up once a particle is this many times as fast as anything in the scene explains."""


class MPM(Solver):
    """Solids, grains and liquids on an unbounded sparse grid, with two particles across each cell.

    `gravity` is by default 9.81 along -y. A particle that leaves the shape `within` is removed.
    `anti_locking` keeps a nearly incompressible material from being too stiff, at some cost in time.
    """

    _QUANTITIES = (
        *("position", "velocity", "id", "mass", "material"),
        *("stress", "deformation", "velocity_gradient", "memory"),
    )
    _SETTABLE = ("position", "velocity", "mass", "stress", "deformation", "velocity_gradient", "memory")
    _RECORDED = ("velocity", "id", "material", "stress")

    def __init__(
        self,
        cell_size: float,
        dimensions: int = 3,
        *,
        gravity: Any = None,
        cfl: float = 0.4,
        within: Shape | None = None,
        anti_locking: bool = False,
    ) -> None:
        self._dx = checks.number("cell_size", cell_size)
        super().__init__(self._dx / 2, dimensions, gravity, cfl, within)
        self._emitters: list[tuple[Emitter, Material]] = []
        self._given_speed = 0.0
        """The greatest of anything that the scene was given."""
        self._speeds = [0.0]
        """The greatest that it was given while it had no material, one, two and so on."""
        self._inventory.parts["solver"][0]["anti_locking"] = str(unlocks := bool(anti_locking))
        self._transfers = Transfers(
            self._dx, self._side, self._gravity, self._clock, self._partition, unlocks
        )
        self._particles, self._substances = self._transfers.particles, self._transfers.substances
        self._hooks = Hooks(Step(self._particles, self._clock, self._origin, None))
        self._pause = Pause(self._particles, self._clock, self._origin, None)
        self._sensitivities: Sensitivities | None = None

    def add_body(self, shape: Any, material: Material, velocity: Any = None, *, stress: Any = None) -> range:
        """Fills a shape, a `Mesh` or a `Volume`, or takes an array of points. Gives the particles' ids.

        `velocity` is one vector, one for each particle, or a function from their positions to those.
        `stress` is likewise a matrix, in Pa with tension positive, that the body bears at the start.
        """
        self._check_material(material)
        self._refuse_under_tape("`add_body`")
        points, n = shapes.points_of(shape, self.spacing, self.dimensions), self.dimensions
        velocity = checks.at_each("velocity", np.zeros(n) if velocity is None else velocity, points, (n,))
        members = {}
        if stress is not None:
            stress = checks.at_each("stress", stress, points, (n, n)).reshape(-1, n, n)
            members = self._substances.stressed(material, stress)
            self._substances.warn_if_too_great(material, stress)
        self._make_room(points)
        self._inventory.add("body", shape=shape, velocity=velocity)
        return self._add(points, material, velocity, **members)

    def _add(self, points: Array, material: Material, velocity: Array, **members: Array) -> range:
        self._feel_materials()
        mass, number = material._density * self.spacing**self.dimensions, self._substances.number(material)
        local = self._origin.local(points)
        ids = self._particles.add(local, velocity=velocity, mass=mass, material=number, **members)
        self._expect(velocity, material)
        return ids

    def add_emitter(
        self,
        centre: Any,
        radius: float,
        material: Material,
        velocity: Any,
        *,
        start: float = 0.0,
        stop: float | None = None,
    ) -> None:
        """A round nozzle that pours along `velocity`, from the time `start` until `stop`."""
        self._check_material(material)
        self._refuse_under_tape("`add_emitter`")
        start = checks.number("start", start, closed=True)
        emitter = Emitter(
            centre := checks.vector("centre", centre, self.dimensions),
            checks.number("radius", radius),
            velocity := checks.vector("velocity", velocity, self.dimensions),
            self.spacing,
            max(start, self.time),
            math.inf if stop is None else checks.number("stop", stop, start),
        )
        self._make_room(emitter.nozzle(0))
        self._emitters.append((emitter, material))
        self._expect(emitter.velocity, material)
        facts = {"centre": centre, "radius": radius, "velocity": velocity, "start": start, "stop": stop}
        self._inventory.add("emitter", **facts, material=self._substances.number(material) + 1)

    def add_collider(
        self,
        shape: Any,
        *,
        friction: float = 0.0,
        sticky: bool = False,
        velocity: Any = None,
        motion: Driven | Free | None = None,
    ) -> Body:
        """A shape, `Mesh` or `Volume` that is slippery, has Coulomb `friction`, or is `sticky`.

        With a steady `velocity`, the shape is where the collider is at time 0. Any other is a `motion`.
        """
        self._refuse_under_tape("`add_collider`")
        shape = shapes.checked("shape", shape, shapes.ANY, self.dimensions)
        friction, still = checks.number("friction", friction, closed=True), (0,) * self.dimensions
        velocity = checks.vector("velocity", still if velocity is None else velocity, self.dimensions)
        rigid = Rigid(shape, motion, velocity, self.spacing, 0)
        collider = (MovingCollider if motion else Collider)(shape, rigid, self._dx, friction, bool(sticky))
        collider.place(self._origin)
        body = self._bodies.add(rigid)
        self._transfers.add_collider(collider)
        facts = {"friction": friction, "sticky": bool(sticky), "velocity": velocity, "motion": motion}
        self._inventory.add("collider", shape=shape, **facts)
        self._expect(np.array([self._bodies.fastest()] if motion else velocity))
        return body

    def add_tank(self, box: Box, *, friction: float = 0.0, sticky: bool = False) -> None:
        """The box's floor and sides, as planes."""
        box = shapes.checked("box", box, (Box,), self.dimensions)
        for axis, normal in enumerate(np.eye(self.dimensions)):
            self.add_collider(Plane(box.low, normal), friction=friction, sticky=sticky)
            if axis != 1:
                self.add_collider(Plane(box.high, -normal), friction=friction, sticky=sticky)

    def apply(self, kernel: Any, *arguments: Any) -> Any:
        """Calls a kernel once, now, as it would a hook, and gives what that returns. `reset` undoes it."""
        check_kernel(kernel)
        self._join_tape()
        self._prepare()
        self._start = self._start or self._as_it_stands()
        self._pause.set_time(self.time)
        before = self._pause.top_speed()
        try:
            return kernel(self._pause, *arguments)
        finally:
            self._particles.catch_up()
            before, after = self._partition.reduce([before, self._pause.top_speed()], "max")
            if after > before:
                self._expect(np.array([after]))

    def gradient(self, name: str, material: Material | None = None) -> Any:
        """That of the last tape's loss, by what the solver held when the tape first used it.

        It is by one of a `material`'s parameters, by "gravity", or by a quantity of each particle.
        """
        if self._sensitivities is None:
            raise sn.GradientError("this solver has not run under a `Tape`")
        return self._sensitivities.by(name, material)

    def _is_on_tape(self) -> bool:
        return bool(self._sensitivities and (tape := sn.ad.current()) and tape is self._sensitivities.tape())

    def _join_tape(self) -> bool:
        if (is_taped := sn.ad.current() is not None) and not self._is_on_tape():
            if self._partition.size > 1:
                raise sn.NotOfferedError("snodes does not offer gradients of a solver under MPI")
            self._prepare()
            self._substances.send()
            self._bodies.drop()  # So that the tape sees how a driven body's first place is found.
            self._bodies.ready()
            self._sensitivities = Sensitivities(
                self._particles, self._substances, self._gravity, not self.steps
            )
            self._bodies.tape = self._sensitivities.tape
        return is_taped

    def _refuse_under_tape(self, change: str) -> None:
        if self._is_on_tape():
            raise sn.GradientError(f"a tape cannot follow {change} once the solver has run; do that first")

    def _check_material(self, material: Any) -> None:
        if not isinstance(material, Material):
            raise sn.ArgumentError(f"`material` must be one such as `Elastic()`, not {material!r}")

    def _expect(self, velocity: Array, material: Material | None = None) -> None:
        if material and material not in self._substances.all:
            self._substances.add(material)
            self._inventory.describe_materials(self._substances.all)
            self._speeds.append(0.0)
        self._speeds[-1] = max(self._speeds[-1], float(np.linalg.norm(velocity, axis=-1).max()))
        self._given_speed = max(self._given_speed, self._expected_speed())
        self._fastest = max(self._fastest, self._given_speed)

    def _expected_speed(self) -> float:
        waves = [0.0, *(each._constants().wave_speed for each in self._substances.all)]
        return float(max(np.maximum.accumulate(waves) + self._speeds))

    def _feel_materials(self) -> None:
        """After a parameter is set, particles keep their volume. Before a step they keep their stress too."""
        substances, particles = self._substances, self._particles
        if (wanted := substances.wanted()) == substances.felt:
            return
        self._refuse_under_tape("a change to a material")
        if particles.total:
            numbers, before = particles.get("material"), substances.densities()
            stress = substances.unpacked(particles.get("stress")) * before[numbers, None, None]
            ratios = (np.array([each["density"] for each in wanted]) / before)[numbers]
            members = {
                "mass": particles.get("mass") * ratios,
                "stress": particles.get("stress") / ratios[:, None],
            }
            if not self.steps:
                has_changed = np.array([a != b for a, b in zip(wanted, substances.felt, strict=True)])[
                    numbers
                ]
                rows = np.flatnonzero(stress.any(axis=(1, 2)) & has_changed)
                members |= self._stressed(rows, stress[rows], members["stress"])
            for name, column in members.items():
                particles.put(name, column)
        substances.felt = wanted
        self._inventory.describe_materials(substances.all)
        self._given_speed = self._expected_speed()
        self._fastest = max(self._fastest if self.steps else 0, self._given_speed)

    def _stressed(self, rows: Array, stress: Array, kept: Array) -> dict[str, Array]:
        """Whole columns, in which the particles of these rows bear the stress."""
        columns = {name: self._particles.get(name) for name in ("displacement_gradient", "memory")} | {
            "stress": kept
        }
        numbers = self._particles.get("material")[rows]
        for number in np.unique(numbers):
            material, chosen = self._substances.all[number], numbers == number
            found = self._substances.stressed(material, stress[chosen], columns["memory"][rows[chosen]])
            self._substances.warn_if_too_great(material, stress[chosen])
            for name, values in found.items():
                columns[name][rows[chosen]] = values
        return columns

    def _prepare(self) -> None:
        self._feel_materials()
        super()._prepare()

    def _place(self) -> None:
        super()._place()
        for collider in self._transfers.colliders:
            collider.place(self._origin)

    def _sources(self) -> list[Array]:
        return [emitter.nozzle(self.time) for emitter, _ in self._emitters]

    def _scene(self) -> dict[str, Any]:
        materials = [
            [type(each).__name__, each._density, each._constants().wave_speed]
            for each in self._substances.all
        ]
        parts = {
            "materials": materials,
            "colliders": len(self._transfers.colliders),
            "emitters": len(self._emitters),
        }
        return {"method": "MPM"} | super()._scene() | parts

    def _state(self) -> dict[str, Any]:
        layers = [emitter.layers for emitter, _ in self._emitters]
        return {"fastest": self._fastest, "given_speed": self._given_speed, "layers": layers} | {
            "speeds": list(self._speeds),
            "parameters": list(self._substances.felt),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self._fastest, self._given_speed = state["fastest"], state["given_speed"]
        speeds, felt = state.get("speeds", []), state.get("parameters", [])
        self._speeds = [*speeds, *[0.0] * (len(self._speeds) - len(speeds))]
        self._substances.felt = [*felt, *self._substances.wanted()[len(felt) :]]
        for (emitter, _), layers in zip(self._emitters, state["layers"], strict=True):
            emitter.layers = layers

    def _pace(self) -> Pace:
        if not self._substances.all:
            return EMPTY
        least = max(self._given_speed, math.sqrt(self._dx * self._gravity.strength))
        strongest = max(self._gravity.strongest, self._gravity.strength)
        return Pace(self._cfl * self._dx, 0, least, _RUNAWAY * self._given_speed, strongest)

    def _moves(self) -> Calls:
        self._substances.send()
        for collider in self._transfers.colliders:
            collider.follow(self._bodies.dynamics)
        return [*self._bodies.moving(), *self._transfers.moves(), *self._bodies.answering(self._partition)]

    def _waves(self) -> float:
        return max((each.wave_speed for each in self._substances.all if self._hooks.calls), default=0.0)

    def _epoch(self) -> float:
        return self._origin.since

    def _next_arrival(self) -> float:
        return min([math.inf, *(emitter.next_time() for emitter, _ in self._emitters)])

    def _add_arrivals(self) -> None:
        for emitter, material in self._emitters:
            for layer in emitter.due(self.time):
                self._add(layer, material, emitter.velocity)
                if self._sensitivities and self._is_on_tape():
                    self._sensitivities.has_emitted = True

    def _diagnose(self) -> tuple[Array, str]:
        speeds = np.linalg.norm(self.get("velocity").astype(float), axis=1)
        return (
            np.where(np.isfinite(self._particles.get("stress")).all(axis=1), speeds, np.nan),
            f"Lower `cfl`, which is {self._cfl:g}. For a material of your own, check its law and that its "
            "`wave_speed` is not too low. Check also that no collider crushes a body.",
        )

    def _store(self, name: str, rows: Array, given: Array) -> None:
        self._feel_materials()
        if name == "mass" and not (given > 0).all():
            raise sn.ArgumentError("each `mass` must be above 0")
        if name == "velocity":
            self._expect(given)
        if name == "deformation":
            name, given = "displacement_gradient", given - np.eye(self.dimensions)
        if name != "stress":
            return super()._store(name, rows, given)
        given = np.broadcast_to(given, (len(rows), self.dimensions, self.dimensions))
        for member, column in self._stressed(rows, given, self._particles.get(name)).items():
            self._particles.put(member, column)

    def _quantity(self, name: str) -> Array:
        self._feel_materials()
        if name == "deformation":
            found = self._particles.get("displacement_gradient")
            return np.asarray(found + np.eye(self.dimensions, dtype=found.dtype))
        found = self._particles.get(name)
        if name != "stress":
            return found
        densities = self._substances.densities()[self.get("material")]
        return self._substances.unpacked((found * densities[:, None]).astype(found.dtype))

    def _blocks(self) -> tuple[Array, Any]:
        self._prepare()
        corners = np.unique(self._particles.gathered(self._transfers.blocks()), axis=0)
        return self._origin.world((corners * self._side - 0.5) * self._dx), self._side * self._dx

    def _colours(self) -> Array:
        return np.asarray(
            np.reshape([each._colour for each in self._substances.all], (-1, 3))[self.get("material")]
        )

    def _scenery(self) -> tuple[Array, Array]:
        self._bodies.read()
        parts = [each.points(self.spacing, self.time) for each in self._transfers.colliders]
        parts.insert(0, np.empty((0, self.dimensions)))
        return np.concatenate(parts), np.repeat(np.arange(len(parts)), [len(each) for each in parts])
