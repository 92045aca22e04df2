"""Operations on all of a node's cells at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from snodes.errors import ArgumentError, KernelTypeError, LayoutError
from snodes.frontend.loops import Iteration, ndrange
from snodes.frontend.references import Local
from snodes.ir.builder import building
from snodes.ir.statements import int32, when
from snodes.ir.types import UNSIGNED, i32, i64, u1
from snodes.ir.values import Value, bit_cast, cast, constant, maximum, minimum, value
from snodes.layout.actions import Activate, Deactivate, IsActive
from snodes.layout.domains import Cells
from snodes.layout.level import Level
from snodes.layout.storage import places_in
from snodes.runtime.compiled import Routines
from snodes.runtime.session import LOCK, session
from snodes.runtime.trees import Tree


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


@contextmanager
def each_cell(level: Level, shift: Sequence[int], parallel: bool) -> Iterator[Iteration]:
    level.layout.use()
    if not level.path:
        raise LayoutError("the root has no cells to loop over")
    with Cells(level).parallel() if parallel else Cells(level).serial() as found:
        loop, coordinates = (None, found) if isinstance(found, list) else found
        yield Iteration([x + int32(by) for x, by in zip(coordinates, shift, strict=True)], loop)


def active_count(level: Level, routines: Routines) -> int:
    def body() -> Value:
        count = Local(constant(i64, 0))
        with each_cell(level, _zeros(level), parallel=True):
            count.modify("add", 1)
        return count

    return int(routines.run("active_count", body, returns=i64))


class Marks:
    """A level with the shape of another and no fields, in which to note a set of that one's cells."""

    def __init__(self, level: Level) -> None:
        self.level = level
        self._mirror: tuple[Tree, Level] | None = None

    @contextmanager
    def empty(self, doing: str) -> Iterator[Level]:
        level = self.level
        if not level.starts_node or not any(each.sparse for each in level.path):
            raise LayoutError(f"`{doing}` needs a pointer, bitmasked or hash node, or a dense one below one")
        level.layout.use()
        if self._mirror is None:
            tree = Tree(is_private=True)
            twin = tree.layout.root
            for each in level.path:
                twin = each.twin(twin).attach()
            tree.layout.use()
            self._mirror = tree, twin
        try:
            yield self._mirror[1]
        finally:
            clear(self._mirror[0].layout.root)


def dilate(notes: Marks, routines: Routines, reach: int) -> None:
    if not isinstance(reach, int) or not 0 <= reach <= 1024:
        raise ArgumentError(f"`dilate` takes a number of cells from 0 to 1024, not {reach!r}")
    level = notes.level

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

    with LOCK, notes.empty("dilate") as marks:
        routines.run("dilate", body, (i32, reach))


def _ancestor(level: Level, below: Level, cell: Sequence[Value]) -> list[Value]:
    steps = below.steps(dict(zip(below.axes, cell, strict=True)))
    return list(steps[len(level.path) - 1].coordinates.values())


def prune(notes: Marks, routines: Routines) -> None:
    level = notes.level
    if not level.sparse:
        raise LayoutError("`prune` needs a pointer, bitmasked or hash node")

    def body() -> None:
        for below in level.below():
            if below.places:
                with Cells(below).parallel() as cell:
                    holds = value(not below.starts_node)  # A list with items has a length.
                    for place in places_in(below):
                        x = place.read([at + int32(by) for at, by in zip(cell, place.shift, strict=True)])
                        holds |= bit_cast(x, UNSIGNED[x.dtype.bits]) != 0
                    with when(holds):
                        Activate(marks, _zeros(level)).perform(_ancestor(level, below, cell))
        with (
            Cells(level).parallel() as cell,
            when(~IsActive(marks, _zeros(level)).request("query", u1, cell)),
        ):
            Deactivate(level, _zeros(level)).perform(cell)

    with LOCK, notes.empty("prune") as marks:
        routines.run("prune", body)
