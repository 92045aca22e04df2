"""Obstacles that act on the velocities of an MPM grid."""

from typing import Any

import numpy as np

import snodes as sn
from snodes.physics.checks import Array, Template, Vector
from snodes.physics.dynamics import VECTOR
from snodes.physics.linings import lined
from snodes.physics.origins import Origin
from snodes.physics.rigids import Rigid
from snodes.physics.surfaces import Meshed, surface_of


class Collider:
    """One that is still, or has a steady velocity.

    Its kernels take local positions, and count time from when the origin last moved.
    """

    def __init__(self, shape: Any, rigid: Rigid, dx: float, friction: float, sticky: bool) -> None:
        self.shape, self.rigid = shape, rigid
        self.velocity: Vector = tuple(rigid.state["velocity"][: len(rigid.centre)].tolist())
        self.surface = surface_of(rigid.survey.shape if rigid.motion else shape, dx)
        self._slack, self._friction, self._sticky = 1e-3 * dx, friction, sticky
        self._drawn: Array | None = None
        # In a thin shape the nearest face may be the far one, whose normal would hold back what leaves.
        self._acts_inside = sticky or isinstance(self.surface, Meshed) or not self.surface.is_thin
        self.follow(None)

    def follow(self, dynamics: Any) -> None:
        """For before steps."""
        self._dynamics: Any = dynamics if self.rigid.slot >= 0 else None
        self._is_watched = self._dynamics is not None and self.rigid.is_watched()

    def place(self, origin: Origin) -> None:
        self.surface.place(origin.since * np.array(self.velocity) - origin.at)

    def points(self, spacing: float, time: float) -> Array:
        """To draw. An endless shape would hide the scene."""
        if not self.rigid.shape._is_bounded():
            return np.empty((0, len(self.velocity)))
        if self._drawn is None:
            self._drawn = lined(self.shape, spacing)
        if self.rigid.motion:
            return self.rigid.to_world(self._drawn - self.rigid.centre)
        return np.asarray(self._drawn + time * np.array(self.velocity))

    @sn.func
    def seen(self, x: Any, time: Any, is_late: Template) -> Any:
        """A point as the `surface` takes it, at the start of the step or at its end."""
        return x - time * sn.Vector(self.velocity)

    @sn.func
    def unseen(self, x: Any, time: Any) -> Any:
        """The reverse, at the end of the step."""
        return x + time * sn.Vector(self.velocity)

    @sn.func
    def turned(self, direction: Any) -> Any:
        return direction

    @sn.func
    def _velocity_at(self, x: Any) -> Any:
        return sn.Vector(self.velocity)

    @sn.func
    def touch(self, x: Any, mass: Any, v: Any, outward: Any) -> Any:
        """What is left of a velocity at the surface. The body gets the momentum that is lost."""
        own, before = self._velocity_at(x), v
        if sn.static(self._sticky):
            v = own
        else:
            normal = self.turned(outward).normalized(1e-30)
            approach = (own - v).dot(normal)
            if approach > 0:
                sliding = v - own + approach * normal
                v = own + sliding * sn.max(1 - self._friction * approach / sliding.norm(1e-30), 0)
        if sn.static(self._is_watched):
            slot = sn.static(self.rigid.slot)
            self._dynamics.load(slot, mass * (before - v), VECTOR(0), x - self._dynamics.poses.at[slot], mass)
        return v

    @sn.func
    def respond(self, x: Any, mass: Any, v: Any, time: Any) -> Any:
        """The velocity that a node at `x` is left with."""
        if sn.static(self._acts_inside):
            distance, outward = self.surface.distance(self.seen(x, time, True))
            if distance <= self._slack:
                v = self.touch(x, mass, v, outward)
        return v


class MovingCollider(Collider):
    """One that is driven or free. Its surface lies round its centre, and turns with it."""

    def place(self, origin: Origin) -> None:
        self.surface.place(np.zeros_like(origin.at))

    @sn.func
    def seen(self, x: Any, time: Any, is_late: Template) -> Any:
        pose = self._dynamics.poses[self.rigid.slot]
        if sn.static(is_late):
            return pose.turn.transpose() @ (x - pose.at)
        else:
            return pose.was_turned.transpose() @ (x - pose.was_at)

    @sn.func
    def unseen(self, x: Any, time: Any) -> Any:
        return self._dynamics.poses.at[self.rigid.slot] + self.turned(x)

    @sn.func
    def turned(self, direction: Any) -> Any:
        return self._dynamics.poses.turn[self.rigid.slot] @ direction

    @sn.func
    def _velocity_at(self, x: Any) -> Any:
        return self._dynamics.velocity_at(self.rigid.slot, x - self._dynamics.poses.at[self.rigid.slot])
