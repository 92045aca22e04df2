"""Warns where the turns of a parallel loop race for a local declared outside it, or for one cell."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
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
_SAME_CELL = (
    "every turn of the parallel loop reads this one cell and then assigns it, which is a race. Use `+=` or "
    "an `atomic_` function, or put `loop_config(serialize=True)` before the loop"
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


def _is_one_turn(loop: Op) -> bool:
    """As `for _ in range(1)` is, which programs write to make the loops inside it serial."""
    return bool(loop.args) and all(extent.high <= 1 for extent in loop.args)


def check_store(storage: object, indices: Sequence[Op], stored: Op) -> None:
    """Warns of `x[0] = x[0] + ...` where every turn runs it. Under an `if`, only one may."""
    builder = current()
    if (
        builder.depth != 1
        or not builder.in_parallel
        or _is_one_turn(builder.body[-1])
        or any(map(_varies, indices))
    ):
        return
    if any(
        op.code == "read" and op.attr is storage and op.args == tuple(indices) for op in _made_in_loop(stored)
    ):
        warn(_SAME_CELL)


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
        self._is_settled = _is_one_turn(loop)

    def note(self, use: str, stored: Op | None = None) -> None:
        """`use` is "get", "set" or an atomic operator."""
        if self._is_settled or _apart.get():
            return
        self._first.setdefault(use, current().span)
        if stored is not None:
            self._stored.add(stored)
        differs = len(self._stored) > 1 or (stored is not None and _varies(stored))
        if "set" in self._first and (differs or len(self._first) > 1):
            self._is_settled = True
            warn(_ASSIGNED, self._first["set"])
        elif {"get", "add"} <= self._first.keys():
            self._is_settled = True
            warn(_COUNTED, self._first["get"])
