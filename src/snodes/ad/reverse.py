"""Reverse mode: a task that takes the gradients of what another wrote to those of what it read.

    b = read(x[i])              b = read(x[i])
    write(y[i], b * b)    ->    g = read(y.grad[i]);  write(y.grad[i], 0)
                                update(x.grad[i], add, g * b + g * b)

Each thread first *sweeps* forwards with no effects, to have the values, and then goes *back*. What it read in
a branch waits in variables, and the rest is computed again there. A loop is run again too. If a turn depends
on the one before, it is run once more to put each turn's variables on a stack. The task must be stable, and
have no jumps: see `stable.py` and `jumps.py`.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence

from snodes.ad import extremes
from snodes.ad.flow import STORES, Flow, target, zeroed_by
from snodes.ad.hazards import Hazards
from snodes.ad.jumps import turn_and_ending
from snodes.ad.markers import Adder, has_effect
from snodes.ad.rules import chained
from snodes.ad.shadows import Shadows
from snodes.ad.stacks import stacks
from snodes.ad.turns import Turns
from snodes.analysis.effects import loop_indices, parallel_loop
from snodes.ir.builder import Builder, current
from snodes.ir.nodes import Block, Op, walk
from snodes.ir.rewrite import prune
from snodes.ir.statements import Variable, int32, otherwise, serial, when
from snodes.ir.types import i64, void
from snodes.ir.values import Value, cast, constant, maximum, narrow
from snodes.layout.storage import Place, Storage


def _is_repeatable(op: Op) -> bool:
    return op.pure or op.code in ("read", "query")


def _in_branches(block: Block) -> Iterator[Op]:
    """The ops that run at most once when the block does."""
    for op in block:
        yield op
        for inner in op.blocks if op.code == "if" else ():
            yield from _in_branches(inner)


class _Task:
    """What all the sweeps through one task share."""

    def __init__(
        self,
        body: Block,
        flow: Flow,
        inputs: Collection[Storage],
        outputs: Collection[Storage],
        shadows: Shadows,
    ) -> None:
        self.flow, self.outputs, self.shadows, self.hazards = flow, outputs, shadows, Hazards(body)
        self.active = flow.active(inputs, outputs)
        self.stores = {op for op in walk(body) if self._matters(op)}
        reads = [op for op in self.active if op.code == "read"]
        self.meeting = {
            op.attr for op in reads if any(self.hazards.may_meet(op, x) for x in self.hazards.stores_to(op))
        }
        """The storages in which a thread may read and write one cell."""
        shadows.unsettled |= {op.attr.level.path[0] for op in self.stores if op.code == "change"}
        seeing = (op.attr for op in reads if isinstance(op.attr, Place) and self.hazards.seen_by(op))
        shadows.unsettled |= {place.level.path[0] for place in seeing} & self.hazards.changes.keys()
        self.turns = functools.cache(Turns)
        self.loops = {op for op in walk(body) if op.code in ("for", "loop") and self.has_work(op.blocks[0])}
        self.stacked = [
            op for op in walk(body) if op in self.loops and self.turns(op).carried and not self.commutes(op)
        ]
        self.rooms: dict[Op, tuple[Variable, Variable]] = {}
        """Where each such loop's piece of the stack is, and its size. Its next run uses the piece again."""
        self.adjoints: dict[Op, Value] = {}

    def _matters(self, op: Op) -> bool:
        if op.code not in STORES:
            return any(place in self.outputs for place in zeroed_by(op))
        is_idle = op.code == "update" and op.update.operator == "add" and op.args[-1] not in self.active
        return target(op) in self.outputs and not is_idle

    def has_work(self, block: Block) -> bool:
        return any(
            op in self.active or op in self.stores or (op.code == "set" and op.args[0] in self.active)
            for op in walk(block)
        )

    def commutes(self, loop: Op) -> bool:
        return self.turns(loop).commute(self.active, self.stores, self.hazards)

    def room(self, loop: Op, words: Value) -> Value:
        first, size = self.rooms[loop]
        with when(words > size):
            size.set(maximum(words, 2 * size))
            first.set(stacks().turns.take(size.get()))
        return first.get()

    def add(self, op: Op, amount: Value) -> None:
        if op in self.active:
            amount, total = cast(amount, op.type), self.adjoints.get(op)
            if isinstance(total, Variable):
                total.set(total + amount)
            else:
                self.adjoints[op] = amount if total is None else total + amount


class _Sweep(Adder):
    """One run of a block. Its outer variables start from `state`."""

    def __init__(self, task: _Task, known: dict[Op, Op], state: dict[Op, Value] | None = None) -> None:
        self._task, self.new = task, dict(known)
        self.variables = {each: Variable(x) for each, x in (state or {}).items()}
        self.new |= {each: variable._op for each, variable in self.variables.items()}
        self._kept: dict[Op, Variable] = {}
        self._entries: dict[Op, dict[Op, Variable]] = {}
        """For each loop, its outer variables as it began. Under the loop itself is how many turns it took."""

    def rewrite(self, op: Op) -> Op | None:
        builder = current()
        if op.code == "like":
            return self.operand(op.args[0])
        if has_effect(op):
            return constant(op.type, 0).op if op.type is not void else None
        if op.code in ("read", "query"):  # An adjoint changes nothing that its task reads.
            return builder.pure(op.code, op.type, tuple(map(self.operand, op.args)), op.attr)
        if op in self._entries:
            return self._counting(op)
        new = self.copy(op)
        if op in self._kept and new is not None:
            self._kept[op].set(Value(new))
        return new

    def _counting(self, loop: Op) -> Op:
        builder, entry = current(), self._entries[loop]
        for each in self._task.turns(loop).outer:
            entry[each].set(Value(builder.emit("get", each.type, (self.new[each],))))
        new = self.new[loop] = builder.emit(loop.code, loop.type, tuple(map(self.operand, loop.args)))
        with builder.inside(new):
            entry[loop].set(entry[loop] + 1)
            self.block(loop.blocks[0])
        return new

    def there_and_back(self, block: Block) -> None:
        for op in _in_branches(block):
            if op in self._task.loops:
                self._entries[op] = {x: Variable(constant(x.type, 0)) for x in self._task.turns(op).outer}
                self._entries[op][op] = Variable(constant(op.type if op.code == "for" else i64, 0))
            elif op.code in ("get", "load") and not op.pure:
                self._kept[op] = Variable(constant(op.type, 0))
        self.block(block)
        self._back(block)

    def _revive(self, block: Block) -> None:
        for op in block:
            current().span = op.span
            if op in self._kept:
                self.new[op] = self._kept[op].op
            elif _is_repeatable(op) or (has_effect(op) and op.type is not void):
                self.new[op] = self.rewrite(op) or op

    def _back(self, block: Block) -> None:
        task = self._task
        crossing = {arg for op in block for inner in op.blocks for each in walk(inner) for arg in each.args}
        for op in (op for op in block if op in task.active):
            task.adjoints.pop(op, None)
            if op.code == "var" or op in crossing:
                task.adjoints[op] = Variable(constant(op.type, 0))
        for op in reversed(block):
            current().span = op.span
            if op.code == "if":
                self._back_through_branches(op)
            elif op in task.loops:
                (self._again_forwards if task.commutes(op) else self._again_backwards)(op)
            elif op in task.stores:
                self._back_through_store(op)
            elif op.code == "set" and isinstance(total := task.adjoints.get(op.args[0]), Variable):
                task.add(op.args[1], total.get())
                total.set(0)
            elif op in task.active and (adjoint := task.adjoints.pop(op, None)) is not None:
                self._back_through_value(op, Value(adjoint.op))

    def _back_through_branches(self, op: Op) -> None:
        if self._task.has_work([op]):
            for number, branch in enumerate(op.blocks):
                with otherwise() if number else when(self.operands(op)[0]):
                    self._revive(branch)
                    self._back(branch)

    def _back_through_value(self, op: Op, adjoint: Value) -> None:
        task = self._task
        if op.code in ("var", "get"):
            task.add(op.args[0], adjoint)
        elif op.code == "read":
            shadow = (task.shadows.of if op.attr in task.meeting else task.shadows.apart)(op.attr, "grad")
            at = self.operands(op)
            if isinstance(op.attr, Place) and op.attr.level.path[0] in task.shadows.unsettled:
                with when(op.attr.contains(at) & (adjoint != 0)):
                    task.shadows.of(op.attr, "grad").update(at, "add", adjoint)
            else:
                shadow.update(at, "add", adjoint)
        else:
            values = [Value(self.new[op]), *self.operands(op)]
            for operand, amount in chained(
                op, values, lambda x: adjoint if x in task.active else None, task.flow.wild.__contains__
            ):
                task.add(operand, amount)

    def _back_through_store(self, op: Op) -> None:
        task = self._task
        if op.code == "change":
            return task.shadows.deactivate(op, self.operands(op), task.outputs, "grad")
        (*at, operand), shadow = self.operands(op), task.shadows.of(target(op), "grad")
        operator = "write" if op.code == "write" else op.update.operator
        if operator == "add":
            adjoint = shadow.read(at)
        elif operator == "mul":
            adjoint = shadow.read(at) * task.shadows.of(target(op), "spare").read(at) / operand
        elif operator == "write" and task.hazards.is_exclusive(op):
            adjoint = shadow.read(at)
            shadow.write(at, 0)
        else:  # Of the threads that may have stored the final value, one takes its gradient.
            is_final = operator == "write" or extremes.is_final(op, at, operand, task.shadows)
            taken = Variable(constant(operand.dtype, 0))
            with when(is_final):
                taken.set(shadow.update(at, "mul", 0))
            adjoint = taken.get()
        task.add(op.args[-1], adjoint)

    def _at_entry(self, loop: Op) -> dict[Op, Value]:
        return {each: self._entries[loop][each].get() for each in self._task.turns(loop).outer}

    def _again_forwards(self, loop: Op) -> None:
        builder, (turn, ending) = current(), turn_and_ending(loop)
        sweep = _Sweep(self._task, self.new, self._at_entry(loop))
        sweep.new[loop] = builder.emit(loop.code, loop.type, tuple(map(self.operand, loop.args)))
        with builder.inside(sweep.new[loop]):
            sweep.there_and_back(turn)
            sweep.block(ending)

    def _in_turn(self, loop: Op, number: Value) -> dict[Op, Op]:
        if loop.code != "for":
            return self.new
        return self.new | {loop: narrow(self.operands(loop)[0] + number, loop.low, loop.high + 1).op}

    def _again_backwards(self, loop: Op) -> None:
        task, state, turn = self._task, self._at_entry(loop), turn_and_ending(loop)[0]
        count, carried = self._entries[loop][loop].get(), task.turns(loop).carried

        def slots(number: Value) -> Sequence[tuple[Op, Value]]:
            return [(each, first + int32(number) * len(carried) + n) for n, each in enumerate(carried)]

        if carried:
            first = task.room(loop, cast(count, i64) * len(carried))
            sweep = _Sweep(task, self.new, state)
            with serial(0, count) as number:
                for each, at in slots(number):
                    stacks().turns.put(at, sweep.variables[each].get())
                sweep.new |= {loop: self._in_turn(loop, number).get(loop, loop)}
                sweep.block(turn)
        with serial(0, count) as done:
            number = count - 1 - done
            state |= {each: stacks().turns.get(at, each.type) for each, at in slots(number)}
            _Sweep(task, self._in_turn(loop, number), state).there_and_back(turn)


def adjoint(
    body: Block, flow: Flow, inputs: Collection[Storage], outputs: Collection[Storage], shadows: Shadows
) -> Block:
    task, loop = _Task(body, flow, inputs, outputs, shadows), parallel_loop(body)

    def in_a_thread(sweep: _Sweep, block: Block) -> None:
        task.rooms = {each: (Variable(int32(0)), Variable(constant(i64, 0))) for each in task.stacked}
        sweep.there_and_back(block)

    with Builder() as builder:
        if task.stacked:
            stacks().turns.empty()
        extremes.find_finals(body, outputs, shadows)
        sweep = _Sweep(task, {})
        if loop is None:
            in_a_thread(sweep, body)
        else:  # What comes before the loop only reads, and each iteration answers for its own use of that.
            sweep.block(before := body[: body.index(loop)])
            sweep.new[loop] = builder.emit("each", void, tuple(map(sweep.operand, loop.args)), loop.attr)
            with builder.inside(sweep.new[loop]):
                sweep.block(list(loop_indices(loop).values()))
                in_a_thread(sweep, before + [op for op in loop.blocks[0] if op.code != "index"])
        extremes.scale_by_factors(body, outputs, shadows, "grad")
    prune(builder.body)
    return builder.body
