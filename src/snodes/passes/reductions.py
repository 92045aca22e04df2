"""Turns atomics on one address into a total for each thread, and one atomic for each team.

    each i:                           total = 0
        update(s[0], add, v)    ->    each i:
                                          total += v
                                      update(s[0], add, the sum of the team's totals)

That is legal when the atomic `may_wait`. A total of f32 terms is an f64, or it would stall at 2**24 terms.
"""

import math
from collections.abc import Collection

from snodes.analysis.effects import Effects, indices_of, invariants, parallel_loop, storage_of
from snodes.ir.builder import Builder, current
from snodes.ir.nodes import Op, Task, walk
from snodes.ir.optimisations import applies
from snodes.ir.rewrite import Rewriter
from snodes.ir.statements import Pointer, Variable, barrier, lanes, scratch, serial, when
from snodes.ir.types import DType, f32, f64, u8
from snodes.ir.values import COMBINE, Value, cast, constant
from snodes.layout.level import Level

_MOST_TOTALS = 256


def identity(operator: str, dtype: DType) -> Value:
    if dtype.is_float:  # A float minimum or maximum passes over NaN.
        return constant(dtype, {"add": -0.0, "mul": 1.0}.get(operator, math.nan))
    return constant(dtype, {"mul": 1, "min": dtype.high, "max": dtype.low, "and": -1}.get(operator, 0))


def _total_type(update: Op) -> DType:
    return f64 if update.type is f32 and update.update.operator == "add" else update.type


def _key(op: Op) -> tuple[object, ...]:
    return (op.attr, *indices_of(op))


def find_reductions(task: Task, passive: Collection[Level] = ()) -> None:
    loop = parallel_loop(task.body)
    if loop is None:
        return
    effects, fixed = Effects(task.body, passive), invariants(loop)
    varying = set(walk(loop.blocks[0])) - fixed
    found = {_key(op): op for op in walk(loop.blocks[0]) if op.code == "update"}
    chosen = [op for op in found.values() if varying.isdisjoint(indices_of(op)) and effects.may_wait(op)]
    if applies("reductions", chosen):
        del chosen[_MOST_TOTALS:]
        task.notes.append(f"keeps {len(chosen)} total(s) in each thread, in place of atomics on one address")
        with Builder() as builder:
            _Reducer(chosen, fixed, task.team).block(task.body)
        task.body, task.has_totals = builder.body, True


class _Reducer(Rewriter):
    def __init__(self, updates: list[Op], fixed: set[Op], team: int) -> None:
        super().__init__()
        self._updates, self._fixed, self._team = updates, fixed, team
        self._totals: dict[tuple[object, ...], tuple[Variable, Variable]] = {}
        """Each total, and whether anything went into it: only then may it activate, or be out of range."""

    def may_set(self, loop: Op) -> None:
        return None

    def rewrite(self, op: Op) -> Op | None:
        if op.code == "update" and _key(op) in self._totals:
            total, touched = self._totals[_key(op)]
            total.set(COMBINE[op.update.operator](total, cast(self.operands(op)[-1], total.dtype)))
            touched.set(True)
            return None
        if op.code != "each":
            return self.copy(op)
        for update in self._updates:
            start = identity(update.update.operator, _total_type(update))
            self._totals[_key(update)] = Variable(start), Variable(False)
        memory = scratch(8 * self._team + 1)
        loop = self.copy(op)
        self.block(
            [each for each in walk(op.blocks[0]) if each in self._fixed]
        )  # The indices may need these.
        for update in self._updates:
            current().span = update.span
            self._flush(update, memory)
        return loop

    def _flush(self, update: Op, values: Pointer) -> None:
        storage, operator, dtype = storage_of(update), update.update.operator, _total_type(update)
        total, touched = self._totals[_key(update)]
        flag = values + 8 * self._team
        with lanes(1):  # The same lane read the last total, so it needs no barrier.
            flag.store(constant(u8, 0))
        barrier()
        with lanes(self._team) as lane:
            values.at(lane, dtype.size).store(total.get())
            flag.store(constant(u8, 1), touched)
        barrier()
        with lanes(1), when(flag.load(u8)):
            combined = Variable(identity(operator, dtype))
            with serial(0, self._team) as lane:
                combined.set(COMBINE[operator](combined, values.at(lane, dtype.size).load(dtype)))
            storage.update([Value(self.operand(x)) for x in indices_of(update)], operator, combined)
