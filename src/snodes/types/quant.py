"""Quantised types: numbers of any width, for fields. A kernel reads them as their `compute` type."""

import builtins
import math
import operator
from typing import Any

from snodes.errors import LayoutError
from snodes.frontend.scalars import as_dtype
from snodes.ir.quantised import Fixed, Float, Integer
from snodes.ir.types import UNSIGNED, Defaults, DType, f32, i64

__all__ = ["fixed", "float", "int"]


def _width(name: str, given: Any, least: builtins.int, most: builtins.int) -> builtins.int:
    if not hasattr(given, "__index__") or not least <= operator.index(given) <= most:
        raise LayoutError(f"`{name}` must be a whole number from {least} to {most}, not {given!r}")
    return operator.index(given)


def _real(compute: Any) -> DType:
    dtype = as_dtype(Defaults.real if compute is None else compute)
    if not dtype.is_float or dtype.computed is not dtype:
        raise LayoutError(f"`compute` must be f32 or f64, not {dtype}")
    return dtype


def int(bits: Any, signed: bool = True, compute: Any = None) -> DType:
    """An integer of 1 to 64 bits."""
    bits = _width("bits", bits, 1, 64)
    usual = Defaults.integer if bits <= 32 else i64
    dtype = as_dtype(compute) if compute is not None else usual if signed else UNSIGNED[usual.bits]
    if not dtype.is_integer or dtype.computed is not dtype or dtype.bits < bits:
        raise LayoutError(f"`compute` must be an integer type of at least {bits} bits, not {dtype}")
    return Integer(bits, bool(signed), dtype)


def fixed(
    bits: Any, signed: bool = True, max_value: Any = 1.0, compute: Any = None, scale: Any = None
) -> DType:
    """A real number in equal steps, up to but not including `max_value`. Or `scale` gives the step."""
    bits, dtype = _width("bits", bits, 1, 62), _real(compute)
    name, given = ("max_value", max_value) if scale is None else ("scale", scale)
    step = builtins.float(given) if hasattr(given, "__float__") else math.nan
    step /= 2 ** (bits - bool(signed)) if scale is None else 1
    most = 2.0 ** (126 if dtype is f32 else 1022)
    if not (step >= 1 / most and step * 2**bits <= most):
        raise LayoutError(f"`{name}` must be a positive number well within an {dtype}'s range, not {given!r}")
    return Fixed(bits, step, bool(signed), dtype)


def float(exp: Any, frac: Any, signed: bool = True, compute: Any = None) -> DType:
    """A floating-point number with `exp` bits of exponent, and `frac` bits for its digits and its sign."""
    sign = bool(signed)
    return Float(_width("exp", exp, 1, 8), _width("frac", frac, 1 + sign, 23 + sign), sign, _real(compute))
