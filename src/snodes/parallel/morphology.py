"""Grows and shrinks a level's set of active cells. `marks` is an empty level of the same shape, for notes."""

from collections.abc import Sequence

from snodes.frontend.loops import ndrange
from snodes.ir.statements import int32, when
from snodes.ir.types import f64, i64, u1
from snodes.ir.values import Value, cast, maximum, minimum, value
from snodes.layout.actions import Activate, Deactivate, IsActive
from snodes.layout.domains import Cells
from snodes.layout.level import Level
from snodes.layout.storage import places_in


def _zeros(level: Level) -> tuple[int, ...]:
    return (0,) * len(level.axes)


def dilate(level: Level, marks: Level, n: Value) -> None:
    """Activates every cell within `n` of an active one."""
    with Cells(level).parallel() as cell:
        Activate(marks, _zeros(level)).perform(cell)
    with Cells(marks).parallel() as cell:
        sides = [
            (int32(maximum(cast(x, i64) - n, low)), int32(minimum(cast(x, i64) + n + 1, high)))
            for x, (low, high) in zip(cell, level.bounds.values(), strict=True)
        ]
        with ndrange(*sides)._iterate(parallel=False) as (near, _):
            Activate(level, _zeros(level)).perform(near)


def _ancestor(level: Level, below: Level, cell: Sequence[Value]) -> list[Value]:
    steps = below.steps(dict(zip(below.axes, cell, strict=True)))
    return list(steps[len(level.path) - 1].coordinates.values())


def prune(level: Level, marks: Level, tolerance: Value | None = None) -> None:
    """Deactivates the cells below which every field has its background, or is within the tolerance of it."""
    for below in level.below():
        is_items = not below.starts_node and below is below.head.last
        if below.places or is_items:
            with Cells(below).parallel() as cell:
                holds = value(is_items)  # A list with items has a length.
                for place in places_in(below):
                    x = place.read([at + int32(by) for at, by in zip(cell, place.shift, strict=True)])
                    differs = ~place.is_background(x)
                    if tolerance is not None:  # It is rounded as the values were, so that 0.1 is within 0.1.
                        real = x.dtype if x.dtype.is_float else f64
                        gap = abs(cast(x, real) - cast(place.background, real))
                        differs &= ~(maximum(gap, 0 if x.dtype.is_float else 1) <= cast(tolerance, real)) | (
                            gap != gap
                        )
                    holds |= differs
                with when(holds):
                    Activate(marks, _zeros(level)).perform(_ancestor(level, below, cell))
    with (
        Cells(level).parallel() as cell,
        when(~IsActive(marks, _zeros(level)).request("query", u1, cell)),
    ):
        Deactivate(level, _zeros(level)).perform(cell)
