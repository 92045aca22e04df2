"""Integers, fixed-point numbers and floats of any width. They round as Taichi's do."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from snodes.ir.small import FRACTION_BITS, INFINITY, MAGNITUDE, Small, word
from snodes.ir.types import SCALARS, DType, Kind, f32, i32, i64, u32, u64
from snodes.ir.values import Value, apply, bit_cast, cast, constant, maximum, minimum, select, value

_BIAS = 127


def _ones(bits: int) -> int:
    return (1 << bits) - 1


class Quantised(Small):
    """Two that were made alike are equal."""

    def __init__(self, text: str, kind: Kind, bits: int, signed: bool, computed: DType, *given: Any) -> None:
        options = ", signed=False" * (not signed) + f", compute={computed}" * (computed.bits != 32)
        super().__init__(f"quant.{text}{options})", kind, bits, computed)
        self.signed, self._given = signed, (*given, signed, computed)

    def __reduce__(self) -> Any:
        return type(self), self._given

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantised) and self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return hash(self.name)


class Integer(Quantised):
    """Two's complement, which wraps."""

    def __init__(self, bits: int, signed: bool, computed: DType) -> None:
        super().__init__(f"int({bits}", "int" if signed else "uint", bits, signed, computed, bits)
        self.narrowest = next(x for x in SCALARS if (x.kind, x.size) == (self.kind, self.size))
        """The plain type that holds all its values."""

    def encode(self, x: Value) -> Value:
        code = u32 if self.bits <= 32 else u64
        return cast(x, code) & constant(code, _ones(self.bits))

    def decode(self, code: Value) -> Value:
        if self.signed:
            spare = code.dtype.bits - self.bits
            code = cast(code << spare, i32 if code.dtype is u32 else i64) >> spare
        return cast(code, self.computed)

    def fits(self, x: Value) -> Value:
        return (self.rounded(x) == x) & ((x >= constant(x.dtype, 0)) | self.signed)


class Fixed(Quantised):
    """A whole number of steps, each of `scale`. A tie rounds away from zero, and the number wraps."""

    def __init__(self, bits: int, scale: float, signed: bool, computed: DType) -> None:
        super().__init__(f"fixed({bits}, scale={scale!r}", "float", bits, signed, computed, bits, scale)
        self.scale, self.digits = scale, Integer(bits, signed, i32 if bits <= 30 else i64)

    def steps(self, x: Value) -> Value:
        scaled = apply("rounded_mul", x, constant(x.dtype, 1 / self.scale))
        half = constant(x.dtype, 0.5)
        return cast(scaled + select(x < constant(x.dtype, 0), -half, half), self.digits.computed)

    def encode(self, x: Value) -> Value:
        return self.digits.encode(self.steps(x))

    def decode(self, code: Value) -> Value:
        steps = cast(self.digits.decode(code), self.computed)
        return apply("rounded_mul", steps, constant(self.computed, self.scale))

    def fits(self, x: Value) -> Value:
        return self.digits.fits(self.steps(x)) & (x == x)


class Float(Quantised):
    """From the lowest bit: digits, an exponent, and any sign. `frac` counts the digits and the sign.

    A tie rounds away from zero. What is too small becomes zero, and what is too large the largest number.
    Only with eight bits of exponent are there infinities and NaN.
    """

    def __init__(self, exp: int, frac: int, signed: bool, computed: DType) -> None:
        super().__init__(f"float({exp}, {frac}", "float", exp + frac, signed, computed, exp, frac)
        self.exp, self.frac, self.digits = exp, frac, frac - signed
        self.unused_exponents = _BIAS - _ones(exp - 1)
        """How many of an f32's exponents, from the lowest up, it lacks."""

    def _magnitude(self, x: Value) -> Value:
        """Its exponent and digits, which may be out of range either way."""
        size, dropped = bit_cast(cast(x, f32), u32) & word(MAGNITUDE), FRACTION_BITS - self.digits
        rounded = cast((size + word(1 << dropped >> 1)) >> dropped, i32)
        return rounded - constant(i32, self.unused_exponents << self.digits)

    def encode(self, x: Value) -> Value:
        size = self._magnitude(x)
        code = cast(minimum(size, constant(i32, _ones(self.exp + self.digits))), u32)
        if self.signed:
            code |= cast(x < constant(x.dtype, 0), u32) << self.exp + self.digits
        code = select(size < constant(i32, 1 << self.digits), word(0), code)
        return select(x == x, code, word(_ones(self.exp + self.digits) if self.exp == 8 else 0))

    def decode(self, code: Value) -> Value:
        size = code & word(_ones(self.exp + self.digits))
        bits = (size << FRACTION_BITS - self.digits) + word(self.unused_exponents << FRACTION_BITS)
        if self.signed:
            bits |= (code >> self.exp + self.digits) << 31
        return cast(bit_cast(select(size == word(0), word(0), bits), f32), self.computed)

    def fits(self, x: Value) -> Value:
        most = _ones(self.exp + self.digits) - (1 << self.digits) * (self.exp == 8)
        is_held = (x == x) & (self._magnitude(x) <= constant(i32, most))
        is_held |= ~(abs(x) < constant(x.dtype, math.inf)) & (self.exp == 8)
        return is_held & (~(x < constant(x.dtype, 0)) | self.signed)


def encode_shared(kinds: Sequence[Float], xs: Sequence[Value]) -> tuple[Value, list[Value]]:
    """The exponent of the largest, and each one's sign and digits, which here include the leading one."""
    lacking = kinds[0].unused_exponents
    largest = min(((lacking + (1 << kinds[0].exp)) << FRACTION_BITS), INFINITY) - 1
    sizes = [
        select(x == x, minimum(bit_cast(cast(x, f32), u32) & word(MAGNITUDE), word(largest)), word(0))
        for x in xs
    ]
    top = functools.reduce(maximum, sizes) >> FRACTION_BITS
    is_zero, codes = top <= word(lacking), []
    for kind, x, size in zip(kinds, xs, sizes, strict=True):
        whole = (size & word(_ones(FRACTION_BITS))) | word(1 << FRACTION_BITS)
        dropped = minimum(top - (size >> FRACTION_BITS) + word(FRACTION_BITS - kind.digits), word(31))
        digits = minimum(((whole >> dropped) + word(1)) >> 1, word(_ones(kind.digits)))
        digits = select(is_zero | (size >> FRACTION_BITS == word(0)), word(0), digits)
        is_negative = (x < constant(x.dtype, 0)) & (digits != word(0)) if kind.signed else value(False)
        codes.append(digits | cast(is_negative, u32) << kind.digits)
    return select(is_zero, word(0), top - word(lacking)), codes


def decode_shared(kind: Float, exponent: Value, code: Value) -> Value:
    digits = cast(cast(code & word(_ones(kind.digits)), i32), f32) * constant(f32, 2.0 ** (1 - kind.digits))
    power = ((exponent + word(kind.unused_exponents)) << FRACTION_BITS) | ((code >> kind.digits) << 31)
    return cast(digits * bit_cast(power, f32), kind.computed)
