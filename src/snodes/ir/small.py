"""Small types, which are stored in fewer bits than they are computed in, and the two halves among them.

No value in the IR has a small type. A store turns a value into a *code*, and a load turns it back.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snodes.ir.builder import Builder, current
from snodes.ir.optimisations import applies
from snodes.ir.types import SCALARS, DType, Kind, Number, f32, i32, u16, u32
from snodes.ir.values import Value, bit_cast, cast, constant, select

word = partial(constant, u32)
MAGNITUDE, INFINITY, FRACTION_BITS = 0x7FFF_FFFF, 0x7F80_0000, 23
"""Of an f32."""


class Small(DType):
    def __init__(self, name: str, kind: Kind, bits: int, computed: DType) -> None:
        super().__init__(name, kind, bits, computed.code)
        self.computed = self.in_numpy = computed
        self.size = max(1 << (bits - 1).bit_length(), 8) // 8

    def encode(self, x: Value) -> Value:
        """The code of a value of the computed type: a u32 or a u64, with nothing past its `bits`."""
        raise NotImplementedError

    def decode(self, code: Value) -> Value:
        """A code of zero gives zero."""
        raise NotImplementedError

    def fits(self, x: Value) -> Value:
        """Whether storing the value only rounds it."""
        raise NotImplementedError

    def rounded(self, x: Value) -> Value:
        return self.decode(self.encode(x))

    def wrap(self, value: Number) -> Number:
        with Builder():
            known = self.rounded(constant(self.computed, value)).known
        return math.nan if known is None else known


class Half(Small):
    """Rounds to the nearest, a tie to even, and overflows to an infinity."""

    def __init__(self, name: str, digits: int, in_arrays: np.dtype[Any]) -> None:
        super().__init__(name, "float", 16, f32)
        self.digits, self.numpy = digits, in_arrays
        self.in_numpy = self if in_arrays.kind == "f" else f32

    def fits(self, x: Value) -> Value:
        infinity = constant(f32, math.inf)
        return (abs(self.rounded(x)) != infinity) | (abs(x) == infinity)

    def wrap(self, value: Number) -> Number:
        return float(widened(narrowed(np.array(f32.wrap(value), np.float32), self)))


class _Binary16(Half):
    """A sign, five bits of exponent and ten of fraction."""

    def encode(self, x: Value) -> Value:
        if applies("halves", x.known is None):
            return cast(Value(current().pure("to_half", u16, (x.op,))), u32)
        bits = bit_cast(x, u32)
        size = bits & word(MAGNITUDE)
        normal = (size + word(0xFFF - (112 << FRACTION_BITS)) + ((size >> 13) & word(1))) >> 13
        tiny = bit_cast(abs(x) + constant(f32, 0.5), u32) & word(0x7FF)  # The sum rounds to steps of 2**-24.
        code = select(size < word(113 << FRACTION_BITS), tiny, normal)
        code = select(size >= word(143 << FRACTION_BITS), word(0x7C00), code)
        return select(size > word(INFINITY), word(0x7E00), code) | ((bits >> 16) & word(0x8000))

    def decode(self, code: Value) -> Value:
        if applies("halves", code.known is None):
            return Value(current().pure("from_half", f32, (cast(code, u16).op,)))
        size = code & word(0x7FFF)
        tiny = bit_cast(cast(cast(size, i32), f32) * constant(f32, 2.0**-24), u32)
        bits = (size << 13) + select(size >= word(0x7C00), word(224), word(112)) * word(1 << FRACTION_BITS)
        return bit_cast(select(size < word(0x400), tiny, bits) | ((code >> 15) << 31), f32)


class _Brain16(Half):
    """The upper half of an f32."""

    def encode(self, x: Value) -> Value:
        bits = bit_cast(x, u32)
        return select(x == x, bits + word(0x7FFF) + ((bits >> 16) & word(1)), bits | word(0x40_0000)) >> 16

    def decode(self, code: Value) -> Value:
        return bit_cast(code << 16, f32)


f16 = _Binary16("f16", 11, np.dtype(np.float16))
bf16 = _Brain16("bf16", 8, np.dtype([("bfloat16", np.uint16)]))
"""NumPy has no such type, so an array of its bits is marked by the name of their one member."""
f16.__doc__ = "A float that is stored in 16 bits, with about 3 digits, up to 65,504."
bf16.__doc__ = "A float that is stored in 16 bits, with about 2 digits and the range of `f32`."

ARRAY_TYPES = (*SCALARS, f16, bf16)


def from_numpy(dtype: np.dtype[Any]) -> DType | None:
    """The type with the same values as `dtype`, whatever its byte order."""
    if dtype.kind == "V":  # The package ml_dtypes adds one of this name.
        return bf16 if dtype == bf16.numpy or dtype.name == "bfloat16" else None
    return next((t for t in ARRAY_TYPES if (t.numpy.kind, t.size) == (dtype.kind, dtype.itemsize)), None)


def widened(array: NDArray[Any]) -> NDArray[Any]:
    """An array of bf16 as one of f32. Any other stays as it is."""
    if array.dtype.kind != "V" or from_numpy(array.dtype) is not bf16:
        return array
    return np.asarray(array.view(np.uint16).astype(np.uint32) << np.uint32(16)).view(np.float32)


def narrowed(array: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """An array of real numbers as one of halves, in C order."""
    with np.errstate(all="ignore"):
        if dtype is f16:
            return np.require(array, np.float16, ["C", "A"])
        values = np.array(array, np.float32, order="C", ndmin=1)
    bits = values.view(np.uint32)
    codes = np.where(np.isnan(values), bits | 0x40_0000, bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return codes.astype(np.uint16).view(bf16.numpy).reshape(array.shape)
