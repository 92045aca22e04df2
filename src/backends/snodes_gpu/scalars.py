"""Numbers and arithmetic as HIP C++."""

import math
import struct

from snodes.ir.intrinsics import INTRINSICS, spelling
from snodes.ir.types import UNSIGNED, DType, Number, f32, i32, u32, u64


def literal(dtype: DType, number: Number) -> str:
    if not dtype.is_float:
        return str(number) if dtype is i32 and number >= 0 else f"(({dtype}){number % 2**64}ull)"
    if math.isfinite(number):
        return f"({float(number)!r}{'f' * (dtype is f32)})"
    bits = int.from_bytes(struct.pack("<" + dtype.code, number), "little")
    return f"bit_cast<{dtype}>(({UNSIGNED[dtype.bits]}){bits}ull)"


def spelt(name: str, dtype: DType, *operands: str) -> str:
    template = spelling(INTRINSICS[name].hip, dtype)
    assert template is not None
    return template.format(*operands, T=dtype, U=u64 if dtype.bits == 64 else u32, f="f" * (dtype is f32))
