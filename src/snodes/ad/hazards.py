"""Where a task sees its own effects, or those of its other threads.

All of it rests on one assumption: a cell that one thread plainly writes, no other reads. A program that
breaks it has no definite result to differentiate.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from snodes.ad.flow import STORES, target
from snodes.ad.markers import Adder
from snodes.analysis.effects import action_of, indices_of, invariants, loop_indices, parallel_loop, separates
from snodes.ir.fold import split_constant
from snodes.ir.nodes import Block, Op, used, walk
from snodes.ir.statements import Variable, when
from snodes.ir.types import u1
from snodes.ir.values import COMBINE, Value, constant
from snodes.layout.actions import IsActive
from snodes.layout.domains import Cells
from snodes.layout.kinds.dynamic import Append, Shorten
from snodes.layout.level import Level
from snodes.layout.packing import Meant
from snodes.layout.storage import Column, Place, Storage


def _group(storage: Storage) -> object:
    return storage.alias if isinstance(storage, Column) else storage


def _parts(index: Op) -> tuple[Op | None, int]:
    return (None, index.attr) if index.code == "const" else split_constant(index)


class Hazards:
    def __init__(self, body: Block, passive: Collection[Level] = ()) -> None:
        self.loop, self._passive, self._used = parallel_loop(body), passive, used(body)
        self.order: dict[Op, int] = {}
        self.around: dict[Op, tuple[Op, ...]] = {}
        """The serial loops that each op is in."""
        self.block_of: dict[Op, Block] = {}
        self._survey(body, ())
        self._varying = set(walk(self.loop.blocks[0])) - invariants(self.loop) if self.loop else set()
        self._stores: dict[object, list[Op]] = defaultdict(list)
        self.changes: dict[Level, list[Op]] = defaultdict(list)
        """For each child of the root, the ops that may change what is active below it."""
        for op in self.order:
            if op.code in STORES:
                self._stores[_group(place := target(op))].append(op)
                if isinstance(place, Place) and self._activates(op, place):
                    self.changes[place.level.path[0]].append(op)
            elif op.code == "change":
                self.changes[action_of(op).level.path[0]].append(op)

    def _survey(self, block: Block, loops: tuple[Op, ...]) -> None:
        for op in block:
            self.order[op], self.around[op], self.block_of[op] = len(self.order), loops, block
            for inner in op.blocks:
                self._survey(inner, (*loops, op) if op.code in ("for", "loop") else loops)

    def is_passive(self, storage: Storage) -> bool:
        return isinstance(storage, Place) and any(level in self._passive for level in storage.level.path)

    def _activates(self, op: Op, place: Place) -> bool:
        if place.always_there or self.is_passive(place):
            return False
        if self.loop is None or not isinstance(cells := self.loop.attr, Cells):
            return True
        own = zip(loop_indices(self.loop).values(), place.shift, strict=False)
        return not (
            cells.level.bounds == place.level.bounds
            and all(level in cells.level.path for level in place.level.path if level.head.sparse)
            and list(own) == list(map(_parts, indices_of(op)))
        )

    def stores_to(self, op: Op) -> list[Op]:
        return self._stores[_group(target(op))]

    def is_exclusive(self, store: Op) -> bool:
        """Whether no two threads make this store to one cell."""
        return self.loop is None or separates(indices_of(store), self.loop, self._varying)

    def is_private(self, store: Op) -> bool:
        """Whether no other thread makes any store to its cell."""
        return self.loop is None or (
            self.is_exclusive(store)
            and all(
                self.is_same(store, other) or self._never_meet(store, other, self._varying)
                for other in self.stores_to(store)
            )
        )

    def is_same(self, a: Op, b: Op) -> bool:
        return target(a) is target(b) and indices_of(a) == indices_of(b)

    def _never_meet(self, a: Op, b: Op, changing: Collection[Op | None]) -> bool:
        """Whatever values the `changing` ops take."""
        ours, theirs = target(a), target(b)
        if ours is not theirs:
            return isinstance(ours, Column) and isinstance(theirs, Column) and ours.array is theirs.array
        for x, y in zip(indices_of(a), indices_of(b), strict=True):
            (base, step), (other, other_step) = _parts(x), _parts(y)
            if (
                x.high < y.low
                or y.high < x.low
                or (base is other and step != other_step and base not in changing)
            ):
                return True
        return False

    def _shared_loops(self, a: Op, b: Op) -> list[Op]:
        return [loop for loop in self.around[a] if loop in self.around[b]]

    def turns_differ(self, a: Op, b: Op, loop: Op) -> bool:
        """Whether two accesses are at different cells in different turns of a loop."""
        pairs = zip(indices_of(a), indices_of(b), strict=True) if target(a) is target(b) else ()
        return any(x is y and _parts(x)[0] is loop for x, y in pairs)

    def may_meet(self, a: Op, b: Op) -> bool:
        """In one thread."""
        loops = self._shared_loops(a, b)
        return not self._never_meet(a, b, set(walk(loops[:1])))

    def _may_precede(self, a: Op, b: Op) -> bool:
        return self.order[a] < self.order[b] or bool(self._shared_loops(a, b))

    def seen_by(self, read: Op) -> list[Op]:
        """The ops that may have changed what it reads, since the task began."""
        found = []
        for store in self.stores_to(read):
            loops = self._shared_loops(store, read)
            is_earlier = self.order[store] < self.order[read]
            is_earlier |= not all(self.turns_differ(store, read, loop) for loop in loops)
            is_shared = store.code == "update" and not self.is_private(store)
            if (is_earlier and self.may_meet(store, read)) or (
                is_shared and not self._never_meet(store, read, self._varying | set(walk(loops[:1])))
            ):
                found.append(store)
        for op in self.changes.get(read.attr.level.path[0], ()) if isinstance(read.attr, Place) else ():
            if op.code == "change" and self._may_precede(op, read):
                found += [op] * (op.attr.shrinks or read.attr.word in (x.word for x in op.attr.places))
        return found

    def depends_on_order(self, op: Op) -> bool:
        """Whether what it does or gives may differ when the task is run again."""
        if op.code == "update":
            return op in self._used and not self.is_private(op)
        return op.code == "change" and self.loop is not None and isinstance(op.attr, Append | Shorten)

    def is_plain_atomic(self, op: Op) -> bool:
        """Whether it is an atomic that had better be a read and a write."""
        is_sum = op.code == "update" and op.update.operator == "add" and op not in self._used
        return (
            op.code == "update"
            and not is_sum
            and self.is_private(op)
            and not isinstance(op.attr.storage, Meant)
        )


class _Plain(Adder):
    def __init__(self, hazards: Hazards) -> None:
        super().__init__()
        self._hazards = hazards

    def rewrite(self, op: Op) -> Op | None:
        if op.code not in STORES:
            return self.copy(op)
        if not self._hazards.is_passive(place := target(op)):
            return self._store(op)
        assert isinstance(place, Place)
        old = Variable(constant(place.dtype, 0))
        with when(IsActive(place.level, place.shift).request("query", u1, self.operands(op)[:-1])):
            if (found := self._store(op)) is not None and op.code == "update":
                old.set(Value(found))
        return old.op

    def _store(self, op: Op) -> Op | None:
        if not self._hazards.is_plain_atomic(op):
            return self.copy(op)
        *indices, operand = self.operands(op)
        old = target(op).read(indices)
        target(op).write(indices, COMBINE[op.update.operator](old, operand))
        return old.op


def made_plain(body: Block, passive: Collection[Level]) -> Block:
    """Its stores are made only where they take effect, and its private atomics are reads and writes."""
    hazards = Hazards(body, passive)
    stores = [op for op in walk(body) if op.code in STORES]
    is_needed = any(hazards.is_plain_atomic(op) or hazards.is_passive(target(op)) for op in stores)
    return _Plain(hazards).applied_to(body) if is_needed else body
