"""Removes what the front end adds for derivatives' sake, or acts on it.

like(a, b)      has the value of `a` and the derivative of `b`
nudged(a, b)    has the value of `a`, but slopes from here on are found as though it were `b`
write(Meant)    says which float a packed word was given
"""

from __future__ import annotations

from collections.abc import Callable

from snodes.ad.flow import STORES, reached, reversed_edges, sources
from snodes.ad.rules import takes_first
from snodes.analysis.effects import storage_of
from snodes.ir.builder import Builder, current
from snodes.ir.nodes import FORMS, Block, Op, walk
from snodes.ir.rewrite import Rewriter, prune
from snodes.ir.values import Value, like, select
from snodes.layout.packing import Meant


class Adder(Rewriter):
    """For a pass that adds variables."""

    def may_set(self, loop: Op) -> None:
        return None

    def applied_to(self, body: Block) -> Block:
        with Builder() as builder:
            self.block(body)
        prune(builder.body)
        return builder.body


class Slicer(Adder):
    """Copies the values. `effect` is given each op that does something, and by default drops it."""

    def __init__(self, effect: Callable[[Slicer, Op], Op | None] = lambda *_: None) -> None:
        super().__init__()
        self._effect = effect

    def rewrite(self, op: Op) -> Op | None:
        if op.code in ("like", "nudged"):
            return self.operand(op.args[0])
        if op.code in STORES and isinstance(storage_of(op), Meant):
            return None
        return self._effect(self, op) if has_effect(op) else self.copy(op)


def has_effect(op: Op) -> bool:
    return op.code in FORMS and FORMS[op.code].effect and op.code != "loop"


def stripped(body: Block, keeps: Callable[[Op], bool] = lambda _: True) -> Block:
    """With only the effects that it `keeps`."""
    return Slicer(lambda slicer, op: slicer.copy(op) if keeps(op) else None).applied_to(body)


class _Nudger(Adder):
    """Computes twice what follows from a nudged value. Results and branches go by the true copy, and
    derivatives by the other.
    """

    def __init__(self, tainted: set[Op]) -> None:
        super().__init__()
        self._tainted, self._near = tainted, dict[Op, Op]()

    def _nearby(self, op: Op) -> Value:
        return Value(self._near[op] if op in self._tainted else self.operand(op))

    def rewrite(self, op: Op) -> Op | None:
        builder = current()
        if op.code in STORES and op.args[-1] in self._tainted:
            *indices, stored = self.operands(op)
            args = (*(x.op for x in indices), like(stored, self._nearby(op.args[-1])).op)
            return builder.emit(op.code, op.type, args, op.attr)
        if op not in self._tainted and not (op.code == "set" and op.args[0] in self._tainted):
            return self.copy(op)
        true, near = self.operands(op), list(map(self._nearby, op.args))
        if op.code == "nudged":
            self._near[op] = near[1].op
        elif op.code in ("min", "max"):
            self._near[op] = select(takes_first(op.code, *true), *near).op
        else:
            add = builder.pure if op.pure else builder.emit
            self._near[op] = add(op.code, op.type, tuple(x.op for x in near), op.attr)
        return true[0].op if op.code in ("like", "nudged") else self.copy(op)


def without_nudges(body: Block) -> Block:
    if not (nudged := [op for op in walk(body) if op.code == "nudged"]):
        return body
    edges = {op: x for op, x in sources(body).items() if op.code not in ("update", "bitcast")}
    edges |= {op: list(op.args) for op in edges if op.code == "like"}
    return _Nudger(reached(nudged, reversed_edges(edges))).applied_to(body)
