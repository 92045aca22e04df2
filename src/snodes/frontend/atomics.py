"""Turns `x op= y`, for operands of any two types, into an atomic operation in the type of `x`."""

from __future__ import annotations

from typing import Any

from snodes.errors import KernelTypeError
from snodes.frontend import scalars
from snodes.frontend.references import Reference
from snodes.frontend.warn import warn
from snodes.ir.statements import Variable, otherwise, when
from snodes.ir.types import DType, promote, u1
from snodes.ir.values import COMBINE, Value, cast, constant, maximum, minimum, select, subtract, value

_PLAIN = COMBINE | {"sub": subtract}
_ON_BOOLS = {"add": "or", "sub": "xor", "mul": "and", "min": "and", "max": "or"}
"""A bool is stored as a byte, which arithmetic would take past 1."""


def combine(target: Reference, operator: str, operand: Any) -> Value:
    """Gives the old value."""
    dtype = target.dtype
    if dtype.is_float and operator in ("and", "or", "xor"):
        raise KernelTypeError(f"`{operator}` does not take {dtype} operands")
    if dtype is u1:
        return _combine_bool(target, operator, value(operand))
    if target.local is not None:
        target.local.check_fit(operand)
    if dtype.is_integer:
        operand = _as_integer(target, operator, operand)
    if operator != "sub":
        return target.modify(operator, operand)
    return target.modify("add", -cast(operand, dtype))


def _as_integer(target: Reference, operator: str, operand: Any) -> Value:
    dtype, given = target.dtype, value(operand, target.dtype)
    if not given.dtype.is_float:
        return _clamped(given, dtype) if operator in ("min", "max") else cast(operand, dtype)
    if operator in ("min", "max"):
        return cast(operand, dtype)
    is_fraction = given.known is not None and given.known % 1 != 0
    if target.local is None and (is_fraction or (operator == "mul" and given.known is None)):
        warn(f"this float is truncated to an {dtype} before it is applied")
    if dtype.kind == "uint":  # A negative float would become 0, where a negative integer wraps.
        return select(given < 0, -cast(scalars.negate(operand), dtype), cast(operand, dtype))
    return cast(operand, dtype)


def _clamped(x: Value, dtype: DType) -> Value:
    """A limit that wrapped would be another limit."""
    common = promote(x.dtype, dtype)
    if common is not dtype:
        x = minimum(cast(x, common), constant(common, min(dtype.high, common.high)))
        x = maximum(x, constant(common, max(dtype.low, common.low)))
    return cast(x, dtype)


def _combine_bool(target: Reference, operator: str, operand: Value) -> Value:
    if operand.dtype.is_float and operator in ("and", "or", "xor"):
        operand = cast(operand, u1)
    if target.local is not None and not target.local.is_contended:
        before = Value(target.op)
        target.set(_PLAIN[operator](before, operand))  # It warns if a count outgrows the bool.
        return before
    if operand.dtype is u1 or operand.known in (0, 1):
        return target.modify(_ON_BOOLS.get(operator, operator), cast(operand, u1))
    # Whatever the operand, it sets the bool, clears it, flips it or leaves it.
    from_false, from_true = (cast(_PLAIN[operator](value(x), operand), u1) for x in (False, True))
    old = Variable(False)
    with when(from_false != from_true):
        old.set(target.modify("xor", from_false))
    with otherwise():
        with when(from_true):
            old.set(target.modify("or", True))
        with otherwise():
            old.set(target.modify("and", False))
    return old.get()
