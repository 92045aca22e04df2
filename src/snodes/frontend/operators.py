"""What Python's operators mean in a kernel, on constants, hidden numbers and run-time values."""

from __future__ import annotations

import ast
import operator
from typing import Any

import numpy as np

from snodes.errors import KernelTypeError
from snodes.frontend import lookups, ops, plain, scalars, text
from snodes.frontend.loops import Range
from snodes.frontend.matrix import Matrix, elementwise
from snodes.frontend.watch import hidden_in, is_host, on_host
from snodes.ir.values import NUMBERS, Value

OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.MatMult: "matmul",
    ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip
_UNARY = {
    ast.USub: scalars.negate,
    ast.UAdd: lambda x: x,
    ast.Invert: scalars.invert,
    ast.Not: scalars.logical_not,
}


def _is_numeric(thing: Any) -> bool:
    return isinstance(thing, Value | Matrix) or is_host(thing)


def _identical(a: Any, b: Any) -> Any:
    if is_host(a) and is_host(b):
        return on_host(operator.is_, a, b)
    if type(a) is type(b) and (hidden_in(a) or hidden_in(b)):
        raise KernelTypeError(
            "only a constant has an identity"
        )  # The kernel is then compiled with constants.
    return a is b


def _contained(a: Any, b: Any) -> Any:
    if plain.has_run_time_values(a) and isinstance(a, Value):
        return ops.BUILTINS[any]([binary("eq", a, each) for each in b])
    if isinstance(b, Range) and not plain.has_run_time_values(a):
        return plain.call(operator.contains, b[:], a)
    return plain.call(operator.contains, b, a)


def _is_pythons(a: Any, b: Any) -> bool:
    """Whether an operator on these is a user's method, or NumPy's."""
    if isinstance(a, Matrix) or isinstance(b, Matrix):
        plain.notice(a, b)
        return False
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return not plain.has_run_time_values([a, b])
    return any(plain.is_users(x) and not isinstance(x, NUMBERS) for x in (a, b))


def binary(name: str, a: Any, b: Any) -> Any:
    if name == "mod" and isinstance(a, str):
        return text.percent(a, b)
    if _is_pythons(a, b):
        return plain.call(getattr(operator, f"__{name}__"), a, b)
    if name == "matmul" and isinstance(b, Matrix):
        return Matrix(a) @ b if isinstance(a, list | tuple | np.ndarray) else a @ b
    if name != "matmul" and (
        (_is_numeric(a) and _is_numeric(b))
        or any(isinstance(x, Value | Matrix) and isinstance(y, np.ndarray) for x, y in ((a, b), (b, a)))
    ):
        return elementwise(scalars.BINARY[name])(a, b)
    return getattr(operator, f"__{name}__")(a, b)


def condition(thing: Any) -> Any:
    """A bool, known now or when the kernel runs."""
    plain.notice(thing)
    thing = plain.pinned(thing) if lookups.is_hidden_array(thing) else thing
    return scalars.truth(thing) if isinstance(thing, Value) else bool(thing)


def unary(kind: ast.unaryop, operand: Any) -> Any:
    if isinstance(kind, ast.Not) and not _is_numeric(operand):
        return not condition(operand)
    if not isinstance(operand, NUMBERS):
        plain.notice(operand)
    return elementwise(_UNARY[type(kind)])(operand)


def compare(kind: ast.cmpop, a: Any, b: Any) -> Any:
    if type(kind) in OPERATORS:
        return binary(OPERATORS[type(kind)], a, b)
    found = _identical(a, b) if isinstance(kind, ast.Is | ast.IsNot) else _contained(a, b)
    return found if isinstance(kind, ast.Is | ast.In) else scalars.logical_not(found)
