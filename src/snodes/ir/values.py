"""Python's operators on IR values, with the kernel language's rules for types and corner cases."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from snodes.errors import KernelTypeError
from snodes.ir.builder import current
from snodes.ir.intrinsics import INTRINSICS, spelling
from snodes.ir.nodes import Op, const
from snodes.ir.types import UNSIGNED, Defaults, DType, Number, f32, i32, i64, promote, u1, u64

Scalar: TypeAlias = "Value | int | float"
NUMBERS = (int, float, np.number, np.bool_)


def _method(function: Callable[[Scalar, Scalar], Value], flip: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Any:
        if not isinstance(other, (Value, *NUMBERS)):
            return NotImplemented
        return function(other, self) if flip else function(self, other)  # type: ignore[arg-type]

    return method


def value(x: Any, beside: DType | None = None) -> Value:
    """`x` as a value. A number takes the default type, or that of a wider neighbour."""
    if isinstance(x, Value):
        return x
    if isinstance(x, bool | np.bool_):
        return Value(const(u1, int(x)))
    if isinstance(x, float | np.floating):
        wide = beside is not None and beside.is_float and beside.bits > Defaults.real.bits
        return Value(const(beside if beside and wide else Defaults.real, float(x)))
    if not isinstance(x, int | np.integer):
        raise KernelTypeError(f"expected a number, not {type(x).__name__}")
    for dtype in (Defaults.integer, beside, i64, u64):
        if dtype and (dtype.is_float or dtype.low <= x <= dtype.high):
            return Value(const(dtype, int(x)))
    raise KernelTypeError(f"{x} does not fit in 64 bits")


def constant(dtype: DType, number: Number) -> Value:
    return Value(const(dtype.computed, number if dtype.computed is dtype else dtype.wrap(number)))


def narrow(x: Value, low: int, stop: int) -> Value:
    """`x`, with the promise that `low <= x < stop` here."""
    return Value(current().narrowed(x.op, low, stop - 1))


def apply(name: str, *operands: Value) -> Value:
    """An intrinsic on operands that have the same type already."""
    args = tuple([x.op for x in operands])
    row, dtype = INTRINSICS[name], args[-1].type
    if spelling(row.hip, dtype) is None:
        raise KernelTypeError(f"`{name}` does not take {dtype} operands")
    return Value(current().pure(name, row.result(dtype), args))


def cast(x: Scalar, dtype: DType) -> Value:
    """Converts `x`. A float becomes an integer by truncating and saturating, and NaN becomes 0."""
    if not isinstance(x, Value):
        if not isinstance(x, NUMBERS):
            raise KernelTypeError(f"expected a number, not {type(x).__name__}")
        return constant(dtype, x.item() if isinstance(x, np.generic) else x)
    if dtype.computed is not dtype:
        rounded: Value = dtype.rounded(x := cast(x, dtype.computed))
        return like(rounded, x) if current().differentiates and dtype.is_float else rounded
    x = x.ready_for(dtype)
    source = x.dtype
    if source is dtype:
        return x
    if dtype is u1:
        return apply("ne", x, constant(source, 0))
    if (source, dtype) == (f32, i32):
        return Value(current().pure("saturate", dtype, (x.op,)))
    result = Value(current().pure("convert", dtype, (x.op,)))
    if source.is_float and dtype.is_integer:
        result = select(x >= constant(source, dtype.high + 1), constant(dtype, dtype.high), result)
        result = select(x <= constant(source, dtype.low), constant(dtype, dtype.low), result)
        result = select(x == x, result, constant(dtype, 0))
    return result


def like(x: Value, other: Scalar) -> Value:
    """`x`, with the derivative of `other`."""
    return Value(current().pure("like", x.dtype, (x.op, cast(other, x.dtype).op)))


def steady(x: Value) -> Value:
    """`x`, with no derivative."""
    return like(x, 0) if x.dtype.is_float else x


def bit_cast(x: Scalar, dtype: DType) -> Value:
    x = value(x)
    if x.dtype.bits != dtype.bits:
        raise KernelTypeError(f"cannot reinterpret {x.dtype} as {dtype}: their widths differ")
    return Value(current().pure("bitcast", dtype, (x.op,)))


def differ_in_bits(a: Value, b: Value) -> Value:
    """Unlike `!=`, it tells the two zeros apart, and finds a NaN equal to itself."""
    if not a.dtype.is_float:
        return a != b
    return bit_cast(a, UNSIGNED[a.dtype.bits]) != bit_cast(b, UNSIGNED[b.dtype.bits])


def unify(a: Scalar, b: Scalar, least: DType | None = None) -> tuple[Value, Value]:
    """Both operands in their common type. Two bools become `least`, if it is given."""
    x = value(a, b.dtype if isinstance(b, Value) else None)
    y = value(b, x.dtype)
    if x.dtype is y.dtype and x.dtype is not u1:
        return x, y
    dtype = promote(x.dtype, y.dtype)
    dtype = least if least and dtype is u1 else dtype
    return cast(x, dtype), cast(y, dtype)


def real(x: Scalar) -> Value:
    """`x` as a float."""
    x = value(x)
    return x if x.dtype.is_float else cast(x, Defaults.real)


def select(condition: Scalar, a: Scalar, b: Scalar) -> Value:
    return apply("select", cast(condition, u1), *unify(a, b))


def _arithmetic(name: str) -> Callable[[Scalar, Scalar], Value]:
    return lambda a, b: apply(name, *unify(a, b, Defaults.integer))


def _logical(name: str) -> Callable[[Scalar, Scalar], Value]:
    return lambda a, b: apply(name, *unify(a, b))


def _shift(name: str) -> Callable[[Scalar, Scalar], Value]:
    def shift(a: Scalar, b: Scalar) -> Value:
        x, count = value(a), value(b)
        if x.dtype.is_float or count.dtype.is_float:
            raise KernelTypeError("a shift takes integers")
        dtype = Defaults.integer if x.dtype is u1 else x.dtype
        return apply(name, cast(x, dtype), cast(count, dtype) & constant(dtype, dtype.bits - 1))

    return shift


add, subtract, multiply = _arithmetic("add"), _arithmetic("sub"), _arithmetic("mul")
minimum, maximum = _arithmetic("min"), _arithmetic("max")
shift_left, shift_right = _shift("shl"), _shift("shr")


def divide(a: Scalar, b: Scalar) -> Value:
    x, y = unify(a, b)
    return apply("div", real(x), real(y))


def truncated_divide(a: Scalar, b: Scalar) -> Value:
    """Integer division toward zero. Dividing by zero gives 0, and overflow wraps."""
    x, y = unify(a, b, Defaults.integer)
    zero, one = constant(x.dtype, 0), constant(x.dtype, 1)
    flips = y == -one if x.dtype.kind == "int" else value(False)
    quotient = apply("div", x, select((y == zero) | flips, one, y))
    return select(y == zero, zero, select(flips, -x, quotient))


def floor_divide(a: Scalar, b: Scalar) -> Value:
    x, y = unify(a, b, Defaults.integer)
    if x.dtype.is_float:
        return apply("floor", x / y)
    if (n := y.known) is not None and n > 0 and int(n).bit_count() == 1:
        return x >> (int(n).bit_length() - 1)
    quotient = truncated_divide(x, y)
    inexact = ((x < 0) ^ (y < 0)) & (y != 0) & (quotient * y != x)
    return quotient - cast(inexact, x.dtype)


def modulo(a: Scalar, b: Scalar) -> Value:
    x, y = unify(a, b, Defaults.integer)
    if x.dtype.is_float:
        return x - y * (x // y)
    if (n := y.known) is not None and n > 0:
        if int(n).bit_count() == 1:
            return x & constant(x.dtype, n - 1)
        if 0 <= x.op.low <= x.op.high < n:
            return x
        return narrow(x - y * (x // y), 0, int(n))
    return select(y == 0, constant(x.dtype, 0), x - y * (x // y))


def power(a: Scalar, b: Scalar) -> Value:
    x, y = unify(a, b, Defaults.integer)
    n = y.known
    if n is not None and n < 0 and not x.dtype.is_float:
        raise KernelTypeError("an integer has no negative powers; make the base a float")
    if n is not None and math.isfinite(n) and n == int(n) and (abs(n) <= 64 or not x.dtype.is_float):
        result = constant(x.dtype, 1)
        for bit in bin(abs(int(n)))[2:]:
            result = result * result * x if bit == "1" else result * result
        return 1 / result if n < 0 else result
    if x.dtype.is_float:
        return apply("pow", x, y)
    result = constant(x.dtype, 1)
    for place in range(x.dtype.bits):
        result = select((y >> place) & 1, result * x, result)
        x = x * x
    return select((y < 0) & (abs(unify(a, b)[0]) != 1), constant(x.dtype, 0), result)


def within(index: Value, extent: Scalar) -> Value:
    """Whether `0 <= index < extent`, in one comparison."""
    x, n = unify(index, extent)
    if x.op.low >= 0:
        return x < n
    return cast(x, UNSIGNED[x.dtype.bits]) < cast(n, UNSIGNED[x.dtype.bits])


class Value:
    """A scalar that a kernel computes when it runs."""

    __slots__ = ("_op",)
    __array_ufunc__ = None

    def __init__(self, op: Op) -> None:
        self._op = op

    @property
    def op(self) -> Op:
        return self._op

    @property
    def dtype(self) -> DType:
        return self._op.type

    @property
    def known(self) -> Number | None:
        """The value, if it is a constant."""
        op = self.op
        return op.attr if op.code == "const" else None

    def ready_for(self, dtype: DType) -> Value:
        """The value now, in the form from which it converts best to `dtype`."""
        return Value(self.op)

    def __bool__(self) -> bool:
        raise KernelTypeError("this value is known only when the kernel runs, but a constant is needed here")

    def __index__(self) -> int:
        known = self.known
        return known if isinstance(known, int) else int(bool(self))

    def __neg__(self) -> Value:
        if self.dtype.is_float:
            return apply("neg", self)
        return constant(self.dtype, 0) - self

    def __pos__(self) -> Value:
        return Value(self.op)

    def __invert__(self) -> Value:
        return self ^ constant(self.dtype, -1)

    def __abs__(self) -> Value:
        return apply("fabs", self) if self.dtype.is_float else select(self < 0, -self, self)

    __add__, __radd__ = _method(add), _method(add, flip=True)
    __sub__, __rsub__ = _method(subtract), _method(subtract, flip=True)
    __mul__, __rmul__ = _method(multiply), _method(multiply, flip=True)
    __truediv__, __rtruediv__ = _method(divide), _method(divide, flip=True)
    __floordiv__, __rfloordiv__ = _method(floor_divide), _method(floor_divide, flip=True)
    __mod__, __rmod__ = _method(modulo), _method(modulo, flip=True)
    __pow__, __rpow__ = _method(power), _method(power, flip=True)
    __lshift__, __rlshift__ = _method(shift_left), _method(shift_left, flip=True)
    __rshift__, __rrshift__ = _method(shift_right), _method(shift_right, flip=True)
    __and__ = __rand__ = _method(_logical("and"))
    __or__ = __ror__ = _method(_logical("or"))
    __xor__ = __rxor__ = _method(_logical("xor"))
    __lt__, __gt__ = _method(_logical("lt")), _method(_logical("lt"), flip=True)
    __le__, __ge__ = _method(_logical("le")), _method(_logical("le"), flip=True)
    __eq__, __ne__ = _method(_logical("eq")), _method(_logical("ne"))  # type: ignore[assignment]


COMBINE: dict[str, Callable[[Scalar, Scalar], Value]] = {
    "add": add,
    "mul": multiply,
    "min": minimum,
    "max": maximum,
    "and": _logical("and"),
    "or": _logical("or"),
    "xor": _logical("xor"),
}
"""What each atomic operator computes."""
