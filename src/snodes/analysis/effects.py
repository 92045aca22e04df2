"""What a task reads, writes and activates. Most passes begin by asking."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from snodes.ir.fold import split_constant
from snodes.ir.nodes import Block, Op, used, walk
from snodes.layout.actions import Activate, NodeAction
from snodes.layout.domains import Binned
from snodes.layout.level import Level
from snodes.layout.storage import Place, Storage

ACCESSES = ("read", "write", "update")
TOUCH = "touch"
"""The operator of an update that only activates its cell, and is silent outside the field."""


def storage_of(op: Op) -> Storage:
    storage: Storage = op.attr.storage if op.code == "update" else op.attr
    return storage


def place_of(op: Op) -> Place:
    place = storage_of(op)
    assert isinstance(place, Place)
    return place


def action_of(op: Op) -> NodeAction:
    action: NodeAction = op.attr
    return action


def indices_of(op: Op) -> tuple[Op, ...]:
    return op.args if op.code == "read" else op.args[:-1]


def parallel_loop(body: Block) -> Op | None:
    return next((op for op in body if op.code == "each"), None)


def loop_indices(loop: Op) -> dict[int, Op]:
    """The indices that the body uses, by position."""
    return {op.index.position: op for op in loop.blocks[0] if op.code == "index"}


class Effects:
    """Writes below a level in `passive` do not activate."""

    def __init__(self, body: Block, passive: Collection[Level] = ()) -> None:
        self.accesses: dict[object, list[Op]] = defaultdict(list)
        """By alias. An append counts as an access to the fields that it fills."""
        self.written: set[object] = set()
        self.in_tree: dict[Level, list[Op]] = defaultdict(list)
        """For each child of the root, what the task does below it."""
        self.changing: set[Level] = set()
        """Those below which activity may change."""
        self.shrinking: set[Level] = set()
        """Those below which cells may be deactivated."""
        self.unlinked: list[Level] = []
        self.watched: set[Level] = set()
        """Those in which it matters to the task when a cell becomes active."""
        self._passive, self._writes_passively = passive, defaultdict[Level, set[bool]](set)
        self._used = used(body)
        self._accumulates: dict[tuple[Storage, str], bool] = {}
        for op in walk(body):
            if op.code in ACCESSES:
                self._access(op, storage_of(op))
            elif op.code in ("load", "store", "atomic", "cas") and isinstance(op.access.region, Storage):
                self.accesses[op.access.region].append(op)  # At a loop's own cell, so it activates nothing.
                self.written |= {op.access.region} if op.code != "load" else set()
            elif op.code == "query":
                self.in_tree[action_of(op).level.path[0]].append(op)
                self.watched.add(action_of(op).level.path[0])
            elif op.code == "change":
                action = action_of(op)
                self.in_tree[action.level.path[0]].append(op)
                self.changing.add(action.level.path[0])
                self._writes_passively[action.level.path[0]].add(False)
                if not isinstance(action, Activate):
                    self.watched.add(action.level.path[0])
                if action.shrinks:
                    self.shrinking.add(action.level.path[0])
                if action.unlinks:
                    self.unlinked.append(action.level)
                for place in action.places:
                    self._access(op, place)
        self.half_passive = {top for top, ways in self._writes_passively.items() if len(ways) > 1}
        """Those where a write that does not activate may find a cell that another write has activated."""
        self.watched |= self.half_passive

    def _access(self, op: Op, storage: Storage) -> None:
        self.accesses[storage.alias].append(op)
        if isinstance(storage, Place):
            self.in_tree[storage.level.path[0]].append(op)
        if op.code != "read":
            self.written.add(storage.alias)
            if isinstance(storage, Place) and not storage.always_there:
                self.changing.add(storage.level.path[0])
                is_passive = any(level in self._passive for level in storage.level.path)
                self._writes_passively[storage.level.path[0]].add(is_passive)

    def may_vanish(self, storage: Storage) -> bool:
        """Whether the task may deactivate cells of this storage."""
        return isinstance(storage, Place) and storage.level.path[0] in self.shrinking

    def is_unchanging(self, storage: Storage) -> bool:
        """Whether every value stays as it is throughout the task."""
        return storage.alias not in self.written and not self.may_vanish(storage)

    def _is_blind(self, op: Op, operator: str) -> bool:
        return op.code == "update" and op.update.operator == operator and op not in self._used

    def only_accumulates(self, storage: Storage, operator: str) -> bool:
        """Whether the task touches the storage solely by this atomic, and never looks at a result."""
        if (storage, operator) not in self._accumulates:
            self._accumulates[storage, operator] = not self.may_vanish(storage) and all(
                self._is_blind(op, operator) for op in self.accesses[storage.alias]
            )
        return self._accumulates[storage, operator]

    def is_flag(self, write: Op) -> bool:
        """Whether it puts one constant at a fixed index, and the task changes that cell in no other way."""
        storage = storage_of(write)
        if any(x.code != "const" for x in write.args) or self.may_vanish(storage):
            return False
        return all(
            op.code == "read"
            or _are_apart(op, write)
            or (op.code, op.attr, op.args) == ("write", storage, write.args)
            for op in self.accesses[storage.alias]
        )

    def shows_activation(self, storage: Storage) -> bool:
        """Whether the task could tell that a write here had not yet activated its cell."""
        return (
            isinstance(storage, Place) and not storage.always_there and storage.level.path[0] in self.watched
        )

    def may_wait(self, update: Op) -> bool:
        """Whether nothing in the task can tell if this atomic happens now or at the end."""
        storage, operator = storage_of(update), update.update.operator
        if self.may_vanish(storage) or self.shows_activation(storage):
            return False
        return self.only_accumulates(storage, operator) or all(
            self._is_blind(op, operator) or _are_apart(op, update) for op in self.accesses[storage.alias]
        )


def _are_apart(op: Op, other: Op) -> bool:
    """Whether two accesses differ in a constant index."""
    if op.code not in ACCESSES or storage_of(op) is not storage_of(other):
        return False
    pairs = zip(indices_of(op), indices_of(other), strict=True)
    return any(a.code == b.code == "const" and a.attr != b.attr for a, b in pairs)


def invariants(loop: Op) -> set[Op]:
    """The ops in a loop's body whose value is the same in every iteration."""
    inside, found = set(walk(loop.blocks[0])), set[Op]()
    for op in walk(loop.blocks[0]):
        if op.pure and all(arg in found or arg not in inside for arg in op.args):
            found.add(op)
    return found


def separates(indices: Sequence[Op], loop: Op, varying: Collection[Op]) -> bool:
    """Whether no two iterations of a parallel loop can have the same `indices`."""
    own = list(loop_indices(loop).values())
    if isinstance(loop.attr, Binned):
        del own[1:]  # Particles share their cell.

    def moving_part(position: Op) -> list[Op]:
        position = split_constant(position)[0]
        return [arg for arg in position.args if arg in varying] if position.code == "add" else [position]

    return all(any(moving_part(position) == [index] for position in indices) for index in own)
