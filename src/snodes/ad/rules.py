"""The derivative of each intrinsic. Forward and reverse mode both use these, so they agree."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from snodes.ir.nodes import Op
from snodes.ir.values import Value, apply, cast, constant, select


def takes_first(code: str, a: Value, b: Value) -> Value:
    """Of `min` or `max`. A tie goes to the second operand, as in Taichi."""
    return (a < b if code == "min" else a > b) | (b != b)


def _either(first: Value) -> tuple[Value, Value]:
    return first, ~first


def _root(result: Value, _: Value) -> tuple[Value]:
    """It is 0 at 0, so that the length of a zero vector has a gradient."""
    return (select(result == 0, 0, 1 / (2 * result)),)


SLOPES: dict[str, Callable[..., Sequence[Any]]] = {
    "add": lambda r, a, b: (1, 1),
    "sub": lambda r, a, b: (1, -1),
    "neg": lambda r, a: (-1,),
    "convert": lambda r, a: (1,),
    "like": lambda r, a, b: (0, 1),
    **dict.fromkeys(("mul", "rounded_mul"), lambda r, a, b: (b, a)),
    "div": lambda r, a, b: (1 / b, -r * (1 / b)),
    "reciprocal": lambda r, a: (-r * r,),
    "min": lambda r, a, b: _either(takes_first("min", a, b)),
    "max": lambda r, a, b: _either(takes_first("max", a, b)),
    "select": lambda r, condition, a, b: (0, *_either(condition)),
    "fabs": lambda r, a: (cast(a > 0, a.dtype) - cast(a < 0, a.dtype),),
    **dict.fromkeys(("sqrt", "quick_sqrt"), _root),
    "rsqrt": lambda r, a: (-r * r * r / 2,),
    **dict.fromkeys(("exp", "quick_exp"), lambda r, a: (r,)),
    "log": lambda r, a: (1 / a,),
    "sin": lambda r, a: (apply("cos", a),),
    "cos": lambda r, a: (-apply("sin", a),),
    "tan": lambda r, a: (1 + r * r,),
    "tanh": lambda r, a: (1 - r * r,),
    "asin": lambda r, a: (apply("rsqrt", 1 - a * a),),
    "acos": lambda r, a: (-apply("rsqrt", 1 - a * a),),
    "atan2": lambda r, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "pow": lambda r, a, b: (
        select(b == 0, 0, b * apply("pow", a, b - 1)),
        select(a == 0, 0, r * apply("log", a)),
    ),
}
"""Given the result and the operands: for each operand a factor, or a condition under which that is 1."""
STEPS = ("floor", "ceil", "round")
"""Their derivative is zero."""
_MAY_NOT_BE_FINITE = frozenset(SLOPES) - {
    *("add", "sub", "neg", "convert", "like", "mul", "rounded_mul", "min", "max", "select", "fabs"),
    *("sin", "cos", "tanh"),
}


def is_singular(op: Op) -> bool:
    """Whether finite operands can give it a value or a slope that is not."""
    return op.code in _MAY_NOT_BE_FINITE and not (op.code == "div" and op.args[1].code == "const")


def chained(
    op: Op, values: Sequence[Value], change: Callable[[Op], Value | None], is_wild: Callable[[Op], bool]
) -> Iterator[tuple[Op, Value]]:
    """Each operand, with its slope times what `change` gives for it. `values` are the result's and theirs.

    A change of zero stays zero whatever the slope. Or a branch that `select` leaves out could bring in NaN.
    """
    for position, (operand, slope) in enumerate(zip(op.args, SLOPES[op.code](*values), strict=True)):
        if (type(slope) is int and not slope) or (amount := change(operand)) is None:
            continue
        zero = constant(amount.dtype, 0)
        if type(slope) is int:
            yield operand, amount if slope > 0 else -amount
        elif not slope.dtype.is_float:
            yield operand, select(slope, amount, zero)
        elif is_singular(op) or is_wild(op.args[-1 - position]):
            yield operand, select(amount == 0, zero, amount * cast(slope, amount.dtype))
        else:
            yield operand, amount * cast(slope, amount.dtype)
