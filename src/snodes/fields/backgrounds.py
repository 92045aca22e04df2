"""Checks the value that a field reads where nothing was written."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from snodes.errors import KernelTypeError, LayoutError
from snodes.frontend.compound import MatrixType, Struct, StructType, Type
from snodes.frontend.matrix import Matrix, is_sequence
from snodes.ir.builder import Builder
from snodes.ir.small import Small
from snodes.ir.types import DType, Number
from snodes.ir.values import NUMBERS, constant


def _checked(dtype: DType, given: Any) -> Number:
    if not isinstance(given := given[()] if isinstance(given, np.ndarray) else given, NUMBERS):
        raise LayoutError(f"a background is made of numbers, not {given!r}")
    if repr(number := given.item() if isinstance(given, np.generic) else given) == "0":
        return 0
    if isinstance(number, int) and abs(number) > sys.float_info.max:
        raise LayoutError(f"no field can hold a background of {number.bit_length()} bits")
    held, is_finite = dtype.wrap(number), math.isfinite(number)
    fits = (math.isfinite(held), held == 0) == (is_finite, number == 0) if dtype.is_float else held == number
    if isinstance(dtype, Small) and not (math.isnan(number) and math.isnan(held)):
        with Builder():
            fits = fits and bool(dtype.fits(constant(dtype.computed, number)).known)
    if not fits:
        raise LayoutError(f"a field of {dtype} cannot hold the background {given!r}")
    return dtype.computed.wrap(number)


def scalar_backgrounds(kind: Type, given: Any) -> Iterator[Number]:
    """One number stands for all the entries, and a struct's members that are left out are zero."""
    if isinstance(kind, DType):
        yield _checked(kind, given)
        return
    if isinstance(kind, StructType) and isinstance(given, dict | Struct):
        given = dict.fromkeys(kind.members, 0) | (given._members if isinstance(given, Struct) else given)
    try:
        if isinstance(kind, MatrixType) and is_sequence(given):
            given = Matrix(given)  # Or `split` would convert the entries before they are checked.
        parts = kind.split(given)
    except KernelTypeError as error:
        raise LayoutError(f"this background does not fit a field of {kind}: {error.message}") from None
    for part, each in zip(kind.parts(), parts, strict=True):
        yield from scalar_backgrounds(part, each)
