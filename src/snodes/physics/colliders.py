"""Obstacles that act on the velocities of an MPM grid."""

from typing import Any

import numpy as np

import snodes as sn
from snodes.io import Mesh
from snodes.physics.checks import Array, Vector
from snodes.physics.linings import lined
from snodes.physics.origins import Origin
from snodes.physics.surfaces import surface_of


class Collider:
    """Its kernels take local positions, and count time from when the origin last moved."""

    def __init__(self, shape: Any, dx: float, friction: float, sticky: bool, velocity: Vector) -> None:
        self.shape, self.velocity = shape, velocity
        self.surface = surface_of(shape, dx)
        self._slack, self._friction, self._sticky = 1e-3 * dx, friction, sticky
        self._drawn: Array | None = None
        # In a thin shape the nearest face may be the far one, whose normal would hold back what leaves.
        self._acts_inside = sticky or isinstance(shape, Mesh) or not self.surface.is_thin

    def place(self, origin: Origin) -> None:
        self.surface.place(origin.since * np.array(self.velocity) - origin.at)

    def points(self, spacing: float, time: float) -> Array:
        """To draw. An endless shape would hide the scene."""
        if not isinstance(self.shape, Mesh) and not self.shape._is_bounded():
            return np.empty((0, len(self.velocity)))
        if self._drawn is None:
            self._drawn = lined(self.shape, spacing)
        return np.asarray(self._drawn + time * np.array(self.velocity))

    @sn.func
    def moved(self, time: Any) -> Any:
        return time * sn.Vector(self.velocity)

    @sn.func
    def touch(self, v: Any, outward: Any) -> Any:
        """What is left of a velocity at the surface."""
        own = sn.Vector(self.velocity)
        if sn.static(self._sticky):
            v = own
        else:
            normal = outward.normalized(1e-30)
            approach = (own - v).dot(normal)
            if approach > 0:
                sliding = v - own + approach * normal
                v = own + sliding * sn.max(1 - self._friction * approach / sliding.norm(1e-30), 0)
        return v

    @sn.func
    def respond(self, x: Any, v: Any, time: Any) -> Any:
        """The velocity that a node at `x` is left with."""
        if sn.static(self._acts_inside):
            distance, outward = self.surface.distance(x - self.moved(time))
            if distance <= self._slack:
                v = self.touch(v, outward)
        return v
