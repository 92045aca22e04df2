"""GLSL's vector types, and its functions of numbers and vectors."""

from math import inf, pi
from typing import Any

from snodes.frontend import ops
from snodes.frontend.compound import MatrixType
from snodes.frontend.matrix import Matrix, elementwise
from snodes.frontend.ops import floor, log, max, min, sqrt
from snodes.ir import types, values

vec2, vec3, vec4 = (MatrixType(n, None, float) for n in (2, 3, 4))
ivec2, ivec3, ivec4 = (MatrixType(n, None, int) for n in (2, 3, 4))
uvec2, uvec3, uvec4 = (MatrixType(n, None, types.u32) for n in (2, 3, 4))
mat2, mat3, mat4 = (MatrixType(n, n, float) for n in (2, 3, 4))
dot, cross, length, normalize = Matrix.dot, Matrix.cross, Matrix.norm, Matrix.normalized
determinant, inverse, rotation2d = Matrix.determinant, Matrix.inverse, Matrix.rotation2d


def clamp(x: Any, xmin: Any, xmax: Any) -> Any:
    return max(xmin, min(xmax, x))


def mix(x: Any, y: Any, a: Any) -> Any:
    return x * (1.0 - a) + y * a


def step(edge: Any, x: Any) -> Any:
    return ops.select(x >= edge, 1.0, 0.0)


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


@elementwise
def popcnt(x: Any) -> Any:
    """How many bits are set."""
    dtype = values.value(x).dtype
    bits = ops.cast(x, types.UNSIGNED[dtype.bits])
    return bits.bit_count() if isinstance(bits, int) else ops.cast(values.apply("popcount", bits), dtype)


@elementwise
def clz(x: Any) -> Any:
    """How many bits are clear before the highest one that is set."""
    dtype = values.value(x).dtype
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
    return ops.select(square < 0, 0 * x, eta * x - (eta * along + sqrt(max(square, 0))) * n)
