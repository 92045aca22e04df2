"""Scalar operations that stay in Python for Python numbers, and otherwise emit IR."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from snodes.errors import KernelTypeError
from snodes.frontend.watch import is_host, on_host
from snodes.ir import types, values
from snodes.ir.builder import building
from snodes.ir.intrinsics import INTRINSICS
from snodes.ir.types import Defaults, DType, f64, promote
from snodes.ir.values import Value, value

Function = Callable[..., Any]


def as_dtype(name: Any) -> DType:
    """Accepts `int`, `float`, `bool` and NumPy's types too."""
    if isinstance(name, DType):
        return name
    found = (
        Defaults.integer
        if name is int
        else Defaults.real
        if name is float
        else types.u1
        if name is bool
        else None
    )
    if isinstance(name, np.dtype) or (isinstance(name, type) and issubclass(name, np.number | np.bool_)):
        found = types.from_numpy(np.dtype(name))
    if found is None:
        raise KernelTypeError(f"{name!r} is not a scalar type")
    return found


def plain(number: Any) -> Any:
    return number.item() if isinstance(number, np.generic) else number


def dual(host: Function, device: Function) -> Function:
    def function(*operands: Any) -> Any:
        if all(map(is_host, operands)):
            return on_host(host, *operands)
        return device(*operands)

    return function


def _total(python: Function) -> Function:
    """Where Python raises or gives a complex number, a kernel's constants follow the kernel's rules."""

    def host(a: Any, b: Any) -> Any:
        a, b = plain(a), plain(b)
        try:
            if not isinstance(result := python(a, b), complex):
                return result
        except (ZeroDivisionError, OverflowError):
            if python in (operator.floordiv, operator.mod) and isinstance(a + b, int):
                return 0
        with np.errstate(all="ignore"):
            return float(python(np.float64(a), np.float64(b)))

    return dual(host, lambda a, b: python(value(a) if is_host(a) and not isinstance(b, Value) else a, b))


def _shift(python: Function) -> Function:
    return dual(lambda a, b: python(plain(a), b if 0 <= b < 64 else b % Defaults.integer.bits), python)


BINARY: dict[str, Function] = {
    **{
        name: _total(getattr(operator, name))
        for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
    },
    **{
        name: dual(*[getattr(operator, f"__{name}__")] * 2)
        for name in ["and", "or", "xor", "eq", "ne", "lt", "le", "gt", "ge"]
    },
    "lshift": _shift(operator.lshift),
    "rshift": _shift(operator.rshift),
}
add, sub, mul = BINARY["add"], BINARY["sub"], BINARY["mul"]
negate, absolute = dual(operator.neg, operator.neg), dual(abs, abs)
invert = dual(lambda x: not x if isinstance(x, bool) else ~x, operator.invert)
truth = dual(bool, lambda x: values.cast(x, types.u1))
logical_not = dual(operator.not_, lambda x: ~values.cast(x, types.u1))
select = dual(lambda condition, a, b: uniform([a, b])[0 if condition else 1], values.select)
minimum = dual(lambda a, b: min(uniform([a, b])) if a == a else b, values.minimum)
maximum = dual(lambda a, b: max(uniform([a, b])) if a == a else b, values.maximum)


def total(terms: Iterable[Any]) -> Any:
    return functools.reduce(add, terms)


def real_function(name: str) -> Function:
    def device(*operands: Any) -> Value:
        return values.apply(
            name, *map(values.real, values.unify(*operands) if len(operands) > 1 else operands)
        )

    return dual(lambda *operands: INTRINSICS[name].evaluate(f64, *operands), device)


sqrt, rsqrt = real_function("sqrt"), real_function("rsqrt")


def cast(x: Any, dtype: DType) -> Any:
    if building():
        return values.cast(x, dtype)
    if not is_host(x):
        raise KernelTypeError(f"expected a number, not {type(x).__name__}")
    return dtype(x)


def uniform(entries: list[Any]) -> list[Any]:
    """The entries in one type. Python numbers stay so if all of them are."""
    known = [x.dtype for x in entries if isinstance(x, Value)]
    if not known:
        if not all(map(is_host, entries)):
            strange = next(x for x in entries if not is_host(x))
            raise KernelTypeError(f"expected a number, not {type(strange).__name__}")
        entries = list(map(plain, entries))
        return list(map(float, entries)) if any(isinstance(x, float) for x in entries) else entries
    widest = functools.reduce(promote, known)
    dtype = functools.reduce(promote, (value(x, widest).dtype for x in entries))
    return [values.cast(x, dtype) for x in entries]


def is_real(x: Any) -> bool:
    return x.dtype.is_float if isinstance(x, Value) else isinstance(x, float | np.floating)
