"""Gives an innermost serial loop a second copy with no range checks, for when both its ends pass them.

    for j in range(a, b):             if a >= 0 and b <= 64:
        load(x + j, if j < 64)   ->       for j in range(a, b): load(x + j, if assumed)
                                      else: the loop as it was

An index that passes at both ends passes in between. `assumed` is true, but unlike a constant it stands inside
the `if`, so no load that relies on it is lifted out. Vector lanes and GPU threads hide the cost of a check;
one thread running alone does not.
"""

from __future__ import annotations

from collections.abc import Iterator

from snodes.ir.builder import Builder, current
from snodes.ir.fold import split_constant
from snodes.ir.nodes import LOOPS, Block, Op, walk
from snodes.ir.optimisations import applies
from snodes.ir.rewrite import Rewriter, prune
from snodes.ir.statements import otherwise, when
from snodes.ir.types import u1
from snodes.ir.values import Value, cast, value

_LARGEST_BODY = 400


def _moving_part(check: Op) -> tuple[Op, int]:
    """For `index + constant < limit`, the index and the constant."""
    left = check.args[0]
    return split_constant(
        left.args[0] if left.code == "convert" and left.args[0].type.bits == left.type.bits else left
    )


def _checks(loop: Op) -> Iterator[Op]:
    """The conditions on the loop's accesses that are fixed, or that compare its index with a fixed limit."""
    inside = set(walk([loop]))
    pending = [op.args[1] for op in walk(loop.blocks[0]) if op.code in ("load", "store") and op.access.region]
    while pending:
        op = pending.pop()
        if op not in inside:
            yield from [op] * (op.code != "const")
        elif op.code == "and":
            pending += op.args
        elif op.code == "lt" and op.args[1] not in inside and _moving_part(op)[0] is loop:
            yield op


class _Versioner(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._assumed: dict[Op, Op] = {}

    def operand(self, op: Op) -> Op:
        return self._assumed.get(op) or super().operand(op)

    def rewrite(self, op: Op) -> Op | None:
        body = list(walk(op.blocks[0])) if op.code == "for" else []
        if not body or len(body) > _LARGEST_BODY or any(each.code in LOOPS for each in body):
            return self.copy(op)
        checks, (start, stop), all_pass = dict.fromkeys(_checks(op)), self.operands(op), value(True)
        for check in checks:
            if check not in body:
                all_pass &= Value(self.operand(check))
                continue
            first, last = (cast(x + _moving_part(check)[1], check.args[0].type) for x in (start, stop - 1))
            all_pass &= (first <= last) & (last < Value(self.operand(check.args[1])))
        if not applies("versions", checks):
            return self.copy(op)
        with when(all_pass):
            self._assumed = dict.fromkeys(checks, current().emit("assumed", u1))
            self.copy(op)
            self._assumed = {}
        with otherwise():
            self.copy(op)
        return None


def hoist_range_checks(body: Block) -> Block:
    if not any(op.code == "for" for op in walk(body)):
        return body
    with Builder() as builder:
        _Versioner().block(body)
    prune(builder.body)
    return builder.body
