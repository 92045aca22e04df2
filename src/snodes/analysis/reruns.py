"""What it takes to run a task again after it has found a pool too small.

Activating a cell twice, or storing the same value twice, does no harm. Adding twice does.
"""

from __future__ import annotations

from collections.abc import Collection

from snodes.analysis.effects import (
    ACCESSES,
    Effects,
    action_of,
    indices_of,
    invariants,
    loop_indices,
    parallel_loop,
    separates,
    storage_of,
)
from snodes.analysis.relative import is_at_cell
from snodes.ir.nodes import LOOPS, Block, Op, root, used, walk
from snodes.ir.rewrite import dependencies
from snodes.layout.actions import Activate, Condemn
from snodes.layout.buffers import Buffer
from snodes.layout.domains import Cells
from snodes.layout.level import Level
from snodes.layout.status import SHARED
from snodes.layout.storage import Place

_IDEMPOTENT = ("min", "max", "and", "or")


class Reruns:
    """For one task, while its accesses still have indices."""

    def __init__(self, body: Block, passive: Collection[Level]) -> None:
        self._body, self._passive, self._loop = body, passive, parallel_loop(body)
        self._effects, self._ops = Effects(body, passive), list(walk(body))
        self.activations = {op: level for op in self._ops if (level := self._activated_by(op))}
        """The ops that may activate a cell, with its level."""
        self._raw_writes = {
            root(op.args[0]).attr for op in self._ops if op.code in ("store", "atomic", "cas")
        }

    def _activated_by(self, op: Op) -> Level | None:
        if op.code == "change" and not isinstance(op.attr, Condemn):
            level = action_of(op).level
        elif op.code in ("write", "update") and isinstance(place := storage_of(op), Place):
            if place.always_there or self._is_at_own_cell(op, place):
                return None
            level = place.level
        else:
            return None
        return None if any(each in self._passive for each in level.path) else level

    def _is_at_own_cell(self, op: Op, place: Place) -> bool:
        loop = self._loop
        if loop is None or not isinstance(loop.attr, Cells) or loop.attr.level is not place.level:
            return False
        return is_at_cell(indices_of(op), loop_indices(loop).values(), place.shift)

    def _seen_levels(self) -> list[Level]:
        """Those in which the loop may visit cells that the task activates.

        It passes over blocks that were born at its own time, but bits and lengths have no time.
        """
        path = self._loop.attr.level.path if self._loop and isinstance(self._loop.attr, Cells) else []
        changing = {each.head for level in self.activations.values() for each in level.path}
        return [level for level in path if level.head in changing and level.sparse and not level.pooled]

    def _depends_on_activity(self) -> bool:
        """Whether the task would go wrong if the cells which it activates had been activated beforehand."""
        if any(op.code == "change" and not isinstance(op.attr, Activate | Condemn) for op in self._ops):
            return True
        asked = {action_of(op).level.path[0] for op in self._ops if op.code == "query"}
        return any(level.path[0] in asked | self._effects.half_passive for level in self.activations.values())

    def spoiled(self) -> set[Buffer] | None:
        """The buffers that a second run would leave wrong, or None for all that the task writes."""
        needed, found = used(self._body), set(self._raw_writes)
        for alias in self._effects.written:
            ops = self._effects.accesses[alias]
            if any(op.code not in ("write", "update") or op in needed for op in ops):
                return None  # It looks at its own writes, so a second run may go another way.
            operators = {op.update.operator if op.code == "update" else "write" for op in ops}
            rounds_others = any((codec := storage_of(op).codec) and codec.reads_others for op in ops)
            if rounds_others or len(operators) > 1 or operators.isdisjoint(("write", *_IDEMPOTENT)):
                found |= {buffer for op in ops for buffer in storage_of(op).buffers()}
        if any(op.code == "report" and op.attr.prints for op in self._ops):
            found.add(SHARED)
        # A second run may visit cells whose bits the first has set, as the first might have.
        sees_lengths = not all(level.note_words() for level in self._seen_levels())
        return None if sees_lengths or self._depends_on_activity() else found

    def slice(self) -> set[Op] | None:
        """The ops that decide which cells the task activates, or None if they cannot be run ahead of it."""
        condemns = any(isinstance(op.attr, Condemn) for op in self._ops)
        if not self.activations or condemns or self._seen_levels() or self._depends_on_activity():
            return None
        needs, live = dependencies(self._body), set[Op]()
        pending = [each for op in self.activations for each in (*self._indices(op), *needs[op])]
        while pending:
            if (op := pending.pop()) in live:
                continue
            live.add(op)
            pending += [*op.args, *needs.get(op, ())]
            if op.code in ("update", "atomic") or (
                op.code == "load" and root(op.args[0]).attr in self._raw_writes
            ):
                return None
            if op.code == "read" and not self._effects.is_unchanging(storage_of(op)):
                if not self._is_private(op):
                    return None
                pending += self._writes_before(op)
        return live

    def _indices(self, op: Op) -> tuple[Op, ...]:
        return op.args if op.code == "change" else indices_of(op)

    def _is_private(self, read: Op) -> bool:
        """Whether each iteration has one scalar of the storage to itself, so a variable can stand for it."""
        if self._loop is None:
            return False
        ops, body, storage = self._effects.accesses[storage_of(read).alias], self._loop.blocks[0], read.attr
        inside = set(walk(body))
        return (
            storage.codec is None
            and all(
                op.code in ACCESSES and storage_of(op) is storage and indices_of(op) == read.args
                for op in ops
            )
            and all(index in body or index not in inside for index in read.args)
            and separates(read.args, self._loop, inside - invariants(self._loop))
            and not (
                isinstance(storage, Place) and any(level in self._passive for level in storage.level.path)
            )
        )

    def _writes_before(self, read: Op) -> list[Op]:
        assert self._loop is not None
        last = self._ops.index(read)
        for inner in walk(self._loop.blocks[0]):
            if inner.code in LOOPS and read in (body := list(walk([inner]))):
                last = self._ops.index(body[-1])
                break
        earlier = set(self._ops[: last + 1])
        return [
            op for op in self._effects.accesses[storage_of(read).alias] if op.code != "read" and op in earlier
        ]
