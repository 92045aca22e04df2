"""Replaces what is left of fields, nodes and messages with walks, loads and stores."""

from collections.abc import Collection

from snodes.analysis.effects import Effects
from snodes.ir.builder import Builder
from snodes.ir.nodes import LOOPS, Op, Task
from snodes.ir.optimisations import applies, enabled
from snodes.ir.rewrite import Rewriter, prune
from snodes.ir.statements import when
from snodes.layout.level import Level
from snodes.layout.status import Reporter, failed_earlier
from snodes.layout.walk import Walker


def lower(task: Task, reporter: Reporter, passive: Collection[Level]) -> Walker:
    """Gives the walker, which knows what the task may activate."""
    prune(task.body)
    effects = Effects(task.body, passive)
    if enabled("sharing"):
        walker = Walker(reporter, effects.changing, effects.shrinking | effects.half_passive, passive)
    else:
        walker = Walker(reporter, effects.trees, effects.trees, passive)
    with Builder() as builder, when(~failed_earlier()):
        _Lowerer(walker, effects).block(task.body)
    task.body = builder.body
    prune(task.body)
    return walker


class _Lowerer(Rewriter):
    def __init__(self, walker: Walker, effects: Effects) -> None:
        super().__init__()
        self._walker, self._effects = walker, effects

    def rewrite(self, op: Op) -> Op | None:
        walker, result = self._walker, None
        if not enabled("sharing"):
            walker.something_changed()
        match op.code:
            case "read":
                address, exists = op.attr.find(walker, self.operands(op), op.pure)
                result = address.load(op.type, exists, region=op.attr.alias, steady=op.pure)
            case "write":
                *indices, new = self.operands(op)
                address, exists = op.attr.reach(walker, indices)
                address.store(new, exists, region=op.attr.alias)
            case "update":
                (storage, operator), (*indices, operand) = op.attr, self.operands(op)
                address, exists = storage.reach(walker, indices)
                unordered = applies("deferral", self._effects.only_accumulates(storage, "add"))
                result = address.atomic(operator, operand, exists, region=storage.alias, unordered=unordered)
            case "query":
                result = op.attr.emit(walker, self.operands(op))
            case "change":
                result = op.attr.emit(walker, self.operands(op))
                walker.something_changed()
            case "report":
                walker.reporter.report(op.attr, self.operands(op))
            case code:
                if code in LOOPS:
                    walker.something_changed()  # An earlier iteration may have.
                return self.copy(op)
        return None if result is None else result.op
