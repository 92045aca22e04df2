"""Forwards variables, and shares and hoists the reads that nothing in the task can change."""

from snodes.analysis.effects import Effects, action_of, storage_of
from snodes.ir.builder import Builder, current
from snodes.ir.nodes import Block, Op
from snodes.ir.optimisations import applies
from snodes.ir.rewrite import Rewriter, prune


def forward_variables(body: Block) -> Block:
    """The builder does the work: this time it knows which variables each loop sets."""
    prune(body)
    with Builder() as builder:
        Rewriter().block(body)
    prune(builder.body)
    return builder.body


class _Sharer(Rewriter):
    def __init__(self, effects: Effects) -> None:
        super().__init__()
        self._effects = effects

    def rewrite(self, op: Op) -> Op | None:
        is_unchanging = (op.code == "read" and self._effects.is_unchanging(storage_of(op))) or (
            op.code == "query" and action_of(op).level.path[0] not in self._effects.changing
        )
        if applies("sharing", is_unchanging):
            return current().pure(op.code, op.type, tuple(map(self.operand, op.args)), op.attr)
        return self.copy(op)


def share_reads(body: Block) -> Block:
    with Builder() as builder:
        _Sharer(Effects(body)).block(body)
    return builder.body
