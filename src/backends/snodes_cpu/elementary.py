"""exp, log, sin, cos and atan2 as polynomials, because the C library takes one lane at a time.

Each moves its argument into a short interval, and sums a Taylor series there. Results are within 2 units in
the last place, or 3 for f64. Scalars take the same steps as vectors, so a value does not depend on how it was
computed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from snodes.ir.types import DType, Number, f32, f64, i32, i64, u1
from snodes_cpu.writer import Writer, literal, scalar_type, suffix, vector_type

_LN2 = 355 / 512, math.log(2) - 355 / 512
_HALF_PI = 6746518852 / 2**32, 6.077100506506192e-11
"""Each constant as a short part, whose multiples are exact, and the rest."""
_HALF_PI_TAIL = 4484108710 / 2**66, 2.0222662487959506e-21
_LARGEST_ANGLE = 1e6
_ONE, _ROOT_OF_A_HALF, _MANTISSA_BITS = 0x3F800000, 0x3F3504F3, 23


class _Term:
    """A scalar or a vector, with operators that print."""

    def __init__(self, out: Writer, width: int, dtype: DType, name: str) -> None:
        self.out, self.width, self.dtype, self.name = out, width, dtype, name
        self.kind = vector_type(dtype, width) if width else scalar_type(dtype)

    def _let(self, text: str, dtype: DType | None = None) -> _Term:
        return _Term(self.out, self.width, dtype or self.dtype, self.out.let(text))

    def _spelt(self, x: _Term | Number) -> str:
        if isinstance(x, _Term):
            return x.name
        one = literal(self.dtype, self.dtype.wrap(x))
        return f"splat ({scalar_type(self.dtype)} {one})" if self.width else one

    def do(self, instruction: str, other: _Term | Number) -> _Term:
        result = u1 if "cmp" in instruction else self.dtype
        return self._let(f"{instruction} {self.kind} {self.name}, {self._spelt(other)}", result)

    def call(self, name: str, *others: _Term | Number) -> _Term:
        operands = [(self.kind, self._spelt(x)) for x in (self, *others)]
        found = self.out.intrinsic(f"{name}.{suffix(self.dtype, self.width)}", self.kind, *operands)
        return _Term(self.out, self.width, self.dtype, found)

    def to(self, instruction: str, dtype: DType) -> _Term:
        kind = _Term(self.out, self.width, dtype, "").kind
        cast = self.out.let(f"{instruction} {self.kind} {self.name} to {kind}")
        return self._let(f"freeze {kind} {cast}", dtype)

    def unless(self, condition: _Term, other: _Term | Number) -> _Term:
        choices = f"{self.kind} {self._spelt(other)}, {self.kind} {self.name}"
        return self._let(f"select {condition.kind} {condition.name}, {choices}")

    def series(self, coefficients: Sequence[float]) -> _Term:
        *rest, second, last = coefficients
        total = self.call("fmuladd", last, second)
        for coefficient in reversed(rest):
            total = total.call("fmuladd", self, coefficient)
        return total

    def less(self, count: _Term, parts: Sequence[float]) -> _Term:
        """Takes off `count` times a constant."""
        return count.call("fmuladd", -parts[1], count.call("fmuladd", -parts[0], self))


def _exp(x: _Term) -> _Term:
    x = x.unless(x.do("fcmp ogt", 90), 90).unless(x.do("fcmp olt", -110), -110)
    doublings = x.do("fmul", 1 / math.log(2)).call("rint")
    result = x.less(doublings, _LN2).series([1 / math.factorial(n) for n in range(8)])
    whole = doublings.to("fptosi", i32)
    half = whole.do("ashr", 1)
    for power in (half, whole.do("sub", half)):  # 2**whole may be out of range where the result is not.
        scale = power.do("shl", _MANTISSA_BITS).do("add", _ONE).do("and", 0x7F800000)
        result = result.do("fmul", scale.to("bitcast", f32))
    return result


def _log(x: _Term) -> _Term:
    bits = x.to("bitcast", i32)
    exponent = bits.do("sub", _ROOT_OF_A_HALF).do("ashr", _MANTISSA_BITS)
    f = bits.do("sub", exponent.do("shl", _MANTISSA_BITS)).to("bitcast", f32).do("fsub", 1)
    s = f.do("fdiv", f.do("fadd", 2))  # log(1 + f) is 2 atanh(s), and 2 s is f - s f.
    square = s.do("fmul", s)
    tail = square.series([2 / n for n in (3, 5, 7, 9)]).do("fmul", square)
    result = s.call("fmuladd", tail.do("fsub", f), f)
    count = exponent.to("sitofp", f32)
    result = count.call("fmuladd", _LN2[0], count.call("fmuladd", _LN2[1], result))
    result = result.unless(x.do("fcmp ueq", math.inf), x).unless(x.do("fcmp olt", 0), math.nan)
    return result.unless(x.call("fabs").do("fcmp olt", 2.0**-126), -math.inf)


def _sine(x: _Term, name: str, quarters_ahead: int) -> _Term:
    wide = x.to("fpext", f64)
    quarters = wide.do("fmul", 2 / math.pi).call("rint")
    r = wide.less(quarters, _HALF_PI).to("fptrunc", f32)
    square, quadrant = r.do("fmul", r), quarters.to("fptosi", i32).do("add", quarters_ahead)
    odd = square.series([(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 5)])
    sine = odd.do("fmul", square).call("fmuladd", r, r).unless(x.do("fcmp oeq", 0), x)
    cosine = square.series([(-1) ** n / math.factorial(2 * n) for n in range(6)])
    result = sine.unless(quadrant.do("and", 1).do("icmp ne", 0), cosine)
    result = result.to("bitcast", i32).do("xor", quadrant.do("and", 2).do("shl", 30)).to("bitcast", f32)

    return _or_library(result, x.call("fabs").do("fcmp ugt", _LARGEST_ANGLE), name, x)


def _or_library(result: _Term, is_hard: _Term, name: str, x: _Term, *others: _Term) -> _Term:
    out, kept = x.out, x.out.stack(x.kind)
    out.do(f"store {x.kind} {result.name}, ptr {kept}")
    with out.when(out.any(is_hard.name) if x.width else is_hard.name, rarely=True):
        out.do(f"store {x.kind} {result.unless(is_hard, x.call(name, *others)).name}, ptr {kept}")
    return _Term(out, x.width, x.dtype, out.let(f"load {x.kind}, ptr {kept}"))


def _wide_sine(x: _Term, name: str, quarters_ahead: int) -> _Term:
    quarters = x.do("fmul", 2 / math.pi).call("rint")
    r = quarters.call("fmuladd", -_HALF_PI_TAIL[1], x.less(quarters, (_HALF_PI[0], _HALF_PI_TAIL[0])))
    square, quadrant = r.do("fmul", r), quarters.to("fptosi", i32).do("add", quarters_ahead)
    odd = square.series([(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9)])
    sine = odd.do("fmul", square).call("fmuladd", r, r).unless(x.do("fcmp oeq", 0), x)
    cosine = square.series([(-1) ** n / math.factorial(2 * n) for n in range(9)])
    result = sine.unless(quadrant.do("and", 1).do("icmp ne", 0), cosine)
    result = result.unless(quadrant.do("and", 2).do("icmp ne", 0), result.do("fmul", -1))
    return _or_library(result, x.call("fabs").do("fcmp ugt", _LARGEST_ANGLE), name, x)


def _angle(y: _Term, x: _Term) -> _Term:
    """In f64, from the tangent of its distance to the nearest multiple of pi / 4."""
    rise, run = (each.to("fpext", f64) if each.dtype is f32 else each for each in (y, x))
    a, b = rise.call("fabs"), run.call("fabs")
    is_steep = a.do("fcmp ogt", b)
    short, long = a.unless(is_steep, b), b.unless(is_steep, a)
    is_slanted = short.do("fcmp ogt", long.do("fmul", 0.5))
    below = long.unless(is_slanted, short.do("fadd", long)).unless(long.do("fcmp oeq", 0), 1)
    t = short.unless(is_slanted, short.do("fsub", long)).do("fdiv", below)
    square, terms = t.do("fmul", t), 12 if x.dtype is f32 else 26
    tail = square.series([(-1) ** n / (2 * n + 1) for n in range(1, terms)]).do("fmul", square)
    angle = tail.call("fmuladd", t, t)
    angle = angle.unless(is_slanted, angle.do("fadd", math.pi / 4))
    angle = angle.unless(is_steep, angle.call("fmuladd", -1, math.pi / 2))
    angle = angle.unless(run.to("bitcast", i64).do("icmp slt", 0), angle.call("fmuladd", -1, math.pi))
    angle = angle.call("copysign", rise)
    is_hard = a.do("fadd", b).do("fcmp ugt", 1e300)
    if x.dtype is f64:  # A difference of tiny numbers would be flushed.
        is_hard = is_hard.do("or", long.do("fcmp olt", 1e-290).do("and", short.do("fcmp ogt", 0)))
    return _or_library(angle.to("fptrunc", f32) if x.dtype is f32 else angle, is_hard, "atan2", y, x)


POLYNOMIALS: dict[tuple[str, DType], Callable[..., _Term]] = {
    ("exp", f32): _exp,
    ("log", f32): _log,
    ("sin", f32): lambda x: _sine(x, "sin", 0),
    ("cos", f32): lambda x: _sine(x, "cos", 1),
    ("atan2", f32): _angle,
    ("sin", f64): lambda x: _wide_sine(x, "sin", 0),
    ("cos", f64): lambda x: _wide_sine(x, "cos", 1),
    ("atan2", f64): _angle,
}


def polynomial(out: Writer, name: str, dtype: DType, operands: Sequence[str], width: int) -> str:
    """`width` is 0 for a scalar."""
    return POLYNOMIALS[name, dtype](*(_Term(out, width, dtype, x) for x in operands)).name
