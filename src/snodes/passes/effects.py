"""What a task reads, writes and activates. Most passes begin by asking."""

from collections import defaultdict

from snodes.ir.nodes import Block, Op, used, walk
from snodes.layout.level import Level
from snodes.layout.storage import Place, Storage

ACCESSES = ("read", "write", "update")


def storage_of(op: Op) -> Storage:
    storage: Storage = op.attr[0] if op.code == "update" else op.attr
    return storage


def indices_of(op: Op) -> tuple[Op, ...]:
    return op.args if op.code == "read" else op.args[:-1]


def parallel_loop(body: Block) -> Op | None:
    return next((op for op in body if op.code == "each"), None)


def loop_indices(loop: Op) -> dict[int, Op]:
    """The indices that the body uses, by position."""
    return {op.attr[0]: op for op in loop.blocks[0] if op.code == "index"}


class Effects:
    def __init__(self, body: Block) -> None:
        self.accesses: dict[object, list[Op]] = defaultdict(list)
        """By alias. An append counts as an access to the fields that it fills."""
        self.written: set[object] = set()
        self.trees: set[Level] = set()
        """The children of the root below which the task does anything."""
        self.changing: set[Level] = set()
        """Those below which activity may change."""
        self.shrinking: set[Level] = set()
        """Those below which cells may be deactivated."""
        self.unlinked: list[Level] = []
        self._used = used(body)
        self._accumulates: dict[tuple[Storage, str], bool] = {}
        for op in walk(body):
            if op.code in ACCESSES:
                self._access(op, storage_of(op))
            elif op.code in ("load", "store", "atomic") and isinstance(op.attr.region, Storage):
                self.accesses[op.attr.region].append(op)  # At a loop's own cell, so it activates nothing.
                self.written |= {op.attr.region} if op.code != "load" else set()
            elif op.code == "query":
                self.trees.add(op.attr.level.path[0])
            elif op.code == "change":
                action = op.attr
                self.trees.add(action.level.path[0])
                self.changing.add(action.level.path[0])
                if action.shrinks:
                    self.shrinking.add(action.level.path[0])
                if action.unlinks:
                    self.unlinked.append(action.level)
                for place in action.places:
                    self._access(op, place)

    def _access(self, op: Op, storage: Storage) -> None:
        self.accesses[storage.alias].append(op)
        if isinstance(storage, Place):
            self.trees.add(storage.level.path[0])
        if op.code != "read":
            self.written.add(storage.alias)
            if isinstance(storage, Place) and not storage.always_there:
                self.changing.add(storage.level.path[0])

    def may_vanish(self, storage: Storage) -> bool:
        """Whether the task may deactivate cells of this storage."""
        return isinstance(storage, Place) and storage.level.path[0] in self.shrinking

    def is_steady(self, storage: Storage) -> bool:
        """Whether every value stays as it is throughout the task."""
        return storage.alias not in self.written and not self.may_vanish(storage)

    def only_accumulates(self, storage: Storage, operator: str) -> bool:
        """Whether the task touches the storage solely by this atomic, and never looks at a result."""
        if (storage, operator) not in self._accumulates:
            self._accumulates[storage, operator] = not self.may_vanish(storage) and all(
                op.code == "update" and op.attr[1] == operator and op not in self._used
                for op in self.accesses[storage.alias]
            )
        return self._accumulates[storage, operator]
