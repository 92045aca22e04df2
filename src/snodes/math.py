"""Functions and types in the style of GLSL. They work in kernels and from Python."""

from math import e, inf, nan, pi
from typing import Any

from snodes.frontend import ops as _ops
from snodes.frontend.compound import MatrixType as _MatrixType
from snodes.frontend.matrix import Matrix as _Matrix
from snodes.frontend.matrix import Vector as _Vector
from snodes.frontend.matrix import elementwise as _elementwise
from snodes.frontend.ops import (
    acos,
    asin,
    atan2,
    ceil,
    cos,
    exp,
    floor,
    log,
    max,
    min,
    pow,
    round,
    sin,
    sqrt,
    tan,
    tanh,
)
from snodes.ir import types as _types
from snodes.ir import values as _values

__all__ = [
    "acos", "asin", "atan2", "cconj", "cdiv", "ceil", "cexp", "cinv", "clamp", "clog", "clz", "cmul", "cos",
    "cpow", "cross", "csqrt", "degrees", "determinant", "distance", "dot", "e", "exp", "eye", "floor",
    "fract", "inf", "inverse", "isinf", "isnan", "ivec2", "ivec3", "ivec4", "length", "log", "log2", "mat2",
    "mat3", "mat4", "max", "min", "mix", "mod", "nan", "normalize", "pi", "popcnt", "pow", "radians",
    "reflect", "refract", "rot_by_axis", "rot_yaw_pitch_roll", "rotation2d", "rotation3d", "round", "scale",
    "sign", "sin", "smoothstep", "sqrt", "step", "tan", "tanh", "translate", "uvec2", "uvec3", "uvec4",
    "vdir", "vec2", "vec3", "vec4",
]  # fmt: skip

vec2, vec3, vec4 = (_MatrixType(n, None, float) for n in (2, 3, 4))
ivec2, ivec3, ivec4 = (_MatrixType(n, None, int) for n in (2, 3, 4))
uvec2, uvec3, uvec4 = (_MatrixType(n, None, _types.u32) for n in (2, 3, 4))
mat2, mat3, mat4 = (_MatrixType(n, n, float) for n in (2, 3, 4))
dot, cross, length, normalize = _Matrix.dot, _Matrix.cross, _Matrix.norm, _Matrix.normalized
determinant, inverse, rotation2d = _Matrix.determinant, _Matrix.inverse, _Matrix.rotation2d


def clamp(x: Any, xmin: Any, xmax: Any) -> Any:
    return max(xmin, min(xmax, x))


def mix(x: Any, y: Any, a: Any) -> Any:
    return x * (1.0 - a) + y * a


def step(edge: Any, x: Any) -> Any:
    return _ops.select(x >= edge, 1.0, 0.0)


def smoothstep(edge0: Any, edge1: Any, x: Any) -> Any:
    t = clamp((x - edge0) / (edge1 - edge0), 0.0, 1.0)
    return t * t * (3 - 2 * t)


def sign(x: Any) -> Any:
    return step(0, x) - step(x, 0)


def fract(x: Any) -> Any:
    return x - floor(x)


def mod(x: Any, y: Any) -> Any:
    return x - y * floor(x / y)


def log2(x: Any) -> Any:
    return log(x) / log(2.0)


def degrees(x: Any) -> Any:
    return x * (180 / pi)


def radians(x: Any) -> Any:
    return x * (pi / 180)


def isnan(x: Any) -> Any:
    return x != x


def isinf(x: Any) -> Any:
    return abs(x) == inf


@_elementwise
def popcnt(x: Any) -> Any:
    """How many bits are set."""
    dtype = _values.value(x).dtype
    bits = _ops.cast(x, _types.UNSIGNED[dtype.bits])
    return bits.bit_count() if isinstance(bits, int) else _ops.cast(_values.apply("popcount", bits), dtype)


@_elementwise
def clz(x: Any) -> Any:
    """How many bits are clear before the highest one that is set."""
    dtype = _values.value(x).dtype
    for place in range(dtype.bits.bit_length() - 1):
        x = x | x >> (1 << place)
    return dtype.bits - popcnt(x)


def distance(x: Any, y: Any) -> Any:
    return length(x - y)


def reflect(x: Any, n: Any) -> Any:
    return x - 2 * dot(x, n) * n


def refract(x: Any, n: Any, eta: Any) -> Any:
    """Zero on total internal reflection."""
    along = dot(x, n)
    square = 1 - eta * eta * (1 - along * along)
    return _ops.select(square < 0, 0 * x, eta * x - (eta * along + sqrt(max(square, 0))) * n)


def eye(n: int) -> Any:
    return _Matrix.identity(float, n)


def vdir(ang: Any) -> Any:
    return _Vector([cos(ang), sin(ang)])


def translate(dx: Any, dy: Any, dz: Any) -> Any:
    return mat4([1, 0, 0, dx], [0, 1, 0, dy], [0, 0, 1, dz], [0, 0, 0, 1])


def scale(sx: Any, sy: Any, sz: Any) -> Any:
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
    return rot_yaw_pitch_roll(ang_z, ang_x, ang_y)


# A complex number is a vector of its real and imaginary parts.


def cconj(z: Any) -> Any:
    return _Vector([z[0], -z[1]])


def cmul(z1: Any, z2: Any) -> Any:
    return _Vector([z1[0] * z2[0] - z1[1] * z2[1], z1[0] * z2[1] + z1[1] * z2[0]])


def cinv(z: Any) -> Any:
    return cconj(z) / dot(z, z)


def cdiv(z1: Any, z2: Any) -> Any:
    return cmul(z1, cinv(z2))


def cexp(z: Any) -> Any:
    return exp(z[0]) * vdir(z[1])


def clog(z: Any) -> Any:
    return _Vector([log(dot(z, z)) / 2, atan2(z[1], z[0])])


def cpow(z: Any, n: Any) -> Any:
    return pow(dot(z, z), n / 2) * vdir(n * atan2(z[1], z[0]))


def csqrt(z: Any) -> Any:
    return cpow(z, 0.5)
