"""Operations on all of a node's cells at once."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from snodes.errors import ArgumentError, KernelTypeError, LayoutError
from snodes.frontend.loops import Iteration
from snodes.frontend.references import Local
from snodes.ir.builder import building
from snodes.ir.statements import int32
from snodes.ir.types import f64, i32, i64
from snodes.ir.values import Value, constant
from snodes.layout.domains import Cells
from snodes.layout.level import Level
from snodes.parallel import morphology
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
        with each_cell(level, (0,) * len(level.axes), parallel=True):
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
        if level.keeper or not any(each.sparse for each in level.path):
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

    with LOCK, notes.empty("dilate") as marks:
        routines.run("dilate", partial(morphology.dilate, level, marks), (i32, reach))


def prune(notes: Marks, routines: Routines, tolerance: float | None) -> None:
    level = notes.level
    if tolerance is not None and not (isinstance(tolerance, numbers.Real) and tolerance >= 0):
        raise ArgumentError(f"a tolerance is a number from 0, not {tolerance!r}")
    if not level.sparse:
        raise LayoutError("`prune` needs a pointer, bitmasked or hash node")

    with LOCK, notes.empty("prune") as marks:
        given: list[tuple[Any, Any]] = [] if tolerance is None else [(f64, tolerance)]
        routines.run(("prune", len(given)), partial(morphology.prune, level, marks), *given)
