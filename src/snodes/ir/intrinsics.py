"""The table of pure scalar operations: one row gives the types, the meaning and both spellings.

A spelling is given for each kind of operand that the operation takes: `i` signed, `u` unsigned,
`f` float and `b` bool. In LLVM, `@name` is an overloaded intrinsic and anything else an instruction.
In HIP, `{T}` is the operands' type, `{U}` an unsigned type at least as wide, in which overflow is
defined, and `{f}` the suffix of a single-precision function.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from snodes.ir.types import DType, Number, u1

_LETTERS = {"int": "i", "uint": "u", "float": "f", "bool": "b", "pointer": "p"}


class Intrinsic(NamedTuple):
    arity: int
    reference: Callable[..., Any]
    llvm: dict[str, str]
    hip: dict[str, str]
    compares: bool = False
    """Whether the result is a bool. Otherwise it has the type of the last operand."""

    def result(self, operand: DType) -> DType:
        return u1 if self.compares else operand

    def evaluate(self, operand: DType, *values: Number) -> Number:
        """The result for constants. Floats go through NumPy, which gives NaN where Python raises."""
        if not operand.is_float:
            return self.result(operand).wrap(int(self.reference(*values)))
        with np.errstate(all="ignore"):
            return self.result(operand).wrap(float(self.reference(*map(np.float64, values))))


def spelling(spellings: dict[str, str], operand: DType) -> str | None:
    """The entry for this type of operand, or None if the operation does not take it."""
    return next((text for kinds, text in spellings.items() if _LETTERS[operand.kind] in kinds), None)


def _wrapping(reference: Callable[..., Any], name: str, symbol: str) -> Intrinsic:
    hip = {"iu": f"({{T}})(({{U}}){{0}} {symbol} ({{U}}){{1}})", "f": f"{{0}} {symbol} {{1}}"}
    return Intrinsic(2, reference, {"iu": name, "f": f"f{name} contract"}, hip)


def _bitwise(reference: Callable[..., Any], name: str, symbol: str) -> Intrinsic:
    return Intrinsic(2, reference, {"iub": name}, {"iub": f"{{0}} {symbol} {{1}}"})


def _comparison(
    reference: Callable[..., Any], symbol: str, signed: str, unsigned: str, real: str
) -> Intrinsic:
    llvm = {"i": f"icmp {signed}", "ub": f"icmp {unsigned}", "f": f"fcmp {real}"}
    return Intrinsic(2, reference, llvm, {"iubf": f"{{0}} {symbol} {{1}}"}, compares=True)


def _extreme(name: str, symbol: str, whole: Callable[..., Any], real: Callable[..., Any]) -> Intrinsic:
    return Intrinsic(
        2,
        lambda a, b: whole(a, b) if isinstance(a, int) else real(a, b),
        {"i": f"@s{name}", "u": f"@u{name}", "f": f"@{name}num"},
        {"iu": f"{{0}} {symbol} {{1}} ? {{0}} : {{1}}", "f": f"f{name}{{f}}({{0}}, {{1}})"},
    )


def _library(name: str, reference: Callable[..., Any], arity: int = 1) -> Intrinsic:
    operands = ", ".join(f"{{{n}}}" for n in range(arity))
    return Intrinsic(arity, reference, {"f": f"@{name}"}, {"f": f"{name}{{f}}({operands})"})


def _quotient(a: Any, b: Any) -> Any:
    if not isinstance(a, int):
        return a / b
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


INTRINSICS: dict[str, Intrinsic] = {
    "add": _wrapping(operator.add, "add", "+"),
    "sub": _wrapping(operator.sub, "sub", "-"),
    "mul": _wrapping(operator.mul, "mul", "*"),
    # Never fused with a sum.
    "rounded_mul": Intrinsic(2, operator.mul, {"f": "fmul"}, {"f": "rounded_product({0}, {1})"}),
    # Truncates. An integer divisor must not be 0, nor -1 with the least dividend.
    "div": Intrinsic(2, _quotient, {"i": "sdiv", "u": "udiv", "f": "fdiv"}, {"iuf": "{0} / {1}"}),
    "neg": Intrinsic(1, operator.neg, {"f": "fneg"}, {"f": "-{0}"}),
    "and": _bitwise(operator.and_, "and", "&"),
    "or": _bitwise(operator.or_, "or", "|"),
    "xor": _bitwise(operator.xor, "xor", "^"),
    # A shift count must be below the width.
    "shl": Intrinsic(2, operator.lshift, {"iu": "shl"}, {"iu": "({T})(({U}){0} << {1})"}),
    "shr": Intrinsic(2, operator.rshift, {"i": "ashr", "u": "lshr"}, {"iu": "{0} >> {1}"}),
    "popcount": Intrinsic(1, int.bit_count, {"u": "@ctpop"}, {"u": "({T})__popcll({0})"}),
    "eq": _comparison(operator.eq, "==", "eq", "eq", "oeq"),
    "ne": _comparison(operator.ne, "!=", "ne", "ne", "une"),
    "lt": _comparison(operator.lt, "<", "slt", "ult", "olt"),
    "le": _comparison(operator.le, "<=", "sle", "ule", "ole"),
    "min": _extreme("min", "<", min, np.fmin),
    "max": _extreme("max", ">", max, np.fmax),
    "select": Intrinsic(3, lambda c, a, b: a if c else b, {"iufb": "select"}, {"iufb": "{0} ? {1} : {2}"}),
    "fabs": _library("fabs", np.abs),
    "floor": _library("floor", np.floor),
    "ceil": _library("ceil", np.ceil),
    "round": _library("round", lambda x: np.trunc(x + np.copysign(np.nextafter(0.5, 0), x))),
    "sqrt": _library("sqrt", np.sqrt),
    "rsqrt": _library("rsqrt", lambda x: 1 / np.sqrt(x)),
    # These two may be off in the last place.
    "quick_sqrt": Intrinsic(1, np.sqrt, {"f": "@sqrt"}, {"f": "quick_sqrt({0})"}),
    "reciprocal": Intrinsic(1, lambda x: 1 / x, {"f": "fdiv"}, {"f": "reciprocal({0})"}),
    # This one by two places, and one more for each unit of its operand.
    "quick_exp": Intrinsic(1, np.exp, {"f": "@exp"}, {"f": "quick_exp({0})"}),
    "exp": _library("exp", np.exp),
    "log": _library("log", np.log),
    "sin": _library("sin", np.sin),
    "cos": _library("cos", np.cos),
    "tan": _library("tan", np.tan),
    "tanh": _library("tanh", np.tanh),
    "asin": _library("asin", np.arcsin),
    "acos": _library("acos", np.arccos),
    "atan2": _library("atan2", np.arctan2, 2),
    "pow": _library("pow", np.power, 2),
}
