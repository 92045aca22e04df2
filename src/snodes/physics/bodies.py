"""A solver's rigid bodies, and what a user sees of each."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import snodes as sn
from snodes.distributed import Partition
from snodes.physics.checks import Array, Calls
from snodes.physics.clocks import Clock
from snodes.physics.contacts import Contacts
from snodes.physics.dynamics import Dynamics
from snodes.physics.gravity import Gravity
from snodes.physics.origins import Origin
from snodes.physics.rigids import Rigid

_SAVED = "position", "turn", "angle", "velocity", "spin", "debt", "turning_debt", "last_force", "last_torque"


class Bodies:
    """The device holds only those that move, are watched, or may be hit. `time` follows the solver's."""

    def __init__(self, spacing: float, gravity: Gravity, clock: Clock, origin: Origin) -> None:
        self._spacing, self._gravity, self._clock, self._origin = spacing, gravity, clock, origin
        self.all: list[Rigid] = []
        self.dynamics: Any = None
        self._contacts: Contacts | None = None
        self.time, self._is_stale, self._is_sent = 0.0, False, False
        """Whether the device knows more than each one's `state`, and whether it knows as much."""
        self.tape: Callable[[], Any] = type(None)
        """Gives the one that has followed them, if it is still there."""

    @property
    def free(self) -> list[Rigid]:
        return [each for each in self.all if each.is_free]

    def add(self, rigid: Rigid) -> "Body":
        self.drop()
        self.all.append(rigid)
        try:
            if rigid.motion or self.free:
                self.read()
            for a in self.free:
                for number, b in enumerate(self.all, 1):
                    if a is not b and rigid in (a, b) and a.is_inside(b):
                        raise sn.ArgumentError(
                            f"a free body, number {self.all.index(a) + 1} of the colliders and walls, "
                            f"would start inside number {number}; move one of them"
                        )
        except BaseException:
            self.drop()
            self.all.pop()
            raise
        return Body(self, rigid)

    def drop(self) -> None:
        """For before the origin, the time or the bodies change other than by steps."""
        if self.tape() and self.tape() is sn.ad.current() and any(each.motion for each in self.all):
            raise sn.GradientError(
                "a tape cannot follow bodies that move once the scene has travelled far, or a `Body` has "
                "been let go of; keep each `Body` until the tape ends"
            )
        if self._is_stale:
            self.dynamics.read()
        self._is_stale = self._is_sent = False

    def ready(self) -> None:
        free = self.free
        rest = [
            x for x in self.all if not x.is_free and (x.motion or x.is_watched() or (free and x.has_shape))
        ]
        if (wanted := (*free, *rest)) != (self.dynamics.rigids if self.dynamics else ()):
            self.drop()
            for each in self.all:
                each.slot = wanted.index(each) if each in wanted else -1
            self.dynamics = Dynamics(wanted, self._gravity, self._clock) if wanted else None
            self._contacts = None
        if wanted and not self._is_sent:
            for each in wanted:
                each.catch_up(self.time)
            self.dynamics.write(self._origin.at, self.time)
            self._is_stale = self._is_sent = True

    def read(self) -> None:
        """Brings each one's `state` up to date."""
        self.ready()
        if self._is_stale:
            self.dynamics.read()
            self._is_stale = False

    def forget_loads(self) -> None:
        self.ready()
        if self.dynamics:
            self.dynamics.forget_loads()

    def moving(self) -> Calls:
        return [(self.dynamics.move,)] if self.dynamics else []

    def answering(self, partition: Partition, corrects: bool = False) -> Calls:
        """For after the material has loaded them, and has noted its own greatest speed."""
        if not self.dynamics:
            return []
        self._is_stale = True
        if self._contacts is None and self.dynamics.rigids[0].is_free and len(self.dynamics.rigids) > 1:
            self._contacts = Contacts(self.dynamics, self._clock, self._spacing)
        calls: Calls = [(self.dynamics.agree, partition), (self._clock.agree, partition)] * (
            partition.size > 1
        )
        return [*calls, (self.dynamics.answer, corrects), *(self._contacts.calls() if self._contacts else [])]

    def fastest(self) -> float:
        self.read()
        norm, moving = np.linalg.norm, [each.state for each in self.all if each.motion]
        return max((float(norm(x["velocity"]) + x["reach"] * norm(x["spin"])) for x in moving), default=0)

    def saved(self) -> list[dict[str, Any]]:
        if self.free:
            self.read()
        return [{name: each.state[name].tolist() for name in _SAVED} for each in self.free]

    def restore(self, time: float, saved: list[dict[str, Any]]) -> None:
        self.drop()
        self.time = time
        for each in self.all:
            each.state |= {"impulse": 0, "twist": 0, "elapsed": 0, "last_force": 0, "last_torque": 0}
        for each, state in zip(self.free, saved, strict=True):
            each.state |= {name: np.array(value) for name, value in state.items()}


class Body:
    """A collider or a wall, as `add_collider` and `add_wall` return it.

    In 2D, what turns is one number, anticlockwise, and masses and forces are for a metre of depth.
    """

    def __init__(self, bodies: Bodies, rigid: Rigid) -> None:
        self._bodies, self._rigid, self._n = bodies, rigid, len(rigid.centre)
        rigid.report_to(self)

    def __reduce__(self) -> Any:
        return Body, (self._bodies, self._rigid)

    def _get(self, name: str) -> Array:
        self._bodies.read()
        return np.array(self._rigid.state[name])

    def _axial(self, vector: Array) -> Any:
        return vector if self._n == 3 else float(vector[2])

    @property
    def force(self) -> Array:
        """What the material put on it, on average over the last call of `run` or `step`."""
        return np.asarray(self._get("impulse")[: self._n] / (self._get("elapsed") or 1))

    @property
    def torque(self) -> Any:
        """Likewise, round its `position`."""
        return self._axial(self._get("twist") / (self._get("elapsed") or 1))

    @property
    def position(self) -> Array:
        """Of a free body's centre of mass, a driven one's pivot, and any other's middle."""
        return self._get("position")[: self._n]

    @property
    def velocity(self) -> Array:
        """That of its `position`."""
        return np.asarray(self._get("velocity") + self._get("debt") / self.mass)[: self._n]

    @property
    def rotation(self) -> Array:
        """The matrix that turns the shape, as it was given, to how it lies now."""
        return self._get("turn")[: self._n, : self._n]

    @property
    def angle(self) -> float:
        """How many degrees it has turned round the z axis, whole turns included."""
        return math.degrees(self._get("angle"))

    @property
    def angular_velocity(self) -> Any:
        """In radians a second."""
        spin, turns = self._get("spin"), self._get("turns")
        if self._rigid.is_free:  # It has had the impulse that it has yet to move by.
            inertia = self._get("turn") @ self._get("inertia") @ self._get("turn").T
            spin += np.linalg.solve(
                inertia * np.outer(turns, turns) + np.diag(1 - turns), self._get("turning_debt")
            )
        return self._axial(spin)

    @property
    def mass(self) -> float:
        """It is infinite unless the body is free."""
        return float(self._get("mass")) or math.inf

    @property
    def inertia(self) -> Any:
        """Round its `position`, as it lies now. It is infinite unless the body is free."""
        turn = self._get("turn")
        found = turn @ self._get("inertia") @ turn.T if self._rigid.is_free else np.diag([math.inf] * 3)
        return found if self._n == 3 else float(found[2, 2])
