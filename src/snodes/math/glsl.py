"""GLSL's vector types, and its functions of numbers and vectors."""

from math import inf, pi
from typing import Any

from snodes.frontend import ops
from snodes.frontend.compound import MatrixType
from snodes.frontend.keywords import synonyms
from snodes.frontend.matrix import Matrix, elementwise, is_sequence
from snodes.frontend.ops import floor, log, max, min, sqrt
from snodes.ir import types, values

vec2, vec3, vec4 = (MatrixType(n, None, float) for n in (2, 3, 4))
ivec2, ivec3, ivec4 = (MatrixType(n, None, int) for n in (2, 3, 4))
uvec2, uvec3, uvec4 = (MatrixType(n, None, types.u32) for n in (2, 3, 4))
mat2, mat3, mat4 = (MatrixType(n, n, float) for n in (2, 3, 4))
for _kinds, _what in (
    ((vec2, vec3, vec4), "vectors of 2, 3 or 4 floats"),
    ((ivec2, ivec3, ivec4), "vectors of 2, 3 or 4 integers"),
    ((uvec2, uvec3, uvec4), "vectors of 2, 3 or 4 unsigned integers"),
    ((mat2, mat3, mat4), "square matrices of floats, with 2, 3 or 4 rows"),
):
    for _kind in _kinds:
        _kind.__doc__ = f"A type of {_what}. Call it with the entries, or with one for all."
dot, cross = (synonyms(x="self", y="other")(each) for each in (Matrix.dot, Matrix.cross))
length, normalize = synonyms(x="self")(Matrix.norm), synonyms(v="self")(Matrix.normalized)
determinant, inverse = synonyms(m="self")(Matrix.determinant), synonyms(mat="self")(Matrix.inverse)
rotation2d = synonyms(ang="alpha")(Matrix.rotation2d)


def clamp(x: Any, xmin: Any, xmax: Any) -> Any:
    """`x`, or the limit that it passes."""
    return max(xmin, min(xmax, x))


def mix(x: Any, y: Any, a: Any) -> Any:
    """The blend that is `x` where `a` is 0, and `y` where it is 1."""
    return x * (1.0 - a) + y * a


def step(edge: Any, x: Any) -> Any:
    """0 below `edge`, and 1 from there on."""
    return ops.select(x >= edge, 1.0, 0.0)


def smoothstep(edge0: Any, edge1: Any, x: Any) -> Any:
    """Rises smoothly from 0 at `edge0` to 1 at `edge1`."""
    t = clamp((x - edge0) / (edge1 - edge0), 0.0, 1.0)
    return t * t * (3 - 2 * t)


def sign(x: Any) -> Any:
    """-1, 0 or 1, as a float."""
    return step(0, x) - step(x, 0)


def fract(x: Any) -> Any:
    """What `x` exceeds its floor by."""
    return x - floor(x)


def mod(x: Any, y: Any) -> Any:
    """The remainder, which has the sign of `y`."""
    return x - y * floor(x / y)


def log2(x: Any) -> Any:
    """The logarithm to the base 2."""
    return log(x) / log(2.0)


def degrees(x: Any) -> Any:
    """An angle in radians, as degrees."""
    return x * (180 / pi)


def radians(x: Any) -> Any:
    """An angle in degrees, as radians."""
    return x * (pi / 180)


def isnan(x: Any) -> Any:
    """Whether it is NaN, which stands for no number."""
    return x != x


def isinf(x: Any) -> Any:
    """Whether it is an infinity, of either sign."""
    return abs(x) == inf


def popcnt(x: Any) -> Any:
    """How many bits are set."""
    if is_sequence(x):
        return elementwise(popcnt)(x)
    dtype = values.value(x).dtype
    bits = ops.cast(x, types.UNSIGNED[dtype.bits])
    return bits.bit_count() if isinstance(bits, int) else ops.cast(values.apply("popcount", bits), dtype)


def clz(x: Any) -> Any:
    """How many bits are clear before the highest one that is set."""
    if is_sequence(x):
        return elementwise(clz)(x)
    dtype = values.value(x).dtype
    for place in range(dtype.bits.bit_length() - 1):
        x = x | x >> (1 << place)
    return dtype.bits - popcnt(x)


def distance(x: Any, y: Any) -> Any:
    """The length of `x - y`."""
    return length(x - y)


def reflect(x: Any, n: Any) -> Any:
    """The direction `x` after it bounces off a surface with the unit normal `n`."""
    return x - 2 * dot(x, n) * n


def refract(x: Any, n: Any, eta: Any) -> Any:
    """The direction `x` past a surface with the normal `n` and the ratio of indices `eta`, or else zero."""
    along = dot(x, n)
    square = 1 - eta * eta * (1 - along * along)
    return ops.select(square < 0, 0 * x, eta * x - (eta * along + sqrt(max(square, 0))) * n)
