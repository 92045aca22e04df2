"""Reports a NaN or an infinity where a kernel stores it, or turns it into an index.

write(x[i], v)    ->    if not abs(v) < inf: report("stores {v}")
                        write(x[i], v)
"""

import math

from snodes.analysis.effects import ACCESSES, action_of, indices_of, storage_of
from snodes.errors import NonFiniteError
from snodes.ir.builder import Builder, current
from snodes.ir.nodes import Block, Op, walk
from snodes.ir.rewrite import Rewriter
from snodes.ir.statements import when
from snodes.ir.values import Value, constant
from snodes.layout.status import Hole, Message
from snodes.layout.storage import SharedCell


def check_finiteness(body: Block, raises: bool) -> Block:
    with Builder() as builder:
        _Checker(_conversions_to_indices(body), raises).block(body)
    return builder.body


def _conversions_to_indices(body: Block) -> set[Op]:
    """The conversions of a float from which an index is computed, through integers alone."""
    pending: list[Op] = []
    sets: dict[Op, list[Op]] = {}
    for op in walk(body):
        if op.code in ACCESSES or op.code in ("query", "change"):
            pending += indices_of(op) if op.code in ACCESSES else op.args[: len(action_of(op).shift)]
        elif op.code == "set":
            sets.setdefault(op.args[0], []).append(op.args[1])
    seen: set[Op] = set()
    while pending:
        if (op := pending.pop()) not in seen and op.type.is_integer and op.code not in ACCESSES:
            seen.add(op)
            pending += [*op.args, *sets.get(op, ())]
    return {op for op in seen if op.code in ("convert", "saturate") and op.args[0].type.is_float}


class _Checker(Rewriter):
    def __init__(self, conversions: set[Op], raises: bool) -> None:
        super().__init__()
        self._conversions, self._raises = conversions, raises

    def rewrite(self, op: Op) -> Op | None:
        operands = self.operands(op)
        if op in self._conversions:
            self._check(operands[0], "turns ", " into an index")
        elif op.code == "change":
            for x in operands[len(operands) - len(action_of(op).places) :]:
                self._check(x, "stores ")
        elif op.code in ("write", "update") and not isinstance(storage_of(op), SharedCell):
            self._check(operands[-1], "stores ")
        return self.copy(op)

    def _check(self, x: Value, before: str, after: str = "") -> None:
        if x.dtype.is_float:
            parts = (f"this {before}", Hole(x.dtype), after)
            message = Message(parts, NonFiniteError) if self._raises else Message(parts, warns=True)
            with when(~(abs(x) < constant(x.dtype, math.inf))):
                current().emit("report", args=(x.op,), attr=message)
