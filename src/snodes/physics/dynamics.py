"""Rigid bodies on the device, in double precision and in 3D. A 2D body has three of its six ways locked.

The material feels a body's velocity before the body feels the answer, and that alone would shake a light body
apart. So a body takes each impulse as though it also weighed what it touched, its `burden`, and carries the
rest over as `debt`. No momentum is lost.
"""

import math
from typing import Any

import numpy as np

import snodes as sn
from snodes.distributed import Partition
from snodes.physics.checks import Array, Template
from snodes.physics.clocks import Clock
from snodes.physics.gravity import Gravity
from snodes.physics.motions import Driven, padded
from snodes.physics.rigids import Rigid

VECTOR, MATRIX = sn.types.vector(3, sn.f64), sn.types.matrix(3, 3, sn.f64)
_VECTORS: tuple[str, ...] = (
    "position",
    "velocity",
    "spin",
    "slides",
    "turns",
    "debt",
    "turning_debt",
    "impulse",
    "twist",
)
_VECTORS += "last_force", "last_torque"
_NUMBERS = "mass", "friction", "reach", "angle", "elapsed"
_INSTANT = 1e-5
"""In seconds. A driven body's first velocity is a difference over it."""


@sn.func
def widened(vector: Any) -> Any:
    return VECTOR([vector[axis] if sn.static(axis < vector.n) else 0 for axis in range(3)])


@sn.func
def _turning(by: Any) -> Any:
    """The rotation round a vector, by as many radians as it is long."""
    angle = sn.max(by.norm(), 1e-30)
    x, y, z = by / angle
    cross = MATRIX([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return sn.Matrix.identity(sn.f64, 3) + sn.sin(angle) * cross + 2 * sn.sin(angle / 2) ** 2 * cross @ cross


@sn.func
def inertia_of(body: Any, more: Any) -> Any:
    """In the world, round the axes that it `turns` about. Each other axis has a 1."""
    found = (body.turn @ body.inertia @ body.turn.transpose()) * body.turns.outer_product(body.turns)
    for axis in sn.static(range(3)):
        found[axis, axis] += more + 1 - body.turns[axis]
    return found


class Dynamics:
    """`state` has a row for each of `rigids`. `poses` has what the material's kernels need of each."""

    def __init__(self, rigids: tuple[Rigid, ...], gravity: Gravity, clock: Clock) -> None:
        self.rigids, self._gravity, self._clock = rigids, gravity, clock
        self._n = n = gravity.dimensions
        self._driven = tuple(each for each in rigids if isinstance(each.motion, Driven))
        members = dict.fromkeys(_VECTORS, VECTOR) | dict.fromkeys(_NUMBERS, sn.f64)
        self.state: Any = sn.types.struct(**members, turn=MATRIX, inertia=MATRIX).field(shape=len(rigids))
        self._loads: Any = sn.Vector.field(8, sn.f64, shape=len(rigids))
        """Of the step under way: the impulse, its moment, the burden, and the burden's inertia."""
        self._origin: Any = VECTOR.field(shape=())
        vector, matrix, triple = (
            sn.types.vector(n, float),
            sn.types.matrix(n, n, float),
            sn.types.vector(3, float),
        )
        now = dict.fromkeys(("velocity", "spin", "acceleration", "spin_rate"), triple)
        pose = sn.types.struct(at=vector, turn=matrix, was_at=vector, was_turned=matrix, **now)
        self.poses: Any = pose.field(shape=len(rigids))

    def write(self, origin: Array, time: float) -> None:
        self._origin[None] = padded(origin)
        rows = self.state.to_numpy()
        for slot, rigid in enumerate(self.rigids):
            for name, value in (rigid.state | {"reach": rigid.reach()}).items():
                rows[name][slot] = value
        self.state.from_numpy(rows)
        self._start(time)

    def read(self) -> None:
        rows = self.state.to_numpy()
        for slot, rigid in enumerate(self.rigids):
            rigid.state = {name: column[slot] for name, column in rows.items()}

    @sn.kernel
    def _start(self, time: sn.f64) -> None:  # type: ignore[valid-type]
        for b in range(len(self.rigids)):
            body = self.state[b]
            for rigid in sn.static(self._driven):
                if b == rigid.slot:
                    body.position, by = self._target(rigid, time)
                    body.turn, body.angle = _turning(by), by.z
                    body = self._aimed(rigid, body, time, sn.cast(_INSTANT, sn.f64))
            self.state[b] = body
            self._show(b, body, 0.0)

    @sn.func
    def _target(self, rigid: sn.template(), time: Any) -> Any:  # type: ignore[valid-type]
        position, by = VECTOR(rigid.rest), VECTOR(0)
        if sn.static(rigid.motion.path is not None):
            offset = sn.Vector([*rigid.motion.path(time)])
            sn.static_assert(offset.n == self._n, "a `path` must give one number for each axis")
            position += widened(offset)
        if sn.static(rigid.motion.turn is not None):
            if sn.static(self._n == 2):
                by.z = rigid.motion.turn(time)
            else:
                by = VECTOR([*rigid.motion.turn(time)])
        return position, by * sn.cast(math.pi, sn.f64) / 180

    @sn.func
    def _aimed(self, rigid: sn.template(), body: Any, time: Any, dt: Any) -> Any:  # type: ignore[valid-type]
        """With the velocities that take it to where it is due, so that errors do not add up."""
        position, by = self._target(rigid, time + dt)
        left = _turning(by) @ body.turn.transpose()
        body.velocity = (position - body.position) / dt
        body.spin = VECTOR([left[2, 1] - left[1, 2], left[0, 2] - left[2, 0], left[1, 0] - left[0, 1]]) / (
            2 * dt
        )
        return body

    @sn.func
    def _show(self, b: Any, body: Any, rate: Any) -> None:
        n, pose = sn.static(self._n), self.poses[b]
        pose.was_at, pose.was_turned = pose.at, pose.turn
        pose.at = sn.cast((body.position - self._origin[None])[:n], float)
        pose.turn = sn.cast(body.turn[:n, :n], float)
        pose.acceleration = (sn.cast(body.velocity, float) - pose.velocity) * rate
        pose.spin_rate = (sn.cast(body.spin, float) - pose.spin) * rate
        pose.velocity, pose.spin = sn.cast(body.velocity, float), sn.cast(body.spin, float)
        self.poses[b] = pose

    @sn.kernel
    def move(self) -> None:
        """To where they are at the end of the step. A free body keeps its angular momentum as it turns."""
        for b in range(len(self.rigids)):
            if self._clock.step.is_live[None]:
                body, (time, dt) = self.state[b], self._clock.span()
                for rigid in sn.static(self._driven):
                    if b == rigid.slot:
                        body = self._aimed(rigid, body, time, dt)
                momentum = inertia_of(body, 0) @ body.spin
                body.position += dt * body.velocity
                body.turn, body.angle = _turning(dt * body.spin) @ body.turn, body.angle + dt * body.spin.z
                body.spin = inertia_of(body, 0).inverse() @ momentum
                self.state[b] = body
                self._show(b, body, float(1 / dt))

    @sn.func
    def velocity_at(self, slot: Any, arm: Any) -> Any:
        pose = self.poses[slot]
        return (pose.velocity + pose.spin.cross(sn.cast(widened(arm), float)))[: arm.n]

    @sn.func
    def acceleration_at(self, slot: Any, arm: Any) -> Any:
        pose, wide = self.poses[slot], sn.cast(widened(arm), float)
        return (pose.acceleration + pose.spin_rate.cross(wide) + pose.spin.cross(pose.spin.cross(wide)))[
            : arm.n
        ]

    @sn.func
    def load(self, slot: Any, impulse: Any, moment: Any, arm: Any, burden: Any) -> None:
        """`moment` is that of the impulse round the end of the `arm`."""
        twist = widened(arm).cross(widened(impulse)) + moment
        self._loads[slot] += sn.Vector([*widened(impulse), *twist, burden, burden * arm.norm_sqr()], sn.f64)

    def agree(self, partition: Partition) -> None:
        self._loads.from_numpy(np.asarray(partition.reduce(self._loads.to_numpy())))

    @sn.kernel
    def answer(self, corrects: Template) -> None:
        """Gives the bodies the step's loads, and makes the next step short enough for them.

        If the material `corrects` its last step to the trapezoid rule, so must they, to conserve momentum.
        """
        for b in range(len(self.rigids)):
            body, loads, dt = self.state[b], self._loads[b], self._clock.span()[1]
            self._loads[b] = sn.Vector.zero(sn.f64, 8)
            if not self._clock.step.is_live[None]:
                continue
            body.impulse, body.twist = body.impulse + loads[:3], body.twist + loads[3:6]
            body.elapsed += dt
            if body.mass > 0:
                if sn.static(corrects):
                    force, torque, half = loads[:3] / dt, loads[3:6] / dt, self._clock.step.last[None] / 2
                    body.debt += half * (force - body.last_force)
                    body.turning_debt += half * (torque - body.last_torque)
                    body.last_force, body.last_torque = force, torque
                owed = loads[:3] + body.debt + body.mass * dt * widened(self._gravity.vector())
                faster = owed * body.slides / (body.mass + loads[6])
                quicker = inertia_of(body, loads[7]).inverse() @ (
                    (loads[3:6] + body.turning_debt) * body.turns
                )
                body.velocity, body.debt = body.velocity + faster, loads[6] * faster
                body.spin, body.turning_debt = body.spin + quicker, loads[7] * quicker
            self.state[b] = body
            self._clock.note_speed(body.velocity.norm() + body.reach * body.spin.norm())

    @sn.kernel
    def forget_loads(self) -> None:
        for b in range(len(self.rigids)):
            self.state.impulse[b], self.state.twist[b], self.state.elapsed[b] = VECTOR(0), VECTOR(0), 0
