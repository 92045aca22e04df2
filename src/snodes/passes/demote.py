"""Turns an atomic into a plain read and write where no other thread can touch the same scalar.

    each i:                         each i:
        update(x[i], add, v)   ->       write(x[i], read(x[i]) + v)

That is legal when the indices that all accesses to the field agree in differ between iterations. So an
iteration may have a whole row to itself.
"""

from snodes.analysis.effects import Effects, indices_of, invariants, parallel_loop, separates, storage_of
from snodes.ir.builder import Builder
from snodes.ir.nodes import Block, Op, walk
from snodes.ir.optimisations import applies
from snodes.ir.rewrite import Rewriter
from snodes.ir.values import COMBINE
from snodes.layout.storage import Column


def demote_atomics(body: Block) -> Block:
    private = _private_updates(body)
    if not applies("demotion", private):
        return body
    with Builder() as builder:
        _Demoter(private).block(body)
    return builder.body


def _private_updates(body: Block) -> set[Op]:
    loop = parallel_loop(body)
    if loop is None:
        return {op for op in walk(body) if op.code == "update"}
    varying, private = set(walk(loop.blocks[0])) - invariants(loop), set()
    for ops in Effects(body).accesses.values():
        if any(op.code == "change" or len(indices_of(op)) != len(indices_of(ops[0])) for op in ops):
            continue
        agreed = [axis[0] for axis in zip(*map(indices_of, ops), strict=True) if len(set(axis)) == 1]
        written = [storage_of(op) for op in ops if op.code != "read"]
        one_array = len({each.array for each in written if isinstance(each, Column)}) <= 1
        if one_array and separates(agreed, loop, varying):
            private |= {op for op in ops if op.code == "update"}
    return private


class _Demoter(Rewriter):
    def __init__(self, private: set[Op]) -> None:
        super().__init__()
        self._private = private

    def rewrite(self, op: Op) -> Op | None:
        if op not in self._private:
            return self.copy(op)
        storage, operator = storage_of(op), op.update.operator
        *indices, operand = self.operands(op)
        old = storage.read(indices)
        storage.write(indices, COMBINE[operator](old, operand))
        return old.op
