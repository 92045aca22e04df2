"""Takes `loop_config(serialize=True)` to the loop that it was written for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from snodes.errors import Span
from snodes.frontend.context import Compilation
from snodes.frontend.warn import warn
from snodes.ir.nodes import LOOPS, Block, walk

T = TypeVar("T")


class SerialRequest:
    """Follows the compilation's `serialize_next` through one call of a function.

    A loop that is serial without need is only slow, so a request holds wherever it may have been meant.
    """

    def __init__(self, builder: Compilation) -> None:
        self._builder = builder
        self._made: tuple[Span | None, Block, int] | None = None
        """The request's line and its place in the IR, until a loop of this function follows it."""

    @contextmanager
    def statement(self) -> Iterator[None]:
        builder, was_waiting = self._builder, self._builder.serialize_next
        yield
        if builder.serialize_next and not was_waiting:
            self._made = builder.span, builder.block, len(builder.block)

    @contextmanager
    def function(self) -> Iterator[None]:
        """A `func` that is called on the way to the loop does not use the request up."""
        builder, callers = self._builder, self._builder.serialize_next
        yield
        if self._made is None or not builder.calls:
            self._drop()
        builder.serialize_next |= callers

    @contextmanager
    def loop(self) -> Iterator[bool]:
        """Gives whether a `for` was asked to be serial."""
        is_asked, self._builder.serialize_next, self._made = self._builder.serialize_next, False, None
        yield is_asked
        self._drop()

    def pass_ordered_loop(self) -> None:
        """A `while` or a static loop is in order anyway, so the request goes on to the next `for`."""
        self._made = None

    def each_copy(self, items: Iterable[T]) -> Iterator[T]:
        """A request before a static loop holds for every copy of the loop inside it."""
        is_asked = self._builder.serialize_next
        self.pass_ordered_loop()
        for item in items:
            self._builder.serialize_next |= is_asked
            yield item

    def _drop(self) -> None:
        if self._made is not None:
            span, block, start = self._made
            if not any(op.code in LOOPS for op in walk(block[start:])):
                warn("this `loop_config` has no effect: it must come before its loop", span)
        self._builder.serialize_next, self._made = False, None
