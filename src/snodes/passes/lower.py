"""Replaces what is left of fields, nodes and messages with walks, loads and stores."""

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import partial

from snodes.analysis.effects import TOUCH, Effects, action_of, storage_of
from snodes.analysis.runs import Runs
from snodes.ir.builder import Builder, current
from snodes.ir.fold import split_constant
from snodes.ir.nodes import LOOPS, Op, Task, walk
from snodes.ir.optimisations import applies, enabled
from snodes.ir.rewrite import Rewriter, prune
from snodes.ir.statements import Pointer, when
from snodes.ir.values import Value, differ_in_bits, select, value
from snodes.layout.domains import Cells
from snodes.layout.level import Level
from snodes.layout.status import Reporter, halted_earlier
from snodes.layout.storage import Place
from snodes.layout.walk import Walker
from snodes.passes.cursors import Cursor, plan_cursors
from snodes.passes.rows import Row, find_rows

_WIDEST_GAP = 8


def lower(task: Task, reporter: Reporter, passive: Collection[Level], in_lockstep: bool = False) -> Walker:
    """Gives the walker, which knows what the task may activate."""
    prune(task.body)
    effects = Effects(task.body, passive)
    if enabled("sharing"):
        walker = Walker(reporter, effects.changing, effects.shrinking | effects.half_passive, passive)
    else:
        walker = Walker(reporter, effects.in_tree, effects.in_tree, passive)
    rows = find_rows(task, effects) if in_lockstep else {}
    cursors = plan_cursors(task.body, effects, passive, rows)
    task.notes += dict.fromkeys(cursor.describe() for cursor in cursors)
    task.notes += ["lanes that go along a row share their walks"] * bool(rows)
    with Builder() as builder, when(~halted_earlier()):
        _Lowerer(walker, effects, cursors, rows, _flags(task, effects)).block(task.body)
    task.body = builder.body
    prune(task.body)
    return walker


def _flags(task: Task, effects: Effects) -> set[Op]:
    """The writes, such as `changed[None] = 1`, that many iterations of a parallel loop may repeat."""
    in_parallel = walk([op for op in task.body if op.code == "groups"])
    writes = (op for op in in_parallel if op.code == "write" and not storage_of(op).codec)
    return {op for op in writes if effects.is_flag(op)}


class _Lowerer(Rewriter):
    def __init__(
        self,
        walker: Walker,
        effects: Effects,
        cursors: Collection[Cursor],
        rows: dict[Op, Row],
        flags: set[Op],
    ) -> None:
        super().__init__()
        self._walker, self._effects, self._rows = walker, effects, rows
        self._runs, self._flags = Runs(), flags
        self._cursor_of = {op: cursor for cursor in cursors for op in cursor.accesses}
        self._before: dict[Op | None, list[Callable[[], None]]] = defaultdict(list)
        for cursor in cursors:
            self._before[cursor.kept_through].append(cursor.declare)
            self._before[cursor.found_before].append(partial(cursor.move, walker, self.operand))

    def may_set(self, loop: Op) -> set[Op] | None:
        has_cursor = any(op in self._cursor_of for op in walk([loop]))
        return None if has_cursor else super().may_set(loop)

    def _cell(self, op: Op, indices: list[Value]) -> tuple[Pointer, Value]:
        walker, cursor = self._walker, self._cursor_of.get(op)
        if op.code == "read":
            return cursor.find(op, indices) if cursor else storage_of(op).find(walker, indices, op.pure)
        return cursor.reach(op, walker, indices) if cursor else storage_of(op).reach(walker, indices)

    def rewrite(self, op: Op) -> Op | None:
        walker, result = self._walker, None
        if not enabled("sharing"):
            walker.something_changed()
        for prepare in self._before.get(op, ()):
            prepare()
        match op.code:
            case "read" if op in self._rows:
                result = self._read_row(op, self._rows[op])
            case "read":
                cell, exists = self._cell(op, self.operands(op))
                result = storage_of(op).load(cell, exists, movable=op.pure)
            case "update" if op.update.operator == TOUCH:
                self._touch(op.attr.storage, self.operands(op)[:-1])
            case "update" if op in self._rows:
                self._add_to_row(op, self._rows[op])
            case "write" | "update":
                result = self._change(op, *self._cell(op, self.operands(op)[:-1]))
            case "hint":
                return self.operand(op.args[0])
            case "query":
                result = action_of(op).emit(walker, self.operands(op))
            case "change":
                result = action_of(op).emit(walker, self.operands(op))
                walker.something_changed()
            case "report":
                walker.reporter.report(op.attr, self.operands(op))
            case code:
                if code in LOOPS:
                    walker.something_changed()  # An earlier iteration may have.
                return self.copy(op)
        return None if result is None else result.op

    def _change(self, op: Op, cell: Pointer, exists: Value) -> Value | None:
        storage, operand = storage_of(op), self.operands(op)[-1]
        if op.code == "write":
            if applies("glances", op in self._flags):  # Stores to one address queue, and loads do not.
                exists &= differ_in_bits(storage.load(cell, exists), operand)
            storage.store(cell, operand, exists)
            return None
        unordered = applies("deferral", self._effects.only_accumulates(storage, "add"))
        run = self._runs.number(op) if unordered else 0
        return storage.atomic(cell, op.update.operator, operand, exists, unordered=unordered, run=run)

    def _read_row(self, op: Op, row: Row) -> Value:
        result = row.place.background
        for is_in, cell, found in row.pieces(self._walker, self.operands(op), self.operand, op.pure):
            result = select(is_in, row.place.load(cell, is_in & found.in_range, movable=op.pure), result)
        return result

    def _add_to_row(self, op: Op, row: Row) -> None:
        """A lane whose block is not there yet goes the usual way."""
        indices, is_done = self.operands(op)[:-1], value(False)
        for is_in, cell, found in row.pieces(self._walker, indices, self.operand, True):
            with when(is_in & found.active):
                self._change(op, cell, value(True))
            is_done |= is_in & found.active
        with when(~is_done):
            self._change(op, *self._cell(op, indices))

    def _touch(self, place: Place, indices: list[Value]) -> None:
        """There is nothing to do where an earlier cell of the same block was touched too."""
        cells, is_needed = Cells(place.level), place.contains(indices)
        parts = [split_constant(x.op) for x in indices]
        for axis, size in enumerate(cells.extents.values() if cells.come_together else ()):
            base, step = parts[axis]
            for gap in range(1, min(size, _WIDEST_GAP)):
                if current().has_done((TOUCH, place, *parts[:axis], (base, step - gap), *parts[axis + 1 :])):
                    is_needed &= (indices[axis] - place.shift[axis]) % size < gap
                    break
        current().once((TOUCH, place, *parts), lambda: None)
        with when(is_needed):
            place.reach(self._walker, indices)
