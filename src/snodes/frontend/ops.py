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
from snodes.ir.types import UNSIGNED, Defaults, DType, f32, i32, u64
from snodes.ir.values import Value
from snodes.layout.storage import wide_type

sqrt, rsqrt, exp, log, sin, cos, tan, tanh, asin, acos, atan2 = (
    elementwise(real_function(name))
    for name in ["sqrt", "rsqrt", "exp", "log", "sin", "cos", "tan", "tanh", "asin", "acos", "atan2"]
)
abs, pow, select = elementwise(scalars.absolute), elementwise(BINARY["pow"]), elementwise(scalars.select)
logical_not = elementwise(scalars.logical_not)
logical_and = elementwise(lambda a, b: BINARY["and"](scalars.truth(a), scalars.truth(b)))
logical_or = elementwise(lambda a, b: BINARY["or"](scalars.truth(a), scalars.truth(b)))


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


def _rounding(name: str) -> Function:
    whole = real_function(name)

    def rounded(x: Any, dtype: Any = None) -> Any:
        """A whole number of the same type, or of `dtype`. `round` takes halves away from zero."""
        result = elementwise(lambda each: whole(each) if scalars.is_real(each) else each)(x)
        return result if dtype is None else cast(result, dtype)

    return rounded


floor, ceil, round = _rounding("floor"), _rounding("ceil"), _rounding("round")


def _extreme(function: Function) -> Function:
    def extreme(*operands: Any) -> Any:
        """Of several operands entry by entry, or of the entries of one."""
        if len(operands) == 1 and is_sequence(operands[0]):
            operands = tuple(operands[0].entries if isinstance(operands[0], Matrix) else operands[0])
        return functools.reduce(elementwise(function), operands)

    return extreme


min, max = _extreme(scalars.minimum), _extreme(scalars.maximum)


def _raw_div(a: Any, b: Any) -> Any:
    return (
        BINARY["truediv"](a, b) if scalars.is_real(a) or scalars.is_real(b) else values.truncated_divide(a, b)
    )


def _raw_mod(a: Any, b: Any) -> Any:
    quotient = _raw_div(a, b)
    if scalars.is_real(quotient):
        quotient = select(quotient < 0, ceil(quotient), floor(quotient))
    return a - b * quotient


raw_div, raw_mod = elementwise(_raw_div), elementwise(_raw_mod)


@elementwise
def bit_shr(x: Any, count: Any) -> Any:
    """Shifts right, filling with zeros."""
    dtype = values.value(x).dtype
    return values.cast(values.cast(x, UNSIGNED[dtype.bits]) >> count, dtype)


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
