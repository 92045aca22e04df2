"""Keeps a scalar that no other iteration touches in a variable, from its first access to its last.

    each i:                          each i:
        for j:                           v = read(f[i])
            if j != i:       ->          for j:
                f[i] += g(j)                 if j != i: v += g(j); changed = true
                                         if changed: write(f[i], v)

That is legal when every access to the field has the same indices, those differ between iterations, and
nothing in the task can tell when the cell becomes active. A jump out of that span stores the value first.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import groupby

from snodes.analysis.effects import Effects, indices_of, invariants, parallel_loop, separates, storage_of
from snodes.ir.builder import Builder, current
from snodes.ir.nodes import LOOPS, Block, Op, stretches, walk
from snodes.ir.optimisations import applies, enabled
from snodes.ir.rewrite import Rewriter, prune
from snodes.ir.statements import Variable, when
from snodes.ir.types import void
from snodes.ir.values import Value, apply, constant, select
from snodes.layout.level import Level
from snodes.layout.storage import Place


def promote_cells(body: Block, passive: Collection[Level]) -> Block:
    candidates = _private_accesses(body, passive) if enabled("promotion") else []
    spans = list(_spans(body, candidates))
    if not applies("promotion", spans):
        return body
    with Builder() as builder:
        _Promoter(body, spans).block(body)
    prune(builder.body)
    return builder.body


def _private_accesses(body: Block, passive: Collection[Level]) -> list[list[Op]]:
    """Those of each storage that is written, and that each iteration has one scalar of to itself."""
    effects, loop, found = Effects(body, passive), parallel_loop(body), []
    varying = set(walk(loop.blocks[0])) - invariants(loop) if loop else set()
    for alias, ops in effects.accesses.items():
        if alias not in effects.written or any(op.code not in ("read", "write") for op in ops):
            continue
        storage, indices = storage_of(ops[0]), indices_of(ops[0])
        is_plain = alias is storage and storage.codec is None
        is_plain &= not (isinstance(storage, Place) and any(x in passive for x in storage.level.path))
        is_plain &= not effects.may_vanish(storage) and not effects.shows_activation(storage)
        is_one_cell = all(op.attr is storage and indices_of(op) == indices for op in ops)
        if is_plain and is_one_cell and (loop is None or separates(indices, loop, varying)):
            found.append(ops)
    return found


class _Span:
    """The statements of one block in which a variable stands for a scalar."""

    def __init__(self, statements: Block, accesses: list[Op]) -> None:
        self.statements, self.accesses, self.inside = statements, accesses, set(walk(statements))
        self.first = statements[0]
        self.writes = [op for op in accesses if op.code == "write"]
        self.stored_after = next((x for x in statements[::-1] if set(walk([x])) & {*self.writes}), None)
        self.value: Variable
        self.changed: Variable | None = None
        """None once a write has certainly happened."""


def _spans(block: Block, candidates: list[list[Op]]) -> Iterable[_Span]:
    """One starts at an access, or at a loop round one, so that it adds no load to a path that had none."""
    position = {op: n for n, statement in enumerate(block) for op in walk([statement])} if candidates else {}
    nested: dict[int, list[list[Op]]] = {}
    for ops in candidates:
        ops = [op for op in ops if op in position]
        for n, op in enumerate(ops):
            statement = block[at := position[op]]
            repeats = statement.code in LOOPS and statement.code != "each"
            repeats &= all(position.get(index) != at for index in indices_of(op))
            if statement is op or repeats:
                if repeats or [x.code for x in ops[n:]] not in (["read"], ["write"], ["read", "write"]):
                    yield _Span(block[at : position[ops[-1]] + 1], ops[n:])
                    ops = ops[:n]
                break
        for at, run in groupby(ops, position.__getitem__):
            nested.setdefault(at, []).append(list(run))
    for at, inner in nested.items():
        for each in block[at].blocks:
            yield from _spans(each, inner)


class _Promoter(Rewriter):
    def __init__(self, body: Block, spans: list[_Span]) -> None:
        super().__init__()
        self._span_of = {op: span for span in spans for op in span.accesses}
        self._starting: dict[Op, list[_Span]] = {}
        self._unstored: list[_Span] = []
        for span in spans:
            self._starting.setdefault(span.first, []).append(span)
        self._stretch = {op: n for n, stretch in enumerate(stretches(body)) for op in stretch}
        self._flags: dict[object, Variable] = {}
        """Scalars that are written together share one, so that their stores can be merged."""

    def may_set(self, loop: Op) -> None:
        return None

    def rewrite(self, op: Op) -> Op | None:
        for starting in self._starting.get(op, ()):
            self._start(starting)
        if op.code == "exit":
            self._store([each for each in self._unstored if op.attr not in each.inside])
        result = self._access(op, self._span_of[op]) if op in self._span_of else self.copy(op)
        if due := [each for each in self._unstored if each.stored_after is op]:
            self._store(due)
            self._unstored = [each for each in self._unstored if each not in due]
        return result

    def _indices(self, span: _Span) -> list[Value]:
        return [Value(self.operand(x)) for x in indices_of(span.accesses[0])]

    def _start(self, span: _Span) -> None:
        storage = storage_of(first := span.accesses[0])
        is_overwritten = first is span.first and first.code == "write"
        span.value = Variable(
            constant(storage.dtype, 0) if is_overwritten else storage.read(self._indices(span))
        )
        key = self._stretch[span.first], *(self._stretch[op] for op in span.writes)
        if key not in self._flags:
            self._flags[key] = Variable(False)
        span.changed = self._flags[key]
        self._unstored += [span] * bool(span.writes)

    def _access(self, op: Op, span: _Span) -> Op | None:
        storage, indices = storage_of(op), self._indices(span)
        is_inside = storage.contains(indices)
        if op.code == "read":  # What is written out of range is lost.
            return select(is_inside, span.value, constant(op.type, 0)).op
        new = self.operands(op)[-1]
        if not is_inside.known:  # The error must come from this line, and now.
            with when(~is_inside):
                message, values = storage.outside(indices)
                current().emit("report", void, tuple(x.op for x in values), message.of_stray_write())
        if new.op.code == "mul" and new.dtype.is_float:  # It must not fuse with a sum that reads it.
            new = apply("rounded_mul", *map(Value, new.op.args))
        span.value.set(new)
        if op in span.statements:
            span.changed = None
        elif span.changed is not None:
            span.changed.set(True)
        return None

    def _store(self, spans: list[_Span]) -> None:
        builder = current()
        before = builder.span
        for _, run in groupby(spans, lambda each: id(each.changed)):
            together = list(run)
            with when(True if together[0].changed is None else together[0].changed):
                for each in together:
                    builder.span = each.writes[0].span
                    storage_of(each.writes[0]).write(self._indices(each), each.value)
        builder.span = before
