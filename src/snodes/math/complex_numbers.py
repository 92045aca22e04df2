"""A complex number is a vector of its real and imaginary parts."""

from typing import Any

from snodes.frontend.matrix import Vector
from snodes.frontend.ops import atan2, exp, log, pow
from snodes.math.glsl import dot
from snodes.math.transforms import vdir


def cconj(z: Any) -> Any:
    """The conjugate of a complex number, which is a vector of its real and its imaginary part."""
    return Vector([z[0], -z[1]])


def cmul(z1: Any, z2: Any) -> Any:
    """The product of two complex numbers."""
    return Vector([z1[0] * z2[0] - z1[1] * z2[1], z1[0] * z2[1] + z1[1] * z2[0]])


def cinv(z: Any) -> Any:
    """One over a complex number."""
    return cconj(z) / dot(z, z)


def cdiv(z1: Any, z2: Any) -> Any:
    """The quotient of two complex numbers."""
    return cmul(z1, cinv(z2))


def cexp(z: Any) -> Any:
    """e to a complex power."""
    return exp(z[0]) * vdir(z[1])


def clog(z: Any) -> Any:
    """The natural logarithm of a complex number, with an angle from -pi to pi."""
    return Vector([log(dot(z, z)) / 2, atan2(z[1], z[0])])


def cpow(z: Any, n: Any) -> Any:
    """A complex number to a real power."""
    return pow(dot(z, z), n / 2) * vdir(n * atan2(z[1], z[0]))


def csqrt(z: Any) -> Any:
    """The square root of a complex number, with a real part that is not negative."""
    return cpow(z, 0.5)
