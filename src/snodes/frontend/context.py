"""What the front end keeps while it compiles one kernel."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from snodes.errors import Span
from snodes.frontend.watch import Watcher
from snodes.ir.builder import Builder, current
from snodes.ir.statements import when
from snodes.ir.values import Scalar, Value
from snodes.layout.level import Level
from snodes.layout.status import Message


class Compilation(Builder):
    def __init__(self, debug: bool, changing: Collection[Hashable] = ()) -> None:
        super().__init__()
        self.debug = debug
        self.watcher = Watcher(changing)
        self.passive: list[Level] = []
        """The levels that `no_activate` named."""
        self.serialize_next = False
        self.calls: list[Callable[..., Any]] = []
        self.copies = 1
        """How many times the static loops around this point repeat it."""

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
