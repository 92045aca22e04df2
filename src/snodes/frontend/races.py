"""Warns where the turns of a parallel loop race for a local that was declared outside it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from snodes.errors import Span
from snodes.frontend.warn import warn
from snodes.ir.builder import current
from snodes.ir.nodes import Op

_apart: ContextVar[bool] = ContextVar("apart", default=False)
_SHARED = "this local is declared outside the parallel loop, so all its turns share it, and "
_ASSIGNED = (
    _SHARED + "this assignment is a race. Use `+=` or an `atomic_` function, declare it inside the loop, "
    "or put `loop_config(serialize=True)` before the loop"
)
_COUNTED = (
    _SHARED + "reading it while they add to it is a race. Use what `atomic_add` gives, "
    "or put `loop_config(serialize=True)` before the loop"
)


def _made_in_loop(op: Op) -> Iterator[Op]:
    """The op and those that it comes from, as far as the loop computes them."""
    waiting, seen = [op], set()
    while waiting:
        if (op := waiting.pop()).depth and op not in seen:
            seen.add(op)
            waiting += op.args
            yield op


def _varies(op: Op) -> bool:
    return any(not each.pure and each.code not in ("get", "read") for each in _made_in_loop(op))


@contextmanager
def picking_entry(index: Op) -> Iterator[None]:
    """In `for i in range(3): v[i] = ...`, each turn has an entry of its own."""
    codes = {each.code for each in _made_in_loop(index)}
    is_own = "index" in codes and codes <= {"index", "add", "sub", "mul", "convert", "get"}
    token = _apart.set(_apart.get() or is_own)
    try:
        yield
    finally:
        _apart.reset(token)


class Uses:
    """What one parallel loop does with one shared local.

    Two things are safe: combining atomically, and storing one value that no turn reads, as in `found = 1`.
    """

    def __init__(self, loop: Op) -> None:
        self.loop = loop
        self._first: dict[str, Span | None] = {}
        self._stored: set[Op] = set()
        self._has_warned = False

    def note(self, use: str, stored: Op | None = None) -> None:
        """`use` is "get", "set" or an atomic operator."""
        if self._has_warned or _apart.get():
            return
        self._first.setdefault(use, current().span)
        if stored is not None:
            self._stored.add(stored)
        differs = len(self._stored) > 1 or (stored is not None and _varies(stored))
        if "set" in self._first and (differs or len(self._first) > 1):
            self._has_warned = True
            warn(_ASSIGNED, self._first["set"])
        elif {"get", "add"} <= self._first.keys():
            self._has_warned = True
            warn(_COUNTED, self._first["get"])
