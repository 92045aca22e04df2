"""The moving least squares material point method, from Hu and others (2018), with quadratic splines.

The stress is found as particles leave the grid, not as they come to it. The scatter then writes only the
grid, and the time step follows from a stiffness that is up to date.
"""

import functools
import itertools
import math
from typing import Any

import numpy as np

import snodes as sn
from snodes.io import Mesh
from snodes.physics import checks, shapes
from snodes.physics.barriers import Barriers
from snodes.physics.checks import Array, ArrayArgument
from snodes.physics.colliders import Collider
from snodes.physics.emitters import Emitter
from snodes.physics.materials import Material
from snodes.physics.particles import Particles
from snodes.physics.shapes import Box, Plane, Sphere
from snodes.physics.solver import Solver

_RUNAWAY = 50
"""A run has blown up once a particle is this many times as fast as anything in the scene explains."""


class MPM(Solver):
    """Solids, grains and liquids on an unbounded sparse grid, with two particles across each cell.

    `gravity` is by default 9.81 along -y. A particle that leaves the shape `within` is removed.
    """

    _QUANTITIES = (
        *("position", "velocity", "id", "mass", "material"),
        *("stress", "deformation", "velocity_gradient", "memory"),
    )
    _RECORDED = ("velocity", "id", "material", "stress")

    def __init__(
        self,
        cell_size: float,
        dimensions: int = 3,
        *,
        gravity: Any = None,
        cfl: float = 0.4,
        within: Box | Sphere | None = None,
    ) -> None:
        self._dx = checks.number("cell_size", cell_size)
        super().__init__(self._dx / 2, dimensions, gravity, cfl, within)
        self._materials: tuple[Material, ...] = ()
        self._colliders: tuple[Collider, ...] = ()
        self._barriers = Barriers(self._dx, self.dimensions, self._side)
        self._emitters: list[tuple[Emitter, Material]] = []
        self._fastest = self._given_speed = 0.0
        """Of any wave or particle now, and of anything that the scene was given."""

        n, vector = self.dimensions, self._vector
        self._momentum, self._mass = sn.Vector.field(n, float), sn.field(float)
        axes, builder = sn.axes(*range(n)), sn.FieldsBuilder()
        self._grid = builder.hash(axes)
        self._grid.dense(axes, self._side).place(self._momentum, self._mass)
        builder.finalize()

        matrix = sn.types.matrix(n, n, float)
        self._pairs = tuple(itertools.combinations_with_replacement(range(n), 2))
        self._point = sn.types.struct(
            deformation=matrix,
            stress=matrix,
            memory=float,
            wave_speed=float,
            velocity_gradient=matrix,
            dt=float,
        )
        self._particles = Particles(
            [
                {"position": vector, "mass": float},
                {"velocity": vector, "velocity_gradient": matrix},
                {"stress": sn.types.vector(len(self._pairs), float), "material": sn.i32, "memory": float},
                {"serial": sn.i64, "deformation": matrix},
            ],
            functools.partial(sn.Bins, cell_size=self._dx, shift=0.5, grid=self._mass),
            self._partition,
        )

    def add_body(self, shape: Any, material: Material, velocity: Any = None) -> range:
        """Fills a `Box`, a `Sphere` or a `Mesh`, or takes an array of points. Gives the particles' ids.

        `velocity` is one vector, one for each particle, or a function from their positions to those.
        """
        self._check_material(material)
        points, zero = shapes.points_of(shape, self.spacing, self.dimensions), np.zeros(self.dimensions)
        velocity = checks.at_each("velocity", zero if velocity is None else velocity, points, zero.shape)
        self._make_room(points)
        self._inventory.add("body", shape=shape, velocity=velocity)
        return self._add(points, material, velocity)

    def _add(self, points: Array, material: Material, velocity: Array) -> range:
        ids = self._particles.add(
            self._origin.local(points),
            velocity=velocity,
            mass=material._density * self.spacing**self.dimensions,
            material=(*self._materials, material).index(material),
            deformation=np.eye(self.dimensions),
        )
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
        self._inventory.add("emitter", **facts, material=self._materials.index(material) + 1)

    def add_collider(
        self, shape: Any, *, friction: float = 0.0, sticky: bool = False, velocity: Any = None
    ) -> None:
        """A `Plane`, `Box`, `Sphere` or `Mesh` that is slippery, has Coulomb `friction`, or is `sticky`.

        With a `velocity`, the shape is where the collider is at time 0.
        """
        shape = shapes.checked("shape", shape, (Plane, Box, Sphere, Mesh), self.dimensions)
        friction, still = checks.number("friction", friction, closed=True), (0,) * self.dimensions
        velocity = checks.vector("velocity", still if velocity is None else velocity, self.dimensions)
        collider = Collider(shape, self._dx, friction, bool(sticky), velocity)
        collider.place(self._origin)
        self._colliders += (collider,)
        self._barriers.follow(self._colliders)
        self._inventory.add(
            "collider", shape=shape, friction=friction, sticky=bool(sticky), velocity=velocity
        )
        self._expect(np.array(velocity))

    def add_tank(self, box: Box, *, friction: float = 0.0, sticky: bool = False) -> None:
        """The box's floor and sides, as planes."""
        box = shapes.checked("box", box, (Box,), self.dimensions)
        for axis, normal in enumerate(np.eye(self.dimensions)):
            self.add_collider(Plane(box.low, normal), friction=friction, sticky=sticky)
            if axis != 1:
                self.add_collider(Plane(box.high, -normal), friction=friction, sticky=sticky)

    def _check_material(self, material: Any) -> None:
        if not isinstance(material, Material):
            raise sn.ArgumentError(f"`material` must be one such as `Elastic()`, not {material!r}")

    def _expect(self, velocity: Array, material: Material | None = None) -> None:
        if material and material not in self._materials:
            self._materials += (material,)
            self._inventory.add_material(material)
        waves = max((each._wave_speed for each in self._materials), default=0)
        self._given_speed = max(self._given_speed, waves + float(np.linalg.norm(velocity, axis=-1).max()))
        self._fastest = max(self._fastest, self._given_speed)

    def _place(self) -> None:
        super()._place()
        for collider in self._colliders:
            collider.place(self._origin)

    def _sources(self) -> list[Array]:
        return [emitter.nozzle(self.time) for emitter, _ in self._emitters]

    def _scene(self) -> dict[str, Any]:
        materials = [[type(each).__name__, each._density, each._wave_speed] for each in self._materials]
        parts = {"materials": materials, "colliders": len(self._colliders), "emitters": len(self._emitters)}
        return {"method": "MPM"} | super()._scene() | parts

    def _state(self) -> dict[str, Any]:
        layers = [emitter.layers for emitter, _ in self._emitters]
        return {"fastest": self._fastest, "given_speed": self._given_speed, "layers": layers}

    def _restore(self, state: dict[str, Any]) -> None:
        self._fastest, self._given_speed = state["fastest"], state["given_speed"]
        for (emitter, _), layers in zip(self._emitters, state["layers"], strict=True):
            emitter.layers = layers

    def _longest_step(self) -> float:
        if not self._materials:
            return math.inf
        falling = math.sqrt(self._dx * self._gravity.strength)
        return self._cfl * self._dx / max(self._fastest, self._given_speed, falling)

    def _advance(self, dt: float) -> bool:
        self._grid.deactivate_all()
        self._to_grid(dt)
        self._partition.add_ghosts(self._momentum, self._mass)
        self._barriers.mark(self._particles, self._partition, time := self.time - self._origin.since)
        self._on_grid(dt, time + dt)
        self._partition.refresh_ghosts(self._momentum)
        self._fastest = self._partition.reduce(self._from_grid(dt, time), "max")
        if self._fastest > _RUNAWAY * self._given_speed + self._gravity.strongest * self.time:
            return False
        for emitter, material in self._emitters:
            for layer in emitter.due(self.time + dt):
                self._add(layer, material, emitter.velocity)
        return True

    @sn.func
    def _weights(self, f: Any) -> Any:
        return [0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2]

    @sn.func
    def _weight(self, weights: Any, node: checks.Template) -> Any:
        product = weights[node[0]][0]
        for axis in sn.static(range(1, self.dimensions)):
            product *= weights[node[axis]][axis]
        return product

    @sn.kernel
    def _to_grid(self, dt: float) -> None:
        """A particle keeps its stress over its density, and only the upper triangle of that."""
        data, n = sn.static(self._particles.field, self.dimensions)
        for p, corner in self._particles.bins:
            f, mass = data.position[p] / self._dx - corner, data.mass[p]
            weights, stress = self._weights(f), sn.Matrix.zero(float, n, n)
            for entry, (i, j) in sn.static(enumerate(self._pairs)):
                stress[i, j] = stress[j, i] = data.stress[p][entry]
            affine = mass * (self._dx * data.velocity_gradient[p] - 4 * dt / self._dx * stress)
            at_corner = mass * data.velocity[p] - affine @ f
            for node in sn.static(sn.grouped(sn.ndrange(*[3] * n))):
                weight = self._weight(weights, node)
                self._momentum[corner + node] += weight * (at_corner + affine @ node)
                self._mass[corner + node] += weight * mass

    @sn.kernel
    def _on_grid(self, dt: float, time: float) -> None:
        """Leaves each node's velocity in place of its momentum."""
        for node in sn.grouped(self._mass):
            if self._mass[node] > 0:
                v = self._momentum[node] / self._mass[node] + dt * self._gravity.vector()
                for collider in sn.static(self._colliders):
                    v = collider.respond(node * self._dx, v, time)
                self._momentum[node] = self._barriers.respond(node, v)

    @sn.kernel
    def _from_grid(self, dt: float, time: float) -> float:
        """Gives the speed of the fastest wave, or infinity if some particle is no longer finite."""
        data, n = sn.static(self._particles.field, self.dimensions)
        fastest = 0.0
        for p, corner in self._particles.bins:
            x = data.position[p]
            f = x / self._dx - corner
            weights, v, moment = self._weights(f), self._vector(0), sn.Matrix.zero(float, n, n)
            for node in sn.static(sn.grouped(sn.ndrange(*[3] * n))):
                share = self._weight(weights, node) * self._momentum[corner + node]
                v += share
                moment += share.outer_product(node - f)
            gradient = 4 / self._dx * moment
            speed = v.norm() + self._deform(p, gradient, dt)
            x, v = self._barriers.carry(x, v, time, dt)
            data.position[p], data.velocity[p], data.velocity_gradient[p] = x, v, gradient
            sn.atomic_max(fastest, sn.select(speed < math.inf, speed, math.inf))
        return fastest

    @sn.func
    def _deform(self, p: Any, gradient: Any, dt: Any) -> Any:
        """Applies the particle's law. Gives its wave speed, or NaN if its stress is not finite."""
        data = sn.static(self._particles.field)
        f, which = data.deformation[p], data.material[p]
        point = self._point(deformation=f + dt * gradient @ f, memory=data.memory[p], dt=dt)
        point.velocity_gradient = gradient
        for number, material in sn.static(enumerate(self._materials)):
            if which == number:
                point.wave_speed = material._wave_speed
                point = material._law(point)
                point.stress *= 0.5 / material._density
        stress = sn.Vector([point.stress[i, j] + point.stress[j, i] for i, j in self._pairs])
        data.deformation[p], data.stress[p], data.memory[p] = point.deformation, stress, point.memory
        return sn.select(abs(stress.sum()) < math.inf, point.wave_speed, math.nan)

    def _diagnose(self) -> tuple[Array, str]:
        speeds = np.linalg.norm(self.get("velocity").astype(float), axis=1)
        return (
            np.where(np.isfinite(self._particles.get("stress")).all(axis=1), speeds, np.nan),
            f"Lower `cfl`, which is {self._cfl:g}. For a material of your own, check its law and that its "
            "`wave_speed` is not too low. Check also that no collider crushes a body.",
        )

    def _quantity(self, name: str) -> Array:
        found = self._particles.get(name)
        if name != "stress":
            return found
        whole, (rows, columns) = (
            np.empty((len(found), *[self.dimensions] * 2), found.dtype),
            np.transpose(self._pairs),
        )
        densities = np.array([each._density for each in self._materials])[self.get("material")]
        whole[:, rows, columns] = whole[:, columns, rows] = found * densities[:, None]
        return whole

    @sn.kernel
    def _list_blocks(self, corners: ArrayArgument) -> None:
        found = 0
        for block in sn.grouped(self._grid):
            row = sn.atomic_add(found, 1)
            for axis in sn.static(range(self.dimensions)):
                corners[row, axis] = block[axis]

    def _blocks(self) -> tuple[Array, Any]:
        self._prepare()
        self._grid.deactivate_all()
        self._to_grid(0)
        self._list_blocks(corners := np.empty((self._grid.active_count(), self.dimensions), np.int32))
        corners = np.unique(self._particles.gathered(corners), axis=0)
        return self._origin.world((corners * self._side - 0.5) * self._dx), self._side * self._dx

    def _colours(self) -> Array:
        return np.asarray(
            np.reshape([each._colour for each in self._materials], (-1, 3))[self.get("material")]
        )

    def _scenery(self) -> Array:
        parts = (each.points(self.spacing, self.time) for each in self._colliders)
        return np.concatenate([np.empty((0, self.dimensions)), *parts])
