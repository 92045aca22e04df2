"""Forward mode: a task that carries each value's derivative, its *dual*, beside it.

b = read(x[i])              b = read(x[i]);       db = read(x.dual[i])
write(y[i], b * b)    ->    write(y[i], b * b);   write(y.dual[i], db * b + db * b)
"""

from __future__ import annotations

from collections.abc import Collection

from snodes.ad import extremes
from snodes.ad.flow import STORES, Flow, target
from snodes.ad.markers import Adder, stripped
from snodes.ad.rules import chained
from snodes.ad.shadows import Shadows
from snodes.ir.builder import Builder
from snodes.ir.nodes import Block, Op
from snodes.ir.statements import Variable, when
from snodes.ir.types import DType
from snodes.ir.values import Value, cast, constant
from snodes.layout.storage import Storage


class _Tangents(Adder):
    def __init__(self, flow: Flow, active: set[Op], outputs: Collection[Storage], shadows: Shadows) -> None:
        super().__init__()
        self._flow, self._active, self._outputs, self._shadows = flow, active, outputs, shadows
        self.postponed: extremes.Postponed | None = None
        self._duals: dict[Op, Value] = {}
        self._variables: dict[Op, Variable] = {}

    def _dual(self, op: Op, dtype: DType) -> Value:
        return self._duals[op] if op in self._duals else constant(dtype, 0)

    def rewrite(self, op: Op) -> Op | None:
        new, operands = self.copy(op), self.operands(op)
        if op.code in STORES and target(op) in self._outputs:
            self._store(op, operands[:-1], operands[-1])
        elif op.code == "change":
            self._shadows.deactivate(op, operands, self._outputs, "dual")
        elif op.code == "set" and op.args[0] in self._active:
            self._variables[op.args[0]].set(self._dual(op.args[1], op.args[1].type))
        elif op in self._active and new is not None:
            if op.code == "var":
                self._variables[op] = Variable(self._dual(op.args[0], op.type))
            elif op.code == "get":
                self._duals[op] = self._variables[op.args[0]].get()
            elif op.code == "read":
                self._duals[op] = self._shadows.of(op.attr, "dual").read(operands)
            else:
                parts = chained(op, [Value(new), *operands], self._duals.get, self._flow.wild.__contains__)
                first, *rest = (cast(x, op.type) for _, x in parts)
                self._duals[op] = sum(rest, first)
        return new

    def _store(self, op: Op, at: list[Value], operand: Value) -> None:
        shadow, dual = self._shadows.of(target(op), "dual"), self._dual(op.args[-1], operand.dtype)
        if op.code == "write":
            shadow.write(at, dual)
        elif op.update.operator == "add":
            if op.args[-1] in self._duals:
                shadow.update(at, "add", dual)
        elif self.postponed:
            self.postponed.note(op, at, operand, dual)
        elif op.update.operator == "mul":
            shadow.update(at, "add", dual * self._shadows.of(target(op), "spare").read(at) / operand)
        else:
            with when(extremes.is_final(op, at, operand, self._shadows)):
                shadow.write(at, dual)


def with_duals(
    body: Block,
    stable: Block | None,
    flow: Flow,
    inputs: Collection[Storage],
    outputs: Collection[Storage],
    shadows: Shadows,
) -> Block:
    """`stable` is the task as it can be computed ahead of itself, if it can."""
    tangents = _Tangents(flow, flow.active(inputs, outputs), outputs, shadows)
    with Builder() as before:
        if stable is None:
            tangents.postponed = extremes.Postponed(body, outputs, shadows)
            tangents.postponed.begin()
        else:
            extremes.find_finals(stable, outputs, shadows)
            extremes.scale_by_factors(stable, outputs, shadows, "dual")
    with Builder() as after:
        if tangents.postponed:
            tangents.postponed.finish()
    return before.body + stripped(tangents.applied_to(body)) + after.body
