"""Memory that threads take as they go: for the turns of a loop, and to log what depends on their order."""

from __future__ import annotations

import weakref

from snodes.errors import OutOfMemoryError
from snodes.ir.builder import current
from snodes.ir.statements import int32, when
from snodes.ir.types import DType, f64, i64
from snodes.ir.values import Scalar, Value, bit_cast, cast
from snodes.layout.kinds.dense import Dense
from snodes.layout.kinds.pointer import PointerLevel
from snodes.layout.level import Level
from snodes.layout.status import Message, encode
from snodes.layout.storage import Place
from snodes.runtime.device import Device
from snodes.runtime.session import session
from snodes.runtime.trees import Tree

_TABLES, _BLOCK = (2047, 512), 2048
_TOO_MANY = (
    "the gradient of this loop needs more than 2**31 numbers at once; spread its work over several calls"
)


class Stack:
    """Words of 64 bits. They lie in pools, and so grow as a field does."""

    def __init__(self, top: Level) -> None:
        self._count = self._place(Dense(top.layout, top, {}).attach())
        for size in _TABLES:
            top = PointerLevel(top.layout, top, {0: size}).attach()
        self._words = self._place(Dense(top.layout, top, {0: _BLOCK}).attach())

    @staticmethod
    def _place(level: Level) -> Place:
        level.places.append(place := Place("the tape", i64, level, [0] * len(level.axes)))
        return place

    def empty(self) -> None:
        self._count.write([], 0)

    def count(self) -> Value:
        return int32(self._count.read([], unchanging=True))

    def take(self, words: Scalar) -> Value:
        """The first of so many."""
        first = self._count.update([], "add", words)
        with when(first + words > self._words.level.most_cells):
            current().emit("report", attr=Message((_TOO_MANY,), OutOfMemoryError))
        return int32(first)

    def put(self, at: Value, x: Value) -> None:
        self._words.write([at], encode(x))

    def get(self, at: Value, dtype: DType) -> Value:
        word = self._words.read([at])
        return cast(bit_cast(word, f64) if dtype.is_float else word, dtype)


class Stacks:
    """One device's. `heads` and `entries` are the log, and share the child of the root that is `log`."""

    def __init__(self) -> None:
        self._trees = [Tree(is_private=True) for _ in range(2)]
        scratch, self.log = (Dense(x.layout, x.layout.root, {}).attach() for x in self._trees)
        self.turns, self.heads, self.entries = Stack(scratch), Stack(self.log), Stack(self.log)
        for tree in self._trees:
            tree.layout.holds_derivatives = True
            tree.layout.use()


_stacks: weakref.WeakKeyDictionary[Device, Stacks] = weakref.WeakKeyDictionary()


def stacks() -> Stacks:
    if session() not in _stacks:
        _stacks[session()] = Stacks()
    return _stacks[session()]
