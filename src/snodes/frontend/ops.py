"""The functions that kernels call on scalars, vectors and matrices. Most work from Python too."""

from __future__ import annotations

import builtins
import functools
import math
from typing import Any

import numpy as np

from snodes.errors import KernelTypeError
from snodes.frontend import scalars
from snodes.frontend.assignment import modify
from snodes.frontend.compound import Compound, convert
from snodes.frontend.matrix import Matrix, elementwise, is_sequence
from snodes.frontend.scalars import BINARY, Function, as_dtype, dual, real_function
from snodes.frontend.watch import is_host, on_host
from snodes.ir import values
from snodes.ir.builder import building, current
from snodes.ir.small import Half, Small
from snodes.ir.types import UNSIGNED, Defaults, DType, f32, i32, i64, u64
from snodes.ir.values import Value
from snodes.layout.storage import wide_type


def _real(name: str, *operands: Any) -> Any:
    return elementwise(real_function(name))(*operands)


def sqrt(x: Any) -> Any:
    """The square root."""
    return _real("sqrt", x)


def rsqrt(x: Any) -> Any:
    """One over the square root."""
    return _real("rsqrt", x)


def exp(x: Any) -> Any:
    """e to the power of `x`."""
    return _real("exp", x)


def log(x: Any) -> Any:
    """The natural logarithm."""
    return _real("log", x)


def sin(x: Any) -> Any:
    """The sine of an angle in radians."""
    return _real("sin", x)


def cos(x: Any) -> Any:
    """The cosine of an angle in radians."""
    return _real("cos", x)


def tan(x: Any) -> Any:
    """The tangent of an angle in radians."""
    return _real("tan", x)


def tanh(x: Any) -> Any:
    """The hyperbolic tangent."""
    return _real("tanh", x)


def asin(x: Any) -> Any:
    """The angle, from -pi / 2 to pi / 2, that has this sine."""
    return _real("asin", x)


def acos(x: Any) -> Any:
    """The angle, from 0 to pi, that has this cosine."""
    return _real("acos", x)


def atan2(x1: Any, x2: Any) -> Any:
    """The angle, from -pi to pi, of the point whose y is `x1` and whose x is `x2`."""
    return _real("atan2", x1, x2)


def abs(x: Any) -> Any:
    """The absolute value."""
    return elementwise(scalars.absolute)(x)


def pow(base: Any, exponent: Any) -> Any:
    """The same as `base ** exponent`."""
    return elementwise(BINARY["pow"])(base, exponent)


def select(cond: Any, x1: Any, x2: Any) -> Any:
    """`x1` where `cond` holds, and `x2` elsewhere. Both are evaluated."""
    return elementwise(scalars.select)(cond, x1, x2)


def logical_not(a: Any) -> Any:
    """Whether each entry is zero."""
    return elementwise(scalars.logical_not)(a)


def logical_and(a: Any, b: Any) -> Any:
    """For each entry, whether neither is zero. Unlike `and`, it always evaluates both."""
    return elementwise(lambda x, y: BINARY["and"](scalars.truth(x), scalars.truth(y)))(a, b)


def logical_or(a: Any, b: Any) -> Any:
    """For each entry, whether either is not zero. Unlike `or`, it always evaluates both."""
    return elementwise(lambda x, y: BINARY["or"](scalars.truth(x), scalars.truth(y)))(a, b)


def cast(obj: Any, dtype: Any) -> Any:
    """Converts each scalar. A float becomes an integer by truncating and saturating, and NaN becomes 0."""
    if isinstance(dtype, Compound):
        return convert(dtype, obj)
    return elementwise(scalars.cast)(obj, as_dtype(dtype))


def bit_cast(obj: Any, dtype: Any) -> Any:
    """The same bits as another type of the same width."""
    return elementwise(_reinterpreted)(obj, as_dtype(dtype))


def _reinterpreted(x: Any, dtype: DType) -> Value:
    x = values.value(x)
    if x.dtype is f32 and dtype.bits == 16:
        raise KernelTypeError("a half is an f32 in a kernel, so it has no 16 bits to reinterpret")
    if isinstance(dtype, Small) and x.dtype.bits == dtype.bits:
        return dtype.decode(values.cast(values.bit_cast(x, UNSIGNED[dtype.bits]), wide_type(dtype)))
    return values.bit_cast(x, dtype)


def _rounded(name: str, x: Any, dtype: Any) -> Any:
    result = elementwise(lambda each: real_function(name)(each) if scalars.is_real(each) else each)(x)
    return result if dtype is None else cast(result, dtype)


def floor(x: Any, dtype: Any = None) -> Any:
    """Rounds down. The result has the same type, or `dtype`."""
    return _rounded("floor", x, dtype)


def ceil(x: Any, dtype: Any = None) -> Any:
    """Rounds up. The result has the same type, or `dtype`."""
    return _rounded("ceil", x, dtype)


def round(x: Any, dtype: Any = None) -> Any:
    """Rounds to the nearest, and a half away from zero. The result has the same type, or `dtype`."""
    return _rounded("round", x, dtype)


def _extreme(function: Function, operands: tuple[Any, ...]) -> Any:
    if len(operands) == 1 and is_sequence(operands[0]):
        operands = tuple(operands[0].entries if isinstance(operands[0], Matrix) else operands[0])
    return functools.reduce(elementwise(function), operands)


def min(*operands: Any) -> Any:
    """The least of several operands entry by entry, or of the entries of one."""
    return _extreme(scalars.minimum, operands)


def max(*operands: Any) -> Any:
    """The greatest of several operands entry by entry, or of the entries of one."""
    return _extreme(scalars.maximum, operands)


def _raw_div(a: Any, b: Any) -> Any:
    return (
        BINARY["truediv"](a, b) if scalars.is_real(a) or scalars.is_real(b) else values.truncated_divide(a, b)
    )


def _raw_mod(a: Any, b: Any) -> Any:
    quotient = _raw_div(a, b)
    if scalars.is_real(quotient):
        quotient = select(quotient < 0, ceil(quotient), floor(quotient))
    return a - b * quotient


def raw_div(x1: Any, x2: Any) -> Any:
    """Divides as C does: a quotient of integers is rounded towards zero."""
    return elementwise(_raw_div)(x1, x2)


def raw_mod(x1: Any, x2: Any) -> Any:
    """The remainder as in C, which has the sign of `x1`."""
    return elementwise(_raw_mod)(x1, x2)


def _bit_shr(x: Any, count: Any) -> Any:
    dtype = values.value(x).dtype
    return values.cast(values.cast(x, UNSIGNED[dtype.bits]) >> count, dtype)


def bit_shr(x1: Any, x2: Any) -> Any:
    """Shifts `x1` right by `x2` bits, filling with zeros."""
    return elementwise(_bit_shr)(x1, x2)


def _frexp(x: Any) -> tuple[Any, Any]:
    if not isinstance(x, Value):
        return math.frexp(x)
    kind = (x := values.real(x)).dtype
    word, digits, middle = (i32, 23, 126) if kind is f32 else (i64, 52, 1022)
    is_tiny = scalars.absolute(x) < values.constant(kind, 2.0**-middle)
    bits = values.bit_cast(values.select(is_tiny, x * values.constant(kind, 2.0**digits), x), word)
    mask = values.constant(word, (2 * middle + 3) << digits)
    fraction = values.bit_cast(bits & ~mask | values.constant(word, middle << digits), kind)
    exponent = ((bits & mask) >> digits) - middle - values.select(is_tiny, digits, 0)
    if current().differentiates:
        fraction = values.like(fraction, x * values.steady(fraction / x))
    is_ordinary = (x != 0) & (bits & mask != mask)
    return values.select(is_ordinary, fraction, x), values.cast(values.select(is_ordinary, exponent, 0), i32)


def frexp(x: Any) -> tuple[Any, Any]:
    """A fraction whose size is from 0.5 up to 1, and the power of two that makes `x` of it."""
    return elementwise(lambda each: _frexp(each)[0])(x), elementwise(lambda each: _frexp(each)[1])(x)


def zero(x: Any) -> Any:
    """Zeros of the same type and shape."""
    return elementwise(lambda each: cast(0, values.value(each).dtype))(x)


def one(x: Any) -> Any:
    """Ones of the same type and shape."""
    return elementwise(lambda each: cast(1, values.value(each).dtype))(x)


def takes_references(function: Function) -> Function:
    """Marks a function to which a kernel passes its variables, not their values."""
    function.takes_references = True  # type: ignore[attr-defined]
    return function


def _atomic(operator: str) -> Function:
    def atomic(x: Any, y: Any) -> Any:
        """Combines `y` into the element or the local `x` atomically, and gives the old value."""
        current()
        return modify(x, operator, y)

    atomic.__name__ = atomic.__qualname__ = f"atomic_{operator}"
    return takes_references(atomic)


atomic_add, atomic_sub, atomic_mul, atomic_min, atomic_max, atomic_and, atomic_or, atomic_xor = map(
    _atomic, ["add", "sub", "mul", "min", "max", "and", "or", "xor"]
)


def random(dtype: Any = float) -> Any:
    """Uniform in [0, 1) for a float, and over every value for an integer."""
    kind, bits = as_dtype(dtype), Value(current().emit("random", u64))
    if not kind.is_float:
        return values.cast(bits >> 64 - kind.bits, kind)
    if isinstance(kind, Small):  # Rounding a wider number could give 1.
        if not isinstance(kind, Half):
            raise KernelTypeError(f"`random` does not take {kind}")
        return values.cast(values.cast(bits >> 64 - kind.digits, i32), f32) * values.constant(
            f32, 2.0**-kind.digits
        )
    digits = 24 if kind is f32 else 53
    whole = values.cast(bits >> 64 - digits, as_dtype(np.int32 if kind is f32 else np.int64))
    return values.cast(whole, kind) * values.constant(kind, 2.0**-digits)


def randn(dt: Any = float) -> Any:
    """Standard normal, by the Box-Muller transform."""
    if not as_dtype(dt).is_float:
        raise KernelTypeError("`randn` gives floats")
    return cast(sqrt(-2 * log(1 - random(dt))) * cos(2 * math.pi * random(dt)), dt)


def _conversion(python: type) -> Function:
    def host(x: Any) -> Any:
        return Defaults.integer(x) if python is int and scalars.is_real(x) else python(x)

    def function(x: Any = 0) -> Any:
        if isinstance(x, str):
            return python(x)
        return elementwise(dual(host, lambda each: values.cast(each, as_dtype(python))))(x)

    return function


def _truths(reduce: Function) -> Function:
    def function(items: Any) -> Any:
        if isinstance(items, Value) or is_host(items):
            return scalars.truth(items)
        items = (
            items
            if isinstance(items, Matrix)
            else [scalars.truth(x) if isinstance(x, Value) else bool(x) for x in items]
        )
        return reduce(Matrix(items)) if len(items) else reduce is Matrix.all

    return function


def _round(x: Any, digits: int | None = None) -> Any:
    if is_host(x) or not building():
        return on_host(builtins.round, x, digits)
    raise KernelTypeError("use `snodes.round` here: it gives a float, and rounds halves away from zero")


BUILTINS: dict[Any, Function] = {
    builtins.abs: abs,
    builtins.min: min,
    builtins.max: max,
    builtins.pow: pow,
    builtins.round: _round,
    builtins.all: _truths(Matrix.all),
    builtins.any: _truths(Matrix.any),
    **{python: _conversion(python) for python in (int, float, bool)},
}
"""What Python's own functions mean in a kernel."""
