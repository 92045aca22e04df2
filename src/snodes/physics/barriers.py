"""Makes thin colliders hold, although few nodes or none lie inside them.

o   o   o      A particle p marks each of its nodes that a thin collider hides from it (x). The collider
  p            then acts on those as a thick one would, which carries the load.
===========
x   x   x      Nodes are too coarse to stop every particle, so each one's own path is checked as well.
               That check covers the thick colliders too, or particles would pass under a thin wall
x   x   x      through the floor that it stands on.
"""

from typing import Any

import snodes as sn
from snodes.distributed import Partition
from snodes.physics.checks import Calls, Template
from snodes.physics.clocks import Clock
from snodes.physics.colliders import Collider
from snodes.physics.facets import SKIN
from snodes.physics.particles import Particles

_ASKEW = (1.0, 2**0.5 * 3, 3**0.5)
"""Normals are summed apart by which way they point along this, so that a plate's two sides do not cancel."""
_TRIES = 4


class Barriers:
    """It costs nothing while no collider is thin."""

    def __init__(self, dx: float, dimensions: int, side: int) -> None:
        self._dx, self._dimensions, self._side = dx, dimensions, side
        self._thin: tuple[tuple[Collider, Any], ...] = ()
        """Each with its marks: at each node, a row for each side with the sum of its normals."""
        self._tables: list[Any] = []
        self._all: tuple[Collider, ...] = ()

    def follow(self, colliders: tuple[Collider, ...]) -> None:
        """For after one has been added."""
        if colliders[-1].surface.is_thin:
            marks = sn.Matrix.field(2, self._dimensions, float)
            axes, builder = sn.axes(*range(self._dimensions)), sn.FieldsBuilder()
            self._tables.append(table := builder.hash(axes))
            table.dense(axes, self._side).place(marks)
            builder.finalize()
            self._thin += ((colliders[-1], marks),)
        self._all = colliders if self._thin else ()
        for collider in self._all:
            collider.surface.seal()

    def marking(self, particles: Particles, partition: Partition, clock: Clock) -> Calls:
        calls: Calls = []
        for (collider, marks), table in zip(self._thin, self._tables, strict=True):
            calls += [(table.deactivate_all,), (self._mark, particles, collider, marks, clock)]
            calls += [(partition.add_ghosts, marks)] * (partition.size > 1)
        return calls

    @sn.kernel
    def _mark(self, particles: Template, collider: Template, marks: Template, clock: Template) -> None:
        n = sn.static(self._dimensions)
        for p in range(particles.bins.count):
            x, time = particles.field.position[p], clock.step.start[None]
            corner = sn.floor(x / self._dx - 0.5, int)
            seen = collider.seen(x, time, False)
            is_near, view = collider.surface.look(seen, collider.seen(corner * self._dx, time, False))
            if is_near:
                for offset in sn.grouped(sn.ndrange(*[3] * n)):
                    node = corner + offset
                    normal = collider.surface.hiding(
                        view, seen, collider.seen(node * self._dx, time, False), offset
                    )
                    if normal.any():
                        is_along = normal.dot(sn.Vector(_ASKEW[:n])) > 0
                        marks[node] += sn.Vector([is_along, not is_along], float).outer_product(normal)

    @sn.func
    def respond(self, node: Any, mass: Any, v: Any) -> Any:
        for collider, marks in sn.static(self._thin):
            normals = marks[node]
            for side in sn.static(range(2)):
                if normals[side, :].norm_sqr() > 0:
                    v = collider.touch(node * self._dx, mass, v, normals[side, :])
        return v

    @sn.func
    def carry(self, x: Any, mass: Any, v: Any, time: Any, dt: Any) -> Any:
        """A particle's next position and velocity. In a corner it stays, once sliding has led nowhere."""
        end = x + dt * v
        if sn.static(len(self._all) > 0):
            for attempt in range(_TRIES):
                has_hit = False
                for collider in sn.static(self._all):
                    start = collider.seen(x, time, False)
                    depth, normal = collider.surface.crossing(start, collider.seen(end, time + dt, True))
                    if depth > SKIN / 10 * self._dx:
                        slid, stayed = (
                            end + depth * collider.turned(normal),
                            collider.unseen(start, time + dt),
                        )
                        end = sn.select(attempt < _TRIES - 1, slid, stayed)
                        v, has_hit = collider.touch(end, mass, v, normal), True
                if not has_hit:
                    break
        return end, v
