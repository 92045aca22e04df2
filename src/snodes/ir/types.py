"""Scalar types, and how two of them combine."""

import math
import struct
from typing import Any, Literal

import numpy as np

Kind = Literal["int", "uint", "float", "bool", "pointer"]
Number = int | float


class DType:
    """A scalar type. There is one object for each, so they compare by identity."""

    def __init__(self, name: str, kind: Kind, bits: int, code: str) -> None:
        self.name, self.kind, self.bits = name, kind, bits
        self.code = code
        """The type's letter in `struct` and NumPy."""
        self.size = max(bits // 8, 1)
        self.numpy: np.dtype[Any] = np.dtype(code)
        self.is_float = kind == "float"
        self.is_integer = kind in ("int", "uint")
        self.low: int = -(1 << (bits - 1)) if kind == "int" else 0
        self.high: int = self.low + (1 << bits) - 1
        self.computed: DType = self
        """The type of its values in a kernel. Only those of `small.py` have another."""
        self.in_numpy: DType = self
        """The type of the arrays that `to_numpy` gives."""

    def __repr__(self) -> str:
        return self.name

    to_string = __repr__

    def __reduce__(self) -> str:
        return self.name

    def __call__(self, value: Any) -> Any:
        return self.wrap(value.item() if isinstance(value, np.generic) else value)

    def wrap(self, value: Number) -> Number:
        """The value of this type that `value` becomes. Integers wrap; floats round or saturate."""
        if self.is_float:
            try:
                rounded: float = struct.unpack(self.code, struct.pack("=" + self.code, value))[0]
            except OverflowError:
                return math.inf if value > 0 else -math.inf
            return rounded
        if self.kind == "bool":
            return int(value != 0)
        if isinstance(value, float):
            return 0 if math.isnan(value) else int(min(max(value, self.low), self.high))
        return (value - self.low) % (1 << self.bits) + self.low

    def rounded(self, x: Any) -> Any:
        """As `wrap`, for a kernel's value of the `computed` type."""
        return x


u1 = DType("u1", "bool", 1, "?")
i8 = DType("i8", "int", 8, "b")
i16 = DType("i16", "int", 16, "h")
i32 = DType("i32", "int", 32, "i")
i64 = DType("i64", "int", 64, "q")
u8 = DType("u8", "uint", 8, "B")
u16 = DType("u16", "uint", 16, "H")
u32 = DType("u32", "uint", 32, "I")
u64 = DType("u64", "uint", 64, "Q")
f32 = DType("f32", "float", 32, "f")
f64 = DType("f64", "float", 64, "d")
pointer = DType("pointer", "pointer", 64, "Q")
void = DType("void", "pointer", 64, "Q")
u1.__doc__ = "A bool."
f32.__doc__, f64.__doc__ = "A float of 32 bits, with about 7 digits.", "A float of 64 bits, with about 16."
for _each in (i8, i16, i32, i64, u8, u16, u32, u64):
    _each.__doc__ = f"An integer of {_each.bits} bits, from {_each.low:,} to {_each.high:,}."

SCALARS = (u1, i8, i16, i32, i64, u8, u16, u32, u64, f32, f64)
UNSIGNED = {8: u8, 16: u16, 32: u32, 64: u64}


class Defaults:
    """What `int` and `float` mean. `init` sets them."""

    integer = i32
    real = f32


def in_memory(dtype: DType) -> DType:
    """A bool is stored as a byte."""
    return u8 if dtype is u1 else dtype


def promote(a: DType, b: DType) -> DType:
    """The type of a sum: a float beats an integer, then the wider wins, then the unsigned."""
    return max(a, b, key=lambda t: (t.is_float, t.bits, t.kind == "uint"))
