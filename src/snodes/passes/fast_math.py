"""Trades the last digits of quotients, roots and exponentials for speed, where `fast_math=True` allows it.

    x = div(a, b)             s = 0.25 if |b| is huge, else 1
    y = div(c, b)      =>     r = reciprocal(b * s)
                              x, y = a * r * s, c * r * s

`s` keeps the reciprocal from being flushed to zero, so NaN and infinity come out as they would have. What
goes into an integer, or a rounding to one, stays exact: there the last digit can change the result by one.
"""

import math
from collections import Counter

from snodes.ir.builder import Builder
from snodes.ir.nodes import Block, Op, walk
from snodes.ir.optimisations import applies, enabled
from snodes.ir.rewrite import Rewriter
from snodes.ir.schedule import Schedule
from snodes.ir.types import f32
from snodes.ir.values import Value, apply, constant, select

_HUGE = {32: 2.0**125, 64: 2.0**1021}
_LOOSE = ("div", "sqrt", "exp")
_ROUNDINGS = ("floor", "ceil", "round")


def _decisive(body: Block) -> set[Op]:
    """The floats from which an integer is computed."""
    found: set[Op] = set()
    for op in reversed(list(walk(body))):
        if op.pure and (op in found or op.code in _ROUNDINGS or op.type.is_integer):
            found.update(arg for arg in op.args if arg.type.is_float)
    return found


def _factors(op: Op, depth: int = 3) -> list[Op]:
    return [x for arg in op.args for x in _factors(arg, depth - 1)] if op.code == "mul" and depth else [op]


def loosen_arithmetic(body: Block, schedule: Schedule) -> Block:
    if not enabled("fast_math"):
        return body
    exact = _decisive(body)
    loose = [op for op in walk(body) if op.code in _LOOSE and op.type.is_float and op not in exact]
    uses = Counter(op.args[1] for op in loose if op.code == "div")
    chosen = {
        op
        for op in loose
        if (op.type is f32 and schedule.estimates)
        or (op.code == "div" and (uses[op.args[1]] > 1 or op.args[1].depth < op.depth))
    }
    if not applies("fast_math", chosen):
        return body
    with Builder() as builder:
        _Loosener(chosen).block(body)
    return builder.body


class _Loosener(Rewriter):
    def __init__(self, chosen: set[Op]) -> None:
        super().__init__()
        self._chosen = chosen

    def rewrite(self, op: Op) -> Op | None:
        if op not in self._chosen:
            return self.copy(op)
        if op.code != "div":
            return apply(f"quick_{op.code}", *self.operands(op)).op
        a, b = self.operands(op)
        root, *others = _factors(op.args[1])
        if root.code == "sqrt" and all(each is root for each in others):  # A root is never huge.
            inverse = apply("rsqrt", *self.operands(root))
            return (a * inverse * math.prod([inverse] * len(others))).op
        scale: Value = select(abs(b) > _HUGE[b.dtype.bits], constant(b.dtype, 0.25), constant(b.dtype, 1))
        return (a * apply("reciprocal", b * scale) * scale).op
