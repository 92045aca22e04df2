"""Makes a task computable again from the memory as it was before, with none of its stores made.

A read that follows the thread's own store to the same indices takes its value from a variable:

    write(x[i], a)          write(x[i], a);  v = a
    b = read(x[i])    ->    b = like(v, read(x[i]))

Anything else that the task may have changed, such as the index that `append` gives, is *logged*: the first
run notes it. Each iteration leaves a head, with its indices and the start of a chain of entries.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager

from snodes.ad.flow import STORES, Flow, reached, target, zeroed_by
from snodes.ad.hazards import Hazards
from snodes.ad.markers import Adder
from snodes.ad.stacks import stacks
from snodes.analysis.effects import action_of, indices_of, loop_indices
from snodes.ir.builder import Builder, current
from snodes.ir.nodes import Block, Op, root, used, walk
from snodes.ir.rewrite import dependencies, prune
from snodes.ir.statements import Variable
from snodes.ir.types import i32, void
from snodes.ir.values import COMBINE, Value, like, narrow, steady
from snodes.layout.domains import IndexBox


class Plan:
    """`followed` has the accesses that a variable follows, with the statement that it is declared before."""

    def __init__(self, body: Block, hazards: Hazards, flow: Flow) -> None:
        self.body, self._hazards = body, hazards
        self.followed: dict[Op, tuple[Op, Op]] = {}
        """Also the first of the accesses, which stands for the cell."""
        edges = {op: [*op.args, *more] for op, more in dependencies(body).items()}
        unstable, needed = [], used(body)
        moving = {x for top in hazards.changes for pool in top.pools() for x in (pool.data, pool.headers)}
        for op in walk(body):
            if op.code == "read" and (seen := hazards.seen_by(op)):
                edges[op] += seen
                unstable += [op] * (not self._follow(op, seen))
            elif op.code == "query":
                unstable += [op] * (action_of(op).level.path[0] in hazards.changes)
            elif op.code == "load":
                unstable += [op] * (root(op.args[0]).attr in moving)
            elif op.code in ("update", "change", "atomic", "cas") and op in needed:
                unstable.append(op)
        stores = (
            op for op in walk(body) if (op.code in STORES and target(op) in flow.feeds) or zeroed_by(op)
        )
        self.logged = reached(stores, edges).intersection(unstable)

    def _follow(self, read: Op, seen: list[Op]) -> bool:
        hazards = self._hazards
        if read in self.followed:
            return True
        stores = [op for op in hazards.stores_to(read) if hazards.may_meet(op, read)]
        if read.attr.codec or not all(
            op.code in STORES and hazards.is_same(op, read) for op in (*seen, *stores)
        ):
            return False
        if any(op.code == "update" and not hazards.is_private(op) for op in stores):
            return False
        block, loops = self._home(read)
        if not all(hazards.turns_differ(read, read, loop) for loop in loops):
            return False
        first = self.followed[stores[0]][1] if stores[0] in self.followed else read
        statement = next(op for op in block if not {read, *stores}.isdisjoint(walk([op])))
        if first is not read and hazards.order[self.followed[first][0]] < hazards.order[statement]:
            statement = self.followed[first][0]
        self.followed |= dict.fromkeys([first, read, *stores], (statement, first))
        return True

    def _home(self, access: Op) -> tuple[Block, tuple[Op, ...]]:
        """The outermost block of a thread in which its indices are known, and the loops round that."""
        hazards = self._hazards
        inside = set(walk(top := hazards.loop.blocks[0] if hazards.loop else self.body))
        last = max(
            (x for x in indices_of(access) if x in inside), key=hazards.order.__getitem__, default=None
        )
        if last is None:
            return top, ()
        if last.code == "for":
            return last.blocks[0], (*hazards.around[last], last)
        return hazards.block_of[last], hazards.around[last]


class _InThreads(Adder):
    """`begin` is called as each iteration starts, and `around` gives the loop that they are in."""

    begin: Callable[[list[Op]], None]

    def around(self, loop: Op) -> AbstractContextManager[object]:
        builder = current()
        self.new[loop] = builder.emit("each", void, tuple(map(self.operand, loop.args)), loop.attr)
        return builder.inside(self.new[loop])

    def rewrite(self, op: Op) -> Op | None:
        if op.code != "each":
            return self.inside(op)
        with self.around(op):
            self.begin(list(loop_indices(op).values()))
            self.block([each for each in op.blocks[0] if each.code != "index"])
        return None

    def inside(self, op: Op) -> Op | None:
        raise NotImplementedError


class _Logger(_InThreads):
    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._plan, self._log = plan, stacks()

    def begin(self, indices: list[Op]) -> None:
        self.block(indices)
        self._cursor, head = Variable(self._log.entries.take(2)), self._log.heads.take(len(indices) + 1)
        for position, x in enumerate([self._cursor.get(), *(Value(self.new[op]) for op in indices)]):
            self._log.heads.put(head + position, x)

    def inside(self, op: Op) -> Op | None:
        new = self.copy(op)
        if op in self._plan.logged and new is not None:
            at, entries = self._cursor.get(), self._log.entries
            self._cursor.set(entries.take(2))
            entries.put(at, Value(new))
            entries.put(at + 1, self._cursor.get())
        return new


class _Stabiliser(_InThreads):
    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._plan, self._variables = plan, dict[Op, Variable]()
        self._before: dict[Op, list[Op]] = defaultdict(list)
        for op, (statement, first) in plan.followed.items():
            self._before[statement] += [op] * (op is first)

    def around(self, loop: Op) -> AbstractContextManager[object]:
        if not self._plan.logged:
            return super().around(loop)
        return IndexBox().parallel([stacks().heads.count() // (len(loop_indices(loop)) + 1)])

    def begin(self, indices: list[Op]) -> None:
        if not self._plan.logged:
            return self.block(indices)
        heads, builder = stacks().heads, current()
        head = Value(builder.block[0]) * (len(indices) + 1) if builder.in_parallel else heads.count() * 0
        self._cursor = Variable(heads.get(head, i32))
        for position, op in enumerate(indices, 1):
            self.new[op] = narrow(heads.get(head + position, op.type), op.low, op.high + 1).op

    def inside(self, op: Op) -> Op | None:
        for first in self._before.get(op, ()):
            self._variables[first] = Variable(steady(first.attr.read(self.operands(first))))
        new, plan = self.copy(op), self._plan
        if op in plan.logged:
            at, entries = self._cursor.get(), stacks().entries
            self._cursor.set(entries.get(at + 1, i32))
            found = entries.get(at, op.type)
        elif op in plan.followed:
            found = variable = self._variables[plan.followed[op][1]]
            if op.code != "read":
                given = steady(self.operands(op)[-1])
                variable.set(given if op.code == "write" else COMBINE[op.update.operator](variable, given))
                return new
        else:
            return new
        assert new is not None
        return like(found, Value(new)).op if op.type.is_float else found.op


def _applied(rewriter: _InThreads, plan: Plan, begins: bool) -> Block:
    with Builder() as builder:
        if begins and not any(op.code == "each" for op in plan.body):
            rewriter.begin([])
        rewriter.block(plan.body)
    prune(builder.body)
    return builder.body


def logging(plan: Plan) -> Block:
    """The task, which also fills the log."""
    with Builder() as builder:
        stacks().heads.empty()
        stacks().entries.empty()
    return builder.body + _applied(_Logger(plan), plan, True)


def stabilised(plan: Plan) -> Block:
    """Its effects are there only to be differentiated."""
    if not (plan.logged or plan.followed):
        return plan.body
    return _applied(_Stabiliser(plan), plan, bool(plan.logged))
