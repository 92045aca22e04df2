"""Operations on all of a node's cells at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from snodes.errors import ArgumentError, KernelTypeError, LayoutError
from snodes.frontend.loops import ndrange
from snodes.frontend.references import Local
from snodes.ir.builder import building
from snodes.ir.statements import int32, when
from snodes.ir.types import UNSIGNED, i32, i64, u1
from snodes.ir.values import Value, bit_cast, cast, constant, maximum, minimum, value
from snodes.layout.actions import Activate, Deactivate, IsActive
from snodes.layout.domains import Cells
from snodes.layout.level import Level
from snodes.runtime.session import LOCK, session
from snodes.runtime.trees import Tree

if TYPE_CHECKING:
    from snodes.fields.nodes import SNode


def clear(level: Level) -> None:
    if building():
        raise KernelTypeError("`deactivate_all` works only from Python, not inside a kernel")
    layout = level.layout
    with LOCK:
        layout.check_alive()
        if layout.sealed:
            session().clear(level)


def _zeros(level: Level) -> tuple[int, ...]:
    return (0,) * len(level.axes)


def active_count(node: SNode) -> int:
    def body() -> Value:
        count = Local(constant(i64, 0))
        with node._iterate(parallel=True):
            count.modify("add", 1)
        return count

    return int(node._routines.run("active_count", body, returns=i64))


@contextmanager
def _marks(node: SNode, doing: str) -> Iterator[Level]:
    """An empty level with the node's shape and no fields, in which to note a set of cells."""
    level = node._level
    if level.head is not level or not any(each.sparse for each in level.path):
        raise LayoutError(f"`{doing}` needs a pointer, bitmasked or hash node, or a dense one below one")
    level.layout.use()
    if node._marks is None:
        tree = Tree(is_private=True)
        mirror = tree.layout.root
        for each in level.path:
            mirror = each.twin(mirror).attach()
        tree.layout.use()
        node._marks = tree, mirror
    try:
        yield node._marks[1]
    finally:
        clear(node._marks[0].layout.root)


def dilate(node: SNode, reach: int) -> None:
    if not isinstance(reach, int) or not 0 <= reach <= 1024:
        raise ArgumentError(f"`dilate` takes a number of cells from 0 to 1024, not {reach!r}")
    level = node._level

    def body(n: Value) -> None:
        with Cells(level).parallel() as cell:
            Activate(marks, _zeros(level)).perform(cell)
        with Cells(marks).parallel() as cell:
            sides = [
                (int32(maximum(cast(x, i64) - n, low)), int32(minimum(cast(x, i64) + n + 1, high)))
                for x, (low, high) in zip(cell, level.bounds.values(), strict=True)
            ]
            with ndrange(*sides)._iterate(parallel=False) as (near, _):
                Activate(level, _zeros(level)).perform(near)

    with LOCK, _marks(node, "dilate") as marks:
        node._routines.run("dilate", body, (i32, reach))


def _ancestor(level: Level, below: Level, cell: Sequence[Value]) -> list[Value]:
    steps = below.steps(dict(zip(below.axes, cell, strict=True)))
    return list(steps[len(level.path) - 1].coordinates.values())


def prune(node: SNode) -> None:
    level = node._level
    if not level.sparse:
        raise LayoutError("`prune` needs a pointer, bitmasked or hash node")

    def body() -> None:
        for below in level.below():
            if below.places:
                with Cells(below).parallel() as cell:
                    holds = value(below.head is not below)  # A list with items has a length.
                    for place in below.places:
                        x = place.read([at + int32(by) for at, by in zip(cell, place.shift, strict=True)])
                        holds |= bit_cast(x, UNSIGNED[x.dtype.bits]) != 0
                    with when(holds):
                        Activate(marks, _zeros(level)).perform(_ancestor(level, below, cell))
        with (
            Cells(level).parallel() as cell,
            when(~IsActive(marks, _zeros(level)).request("query", u1, cell)),
        ):
            Deactivate(level, _zeros(level)).perform(cell)

    with LOCK, _marks(node, "prune") as marks:
        node._routines.run("prune", body)
