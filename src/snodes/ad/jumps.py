"""Turns jumps into flags, so that each block can be gone through backwards.

    scope:                      skip = false
        if c: exit        ->    if c: skip = true
        rest                    if not skip: rest

A loop is left only by the last statement of its body.
"""

from __future__ import annotations

import functools
import operator

from snodes.ad.markers import Adder
from snodes.ir.builder import current
from snodes.ir.nodes import Block, Op, walk
from snodes.ir.statements import Variable, leave, when
from snodes.ir.values import Value
from snodes.passes.simplify import forward_variables


def _left_by(block: Block) -> list[Op]:
    """The blocks round these ops that they may jump out of."""
    inside = dict.fromkeys(walk(block))
    return list(dict.fromkeys(op.attr for op in inside if op.code == "exit" and op.attr not in inside))


class _Flagger(Adder):
    def __init__(self) -> None:
        super().__init__()
        self._flags: dict[Op, Variable] = {}

    def _any(self, targets: list[Op]) -> Value:
        return functools.reduce(operator.or_, [self._flags[each].get() for each in targets])

    def block(self, block: Block) -> None:
        jumping = next((n for n, op in enumerate(block[:-1]) if _left_by([op])), None)
        if jumping is None:
            return super().block(block)
        super().block(block[: jumping + 1])
        with when(~self._any(_left_by([block[jumping]]))):
            self.block(block[jumping + 1 :])

    def rewrite(self, op: Op) -> Op | None:
        if op.code == "exit":
            return self._flags[op.attr].set(True)  # type: ignore[func-returns-value]
        if op.code not in ("scope", "for", "loop"):
            return self.copy(op)
        self._flags[op] = Variable(False)
        if op.code == "scope":
            return self.block(op.blocks[0])  # type: ignore[func-returns-value]
        builder, targets = current(), _left_by(op.blocks[0])
        loop = self.new[op] = builder.emit(op.code, op.type, tuple(map(self.operand, op.args)))
        with builder.inside(loop):
            for each in targets:  # They are anyway. This shows that no turn depends on the last for them.
                self._flags[each].set(False)
            self.block(op.blocks[0])
            if targets:
                with when(self._any(targets)):
                    leave(Value(loop))
        return loop


def without_jumps(body: Block) -> Block:
    has_jumps = any(op.code in ("exit", "scope") for op in walk(body))
    return forward_variables(_Flagger().applied_to(body)) if has_jumps else body


def turn_and_ending(loop: Op) -> tuple[Block, Block]:
    """A loop's body, apart from the statement that may leave it."""
    body = loop.blocks[0]
    return (body[:-1], body[-1:]) if _left_by(body[-1:]) else (body, [])
