"""What the front end keeps while it compiles one kernel."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from snodes.errors import Span
from snodes.frontend.containers import Containers
from snodes.frontend.watch import Watcher
from snodes.ir.builder import Builder, current
from snodes.ir.nodes import Op, StorageBase
from snodes.ir.statements import when
from snodes.ir.types import DType, void
from snodes.ir.values import Scalar, Value
from snodes.layout.level import Level
from snodes.layout.status import Message


class Compilation(Builder):
    def __init__(self, debug: bool, watcher: Watcher | None = None) -> None:
        super().__init__()
        self.debug = debug
        self.watcher = watcher or Watcher()
        self.containers = Containers()
        self.effects = 0
        """Grows whenever something is added to the kernel that is more than a constant."""
        self.passive: list[Level] = []
        """The levels that `no_activate` named."""
        self.stopped: list[StorageBase] = []
        """What `stop_grad` named."""
        self.serialize_next = False
        self.calls: list[tuple[int, ...]] = []
        """Of each `func` under way, its identity and those of its template arguments."""
        self.subroutines: dict[Hashable, Any] = {}
        """For each `real_func` and form of its arguments, what it was compiled to."""
        self.view_of: Callable[[Any], Any] | None = None
        """Makes a hidden argument of an ndarray that the kernel names."""
        self.copies = 1
        """How many times the static loops around this point repeat it."""

    def emit(self, code: str, type: DType = void, args: tuple[Op, ...] = (), attr: Any = None) -> Op:
        self.effects += 1
        if code == "exit":  # The rest of the block that it leaves may now be skipped.
            self.containers.runs_once[[frame.owner for frame in self._frames[1:]].index(attr)] = False
        return super().emit(code, type, args, attr)

    @contextmanager
    def inside(self, op: Op, branch: int = 0, may_set: Collection[Op] | None = None) -> Iterator[None]:
        is_taken = op.code == "if" and op.args[0].code == "const" and bool(op.args[0].attr) != bool(branch)
        self.containers.runs_once.append(is_taken or op.code == "scope")
        try:
            with super().inside(op, branch, may_set):
                yield
        finally:
            self.containers.runs_once.pop()

    @contextmanager
    def at(self, span: Span | None) -> Iterator[None]:
        outer, self.span = self.span, span
        try:
            yield
        finally:
            self.span = outer


def compilation() -> Compilation:
    builder = current()
    assert isinstance(builder, Compilation)
    return builder


def report(message: Message, values: Collection[Value], where: Scalar = True) -> None:
    """Prints or raises the message when the kernel runs."""
    with when(where):
        current().emit("report", args=tuple(x.op for x in values), attr=message)
