"""Directions, and matrices that move, scale and turn."""

from typing import Any

from snodes.frontend.matrix import Matrix, Vector
from snodes.frontend.ops import cos, sin
from snodes.math.glsl import cross, dot, mat4, normalize, vec3


def eye(n: int) -> Any:
    """The `n` by `n` identity."""
    return Matrix.identity(float, n)


def vdir(ang: Any) -> Any:
    """The 2D unit vector at this angle from the x axis."""
    return Vector([cos(ang), sin(ang)])


def translate(dx: Any, dy: Any, dz: Any) -> Any:
    """The 4x4 matrix that moves points by these distances."""
    return mat4([1, 0, 0, dx], [0, 1, 0, dy], [0, 0, 1, dz], [0, 0, 0, 1])


def scale(sx: Any, sy: Any, sz: Any) -> Any:
    """The 4x4 matrix that stretches the axes by these factors."""
    return mat4([sx, 0, 0, 0], [0, sy, 0, 0], [0, 0, sz, 0], [0, 0, 0, 1])


def rot_by_axis(axis: Any, ang: Any) -> Any:
    """A 4x4 rotation of row vectors, as in Taichi."""
    u = normalize(vec3(axis))
    rows = [cos(ang) * x + sin(ang) * cross(u, x) + (1 - cos(ang)) * dot(u, x) * u for x in eye(3)]
    return mat4(*(part for row in rows for part in (row, 0)), [0, 0, 0, 1])


def rot_yaw_pitch_roll(yaw: Any, pitch: Any, roll: Any) -> Any:
    """Turns row vectors about z by `roll`, then about x by `pitch`, then about y by `yaw`."""
    return rot_by_axis([0, 0, 1], roll) @ rot_by_axis([1, 0, 0], pitch) @ rot_by_axis([0, 1, 0], yaw)


def rotation3d(ang_x: Any, ang_y: Any, ang_z: Any) -> Any:
    """The same as `rot_yaw_pitch_roll(ang_z, ang_x, ang_y)`."""
    return rot_yaw_pitch_roll(ang_z, ang_x, ang_y)
