"""One collider or wall as a rigid body: its shape, its mass, and where it starts."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

import snodes as sn
from snodes.io import Mesh
from snodes.physics import checks
from snodes.physics.checks import Array
from snodes.physics.motions import Driven, Free, padded
from snodes.physics.regions import Shape, plain
from snodes.physics.shapes import Plane
from snodes.physics.solids import Solid
from snodes.physics.surveys import Survey

_TOLERATED = 0.25
"""How many spacings a free body may start inside another."""
_ACROSS_A_MESH = 48


class Rigid:
    """`shape` may be an array of points, which other bodies pass through. Its `velocity` is a steady one.

    `centre` is the point of the shape, as given, whose place is the body's position. `state` holds members of
    the device's record of it, and `slot` is its row there, or -1.
    """

    def __init__(self, shape: Any, motion: Any, velocity: Any, spacing: float, since: float) -> None:
        if not isinstance(motion, Driven | Free | None):
            raise sn.ArgumentError(f"`motion` must be a `Driven` or a `Free`, not {motion!r:.80}")
        if motion and any(velocity):
            raise sn.ArgumentError("give a `velocity` or a `motion`, not both")
        self.shape: Any = Solid(shape) if isinstance(shape, Mesh) else shape
        self.motion, self.is_free, self.has_shape = (
            motion,
            isinstance(motion, Free),
            isinstance(self.shape, Shape),
        )
        self._velocity, self.since, self._spacing, self._n = velocity, since, spacing, len(velocity)
        self.slot, self.centre = -1, self._middle()
        self._reader: Callable[[], Any] = type(None)
        self.state: dict[str, Any] = {"turn": np.eye(3), "velocity": padded(velocity)}
        if isinstance(motion, Free):
            self.state |= motion._start(self._n) | self._weigh(motion)
        self.state["position"], self.rest = padded(self.centre), plain(padded(self.centre))

    def _middle(self) -> Array:
        if isinstance(self.motion, Driven) and self.motion.pivot is not None:
            return np.array(checks.vector("pivot", self.motion.pivot, self._n))
        if not self.has_shape:
            return np.asarray((self.shape.min(axis=0) + self.shape.max(axis=0)) / 2, float)
        if isinstance(self.shape, Plane):
            return np.array(self.shape.point)
        ends = self.shape._bounds()
        return np.asarray(
            np.where(np.isfinite(ends), ends, 0).sum(axis=0) / np.isfinite(ends).sum(axis=0).clip(1)
        )

    def _weigh(self, motion: Free) -> dict[str, Any]:
        if not self.has_shape or not self.shape._is_bounded():
            raise sn.ArgumentError("a free body needs a shape with bounds, to take its mass from")
        is_empty = (np.diff(self.shape._bounds(), axis=0) <= 0).any()
        volume, first, second = (0, np.zeros(0), np.zeros(0)) if is_empty else self.survey.moments()
        if volume < 1e-6 * self._spacing**self._n:
            raise sn.ArgumentError("this free body has no mass, since its shape is empty")
        mass, shift = motion.mass or (motion.density or 0) * volume, first / volume
        self.centre, self.survey = self.centre + shift, Survey(self.survey.shape._moved(-shift))
        spread = np.pad(second / volume - np.outer(shift, shift), (0, 3 - self._n))
        inertia = mass * (np.trace(spread) * np.eye(3) - spread)
        return {"mass": mass, "inertia": inertia, "friction": motion.friction}

    @functools.cached_property
    def survey(self) -> Survey:
        """Of its shape, round its centre."""
        spacing = self._spacing
        if isinstance(self.shape, Solid) and isinstance(self.shape.source, Mesh):
            spacing = min(spacing, self.shape._longest_side() / _ACROSS_A_MESH)
        return Survey(self.shape._ready(spacing)._moved(-self.centre))

    @functools.cached_property
    def skin(self) -> Array:
        return self.survey.skin(self._spacing)

    @functools.cached_property
    def _samples(self) -> Array:
        """Points on it and in it."""
        inner = self.survey._cells(max(self._spacing, self.survey.shape._longest_side() / 64))
        return np.concatenate([self.skin, inner[self.survey.at(inner)[0] < 0]])

    def reach(self) -> float:
        """How far from its centre a point of it may be. An endless shape has no farthest."""
        ends = (self.shape._bounds() if self.has_shape else self.shape) - self.centre
        return float(np.linalg.norm(np.where(np.isfinite(ends), np.abs(ends), 0).max(axis=0)))

    def report_to(self, reader: Any) -> None:
        self._reader = weakref.ref(reader)

    def is_watched(self) -> bool:
        """Forces cost time, so they are found only while someone holds the `Body` that would report them."""
        return self.is_free or self._reader() is not None

    def catch_up(self, time: float) -> None:
        if not self.motion:
            self.state["position"] = padded(self.centre + (time - self.since) * np.array(self._velocity))

    def to_world(self, arms: Array) -> Array:
        return np.asarray(
            self.state["position"][: self._n] + arms @ self.state["turn"][: self._n, : self._n].T
        )

    def is_inside(self, other: "Rigid") -> bool:
        """For a free body."""
        if not other.has_shape:
            return False
        points = self.to_world(self._samples)
        arms = (points - other.state["position"][: self._n]) @ other.state["turn"][: self._n, : self._n]
        return bool((other.survey.at(arms)[0] < -_TOLERATED * self._spacing).any())
