"""How a rigid body moves: as it is told, or as it is pushed."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

import snodes as sn
from snodes.physics import checks
from snodes.physics.checks import Array, Vector

_AXES = ("x", "y", "z", "rx", "ry", "rz")


def padded(vector: Any) -> Array:
    """Bodies keep 3D vectors in 2D too."""
    return np.pad(np.asarray(vector, float), (0, 3 - len(vector)))


@dataclass
class Driven:
    """A prescribed motion. `path` and `turn` are each a `func` of the time.

    `path` gives how far the body has moved. `turn` gives its angle in degrees round the `pivot`, by default
    its middle. In 3D that is a vector along the axis, whose length is the angle.
    """

    path: Any = None
    turn: Any = None
    pivot: Any = None

    def __post_init__(self) -> None:
        if not all(each is None or callable(each) for each in (self.path, self.turn)):
            raise sn.ArgumentError("`path` and `turn` must each be a `func` of the time")
        self.pivot = None if self.pivot is None else checks.vector("pivot", self.pivot)


def piston(period: float, stroke: float, direction: Vector, start: float) -> Driven:
    period, stroke = checks.number("period", period), checks.number("stroke", stroke, closed=True)
    if not any(direction):
        raise sn.ArgumentError("a `direction` cannot be zero")
    farthest = tuple(stroke / 2 * x / math.hypot(*direction) for x in direction)

    @sn.func
    def swing(time: Any) -> Any:
        turns = sn.max(time - start, 0) / period
        grown = sn.sin(math.pi / 2 * sn.min(turns, 1)) ** 2
        return grown * sn.sin(2 * math.pi * turns) * sn.Vector(farthest)

    return Driven(swing)


@dataclass
class Free:
    """A body that gravity, the material and other bodies move. Give its `density` or its `mass`.

    It starts with `velocity`, and `angular_velocity` in radians a second. `locked` names the ways in which
    it cannot move: "x", "y" and "z" along the axes, and "rx", "ry" and "rz" round them. `friction` is
    Coulomb's, against other bodies.
    """

    density: float | None = None
    _: KW_ONLY
    mass: float | None = None
    velocity: Any = None
    angular_velocity: Any = None
    locked: Any = ()
    friction: float = 0.3

    def __post_init__(self) -> None:
        if (self.density is None) == (self.mass is None):
            raise sn.ArgumentError("a free body needs a mass: give either its `density` or its `mass`")
        for name in ("density", "mass"):
            if getattr(self, name) is not None:
                setattr(self, name, checks.number(name, getattr(self, name)))
        self.friction = checks.number("friction", self.friction, closed=True)
        names = self.locked.replace(",", " ").split() if isinstance(self.locked, str) else self.locked
        if not np.iterable(names) or not all(name in _AXES for name in names):
            raise sn.ArgumentError(f"`locked` may name {', '.join(_AXES)}, not {self.locked!r}")
        self.locked = " ".join(name for name in _AXES if name in names)

    def _start(self, dimensions: int) -> dict[str, Any]:
        """Its first velocities, and 1 for each way in which it can move."""
        locked = self.locked.split() + ["z", "rx", "ry"] * (dimensions == 2)
        slides, turns = np.reshape([float(name not in locked) for name in _AXES], (2, 3))
        velocity, spin = np.zeros(3), np.zeros(3)
        if self.velocity is not None:
            velocity = padded(checks.vector("velocity", self.velocity, dimensions))
        if self.angular_velocity is not None and dimensions == 2:
            spin[2] = checks.number("angular_velocity", self.angular_velocity, -math.inf)
        elif self.angular_velocity is not None:
            spin[:] = checks.vector("angular_velocity", self.angular_velocity, 3)
        if (velocity * (1 - slides)).any() or (spin * (1 - turns)).any():
            raise sn.ArgumentError(f"this body starts to move in a way that is locked: {self.locked}")
        return {"velocity": velocity, "spin": spin, "slides": slides, "turns": turns}
