"""Scalar operations that stay in Python for Python numbers, and otherwise emit IR."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from snodes.errors import KernelSyntaxError, KernelTypeError, RunError
from snodes.frontend import watch
from snodes.frontend.watch import Hidden, is_host, on_host
from snodes.ir import types, values
from snodes.ir.builder import building
from snodes.ir.intrinsics import INTRINSICS
from snodes.ir.small import from_numpy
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
        found = from_numpy(np.dtype(name))
    if found is None:
        raise KernelTypeError(f"{name!r} is not a scalar type")._also(KernelSyntaxError, RunError, ValueError)
    return found


def plain(number: Any) -> Any:
    return number.item() if isinstance(number, np.generic) else number


def _typed(operands: Sequence[Any]) -> Sequence[Any]:
    """With each hidden number in the type that a constant would take beside the last two operands."""
    beside = next((x.dtype for x in operands[-2:] if isinstance(x, Value) and not is_host(x)), None)
    return [x.beside(beside) if isinstance(x, Hidden) else x for x in operands]


def dual(host: Function, device: Function, typed: Function = _typed) -> Function:
    def function(*operands: Any) -> Any:
        if all(map(is_host, operands)):
            return on_host(host, *operands)
        return device(*typed(operands))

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

    def device(a: Any, b: Any) -> Any:
        if isinstance(b, Hidden):
            return b.__rpow__(a)
        return python(value(a) if is_host(a) and not isinstance(b, Value) else a, b)

    def typed(operands: Sequence[Any]) -> Sequence[Any]:
        return operands if python is operator.pow and isinstance(operands[1], Hidden) else _typed(operands)

    return dual(host, device, typed)


def _shift(python: Function) -> Function:
    return dual(
        lambda a, b: python(plain(a), b if 0 <= b < 64 else b % Defaults.integer.bits),
        python,
        lambda operands: [x.beside(None) if isinstance(x, Hidden) else x for x in operands],
    )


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
invert = dual(watch.invert, operator.invert)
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


def _present(x: Any) -> Any:
    """Only for its type, which is all that stays the same in a hidden number."""
    return x.compute() if isinstance(x, Hidden) else x


def uniform(entries: list[Any]) -> list[Any]:
    """The entries in one type. Python numbers stay so if all of them are."""
    known = [x.dtype for x in entries if isinstance(x, Value) and not isinstance(x, Hidden)]
    if not known:
        if not all(map(is_host, entries)):
            strange = next(x for x in entries if not is_host(x))
            raise KernelTypeError(f"expected a number, not {type(strange).__name__}")
        present = [plain(_present(x)) for x in entries]
        convert = float if any(isinstance(x, float) for x in present) else plain
        return [x if type(_present(x)) is float else on_host(convert, x) for x in entries]
    widest = functools.reduce(promote, known)
    dtype = functools.reduce(promote, (value(_present(x), widest).dtype for x in entries))
    return [values.cast(x, dtype) for x in entries]


def is_real(x: Any) -> bool:
    return x.dtype.is_float if isinstance(x, Value) else isinstance(x, float | np.floating)
