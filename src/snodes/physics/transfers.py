"""An MPM step: from the particles to the grid, and back.

The stress is found as particles leave the grid, not as they come to it. The scatter then writes only the
grid, and the time step follows from a stiffness that is up to date.

Each particle that resists a change of volume constrains the grid, and a cell has more particles than its
nodes have ways to move. So a nearly incompressible material *locks*. The cure is the B-bar method: a particle
takes its rate of swelling from means at the nodes, which leaves one constraint for each node. A soil that
dilates would still lock, so the swelling that plastic flow took up in the last step is left out of the means.
"""

import functools
import math
from typing import Any

import numpy as np

import snodes as sn
from snodes.distributed import Partition
from snodes.physics import checks
from snodes.physics.barriers import Barriers
from snodes.physics.checks import Array, ArrayArgument, Calls
from snodes.physics.clocks import Clock
from snodes.physics.colliders import Collider
from snodes.physics.gravity import Gravity
from snodes.physics.particles import Particles
from snodes.physics.substances import Substances


class Transfers:
    """`side` is a block's, in cells."""

    def __init__(
        self, dx: float, side: int, gravity: Gravity, clock: Clock, partition: Partition, unlocks: bool
    ) -> None:
        self._dx, self._gravity, self._clock, self._partition = dx, gravity, clock, partition
        self.dimensions = n = gravity.dimensions
        self._vector = vector = sn.types.vector(n, float)
        self.substances = Substances(n)
        self.colliders: tuple[Collider, ...] = ()
        self._barriers = Barriers(dx, n, side)

        self._momentum, self._mass = sn.Vector.field(n, float), sn.field(float)
        axes, builder = sn.axes(*range(n)), sn.FieldsBuilder()
        self._grid = builder.hash(axes)
        self._grid.dense(axes, side).place(self._momentum, self._mass)
        self._swelling: Any = sn.Vector.field(2, float) if unlocks else None
        """The weighted sum of the rates, which becomes their mean, and the sum of the weights."""
        if self._swelling is not None:
            self._grid.dense(axes, side).place(self._swelling)
        builder.finalize()

        matrix, stress = sn.types.matrix(n, n, float), sn.types.vector(len(self.substances.pairs), float)
        self.particles = Particles(
            [
                {"position": vector, "mass": float},
                {"velocity": vector, "velocity_gradient": matrix},
                {"stress": stress, "material": sn.i32, "memory": float},
                {"serial": sn.i64, "displacement_gradient": matrix}
                | ({"dilation": float} if unlocks else {}),
            ],
            functools.partial(sn.Bins, cell_size=self._dx, shift=0.5, grid=self._mass),
            self._partition,
        )

    def add_collider(self, collider: Collider) -> None:
        self.colliders += (collider,)
        self._barriers.follow(self.colliders)

    def moves(self) -> Calls:
        """An idle step fills the grid like any other, and leaves the particles alone."""
        partition, is_shared = self._partition, self._partition.size > 1
        calls: Calls = [(self._grid.deactivate_all,), (self._to_grid,)]
        if is_shared:
            calls.append((partition.add_ghosts, self._momentum, self._mass))
        calls += [*self._barriers.marking(self.particles, partition, self._clock), (self._on_grid,)]
        if is_shared:
            calls.append((partition.refresh_ghosts, self._momentum))
        if self._swelling is not None:
            calls += [(self._share_swelling,), *[(partition.add_ghosts, self._swelling)] * is_shared]
            calls += [(self._average_swelling,), *[(partition.refresh_ghosts, self._swelling)] * is_shared]
        return [*calls, (self._from_grid,)]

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
    def _to_grid(self) -> None:
        """A particle keeps its stress over its density, and only the upper triangle of that."""
        data, n = sn.static(self.particles.field, self.dimensions)
        for p, corner in self.particles.bins:
            f, mass = data.position[p] / self._dx - corner, data.mass[p]
            weights, stress = self._weights(f), sn.Matrix.zero(float, n, n)
            for entry, (i, j) in sn.static(enumerate(self.substances.pairs)):
                stress[i, j] = stress[j, i] = data.stress[p][entry]
            dt = self._clock.step.dt[None]
            affine = mass * (self._dx * data.velocity_gradient[p] - 4 * dt / self._dx * stress)
            at_corner = mass * data.velocity[p] - affine @ f
            for node in sn.static(sn.grouped(sn.ndrange(*[3] * n))):
                weight = self._weight(weights, node)
                self._momentum[corner + node] += weight * (at_corner + affine @ node)
                self._mass[corner + node] += weight * mass

    @sn.kernel
    def _on_grid(self) -> None:
        """Leaves each node's velocity in place of its momentum."""
        for node in sn.grouped(self._mass):
            if self._mass[node] > 0:
                dt, time = self._clock.step.dt[None], self._clock.step.stop[None]
                v = self._momentum[node] / self._mass[node] + dt * self._gravity.vector()
                for collider in sn.static(self.colliders):
                    v = collider.respond(node * self._dx, self._mass[node], v, time)
                self._momentum[node] = self._barriers.respond(node, self._mass[node], v)

    @sn.func
    def _gather(self, f: Any, corner: Any) -> Any:
        """The velocity and its gradient, at `f` cells from the corner."""
        n = sn.static(self.dimensions)
        weights, v, moment = self._weights(f), self._vector(0), sn.Matrix.zero(float, n, n)
        for node in sn.static(sn.grouped(sn.ndrange(*[3] * n))):
            share = self._weight(weights, node) * self._momentum[corner + node]
            v += share
            moment += share.outer_product(node - f)
        return v, 4 / self._dx * moment

    @sn.kernel
    def _share_swelling(self) -> None:
        data = sn.static(self.particles.field)
        for p, corner in self.particles.bins:
            f = data.position[p] / self._dx - corner
            rate = self._gather(f, corner)[1].trace() - data.dilation[p] / self._clock.step.dt[None]
            # By stiffness, or a stiff material would be given the strain of a soft one beside it.
            weights, stiffness = (
                self._weights(f),
                data.mass[p] * self.substances.wave_speed(data.material[p]) ** 2,
            )
            for node in sn.static(sn.grouped(sn.ndrange(*[3] * self.dimensions))):
                self._swelling[corner + node] += (
                    self._weight(weights, node) * stiffness * sn.Vector([rate, 1])
                )

    @sn.kernel
    def _average_swelling(self) -> None:
        for node in sn.grouped(self._mass):
            if self._swelling[node][1] > 0:
                self._swelling[node][0] /= self._swelling[node][1]

    @sn.func
    def _felt(self, p: Any, gradient: Any, f: Any, corner: Any) -> Any:
        """The gradient that deforms a particle."""
        if sn.static(self._swelling is not None):
            n, weights = sn.static(self.dimensions), self._weights(f)
            more = self.particles.field.dilation[p] / self._clock.step.dt[None] - gradient.trace()
            for node in sn.static(sn.grouped(sn.ndrange(*[3] * n))):
                more += self._weight(weights, node) * self._swelling[corner + node][0]
            gradient += more / n * sn.Matrix.identity(float, n)
        return gradient

    @sn.kernel
    def _from_grid(self) -> None:
        """Notes the speed of the fastest wave, or infinity if some particle is no longer finite."""
        (data, step), fastest = sn.static(self.particles.field, self._clock.step), 0.0
        for p, corner in self.particles.bins:
            if not step.is_live[None]:
                continue
            x, dt, time = data.position[p], step.dt[None], step.start[None]
            f = x / self._dx - corner
            v, gradient = self._gather(f, corner)
            speed = v.norm() + self._deform(p, self._felt(p, gradient, f, corner), dt)
            x, v = self._barriers.carry(x, data.mass[p], v, time, dt)
            data.position[p], data.velocity[p], data.velocity_gradient[p] = x, v, gradient
            sn.atomic_max(fastest, sn.select(speed < math.inf, speed, math.inf))
        self._clock.note_fastest(fastest)

    @sn.func
    def _deform(self, p: Any, gradient: Any, dt: Any) -> Any:
        """Gives the particle's wave speed, or NaN if its stress is not finite."""
        data = sn.static(self.particles.field)
        point, data.displacement_gradient[p], stress = self.substances.respond(
            data.material[p], data.displacement_gradient[p], data.memory[p], gradient, dt
        )
        data.stress[p], data.memory[p] = stress, point.memory
        if sn.static(self._swelling is not None):
            data.dilation[p] = point.dilation
        return sn.select(abs(stress.sum()) < math.inf, point.wave_speed, math.nan)

    def blocks(self) -> Array:
        """The indices of those that this rank's particles reach."""
        self._grid.deactivate_all()
        self._to_grid()
        self._list_blocks(corners := np.empty((self._grid.active_count(), self.dimensions), np.int32))
        return corners

    @sn.kernel
    def _list_blocks(self, corners: ArrayArgument) -> None:
        found = 0
        for block in sn.grouped(self._grid):
            row = sn.atomic_add(found, 1)
            for axis in sn.static(range(self.dimensions)):
                corners[row, axis] = block[axis]
