"""Functions and types in the style of GLSL. They work in kernels and from Python.

The constants `pi`, `e`, `inf` and `nan` are those of Python's `math`.
"""

from math import e, inf, nan, pi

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
from snodes.math.complex_numbers import cconj, cdiv, cexp, cinv, clog, cmul, cpow, csqrt
from snodes.math.glsl import (
    clamp,
    clz,
    cross,
    degrees,
    determinant,
    distance,
    dot,
    fract,
    inverse,
    isinf,
    isnan,
    ivec2,
    ivec3,
    ivec4,
    length,
    log2,
    mat2,
    mat3,
    mat4,
    mix,
    mod,
    normalize,
    popcnt,
    radians,
    reflect,
    refract,
    rotation2d,
    sign,
    smoothstep,
    step,
    uvec2,
    uvec3,
    uvec4,
    vec2,
    vec3,
    vec4,
)
from snodes.math.transforms import eye, rot_by_axis, rot_yaw_pitch_roll, rotation3d, scale, translate, vdir

__all__ = [
    "acos", "asin", "atan2", "cconj", "cdiv", "ceil", "cexp", "cinv", "clamp", "clog", "clz", "cmul", "cos",
    "cpow", "cross", "csqrt", "degrees", "determinant", "distance", "dot", "e", "exp", "eye", "floor",
    "fract", "inf", "inverse", "isinf", "isnan", "ivec2", "ivec3", "ivec4", "length", "log", "log2", "mat2",
    "mat3", "mat4", "max", "min", "mix", "mod", "nan", "normalize", "pi", "popcnt", "pow", "radians",
    "reflect", "refract", "rot_by_axis", "rot_yaw_pitch_roll", "rotation2d", "rotation3d", "round", "scale",
    "sign", "sin", "smoothstep", "sqrt", "step", "tan", "tanh", "translate", "uvec2", "uvec3", "uvec4",
    "vdir", "vec2", "vec3", "vec4",
]  # fmt: skip
