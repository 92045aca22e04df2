"""Follows a ray through a tree. Each step crosses one active cell, or the largest empty box that it is in."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from snodes.errors import KernelIndexError, KernelTypeError
from snodes.fields.activity import _node
from snodes.frontend.arrays import flat_key
from snodes.frontend.assignment import load
from snodes.frontend.loops import Iterable, Iteration
from snodes.frontend.matrix import Vector
from snodes.ir.builder import building
from snodes.ir.statements import Variable, block, int32, leave, when
from snodes.ir.types import Defaults, f64, i32, u1
from snodes.ir.values import Value, apply, cast, constant, maximum, minimum, select, value
from snodes.layout.actions import IsActive
from snodes.layout.domains import Cells
from snodes.layout.level import Level

_MOST_SINGLE = 2**20
"""In a larger field, f32 could not tell where one cell ends and the next begins."""
_PATIENCE, _FAR = 256, 4096
"""After so many empty cells of a hash node, with so many more to go, a ray looks through its blocks."""


def _box(level: Level, cell: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
    """Whether the cell is active, and the lowest and highest cell of what to cross."""
    lows, highs, is_active = list(cell), list(cell), value(True)
    for step in reversed(level.steps(dict(zip(level.axes, cell, strict=True)))):
        above = step.level
        if above is not above.head.last or not any(each.sparse for each in (above, above.head)):
            continue
        exists = IsActive(above, (0,) * len(above.axes)).request("query", u1, [*step.coordinates.values()])
        is_active &= exists
        for n, axis in enumerate(level.axes):
            span = level.span(axis) // above.span(axis)
            first = step.coordinates.get(axis, int32(0)) * span
            lows[n], highs[n] = select(exists, lows[n], first), select(exists, highs[n], first + (span - 1))
    return is_active, lows, highs


class ray(Iterable):
    """In a kernel, `for cell, enter, leave in ray(...)` visits a field's or a node's active cells.

    The ray is `origin + t * direction` for t from 0 to `reach`, and is in the cell from `enter` to `leave`.
    Cell i runs from i to i + 1. The loop is serial, goes in order, and may `break`.
    """

    def __init__(self, x: Any, origin: Any, direction: Any, reach: Any = math.inf) -> None:
        if not building():
            raise KernelTypeError("`ray` is for a kernel's `for`")
        self._node = _node(x)
        given = [[value(load(each)) for each in flat_key(part)] for part in (origin, direction, reach)]
        if [*map(len, given)] != [rank := len(self._node._level.axes), rank, 1] or not rank:
            raise KernelIndexError(
                f"a ray here has an origin and a direction of {rank} numbers, and one reach"
            )
        self._real = f64 if any(each.dtype is f64 for part in given for each in part) else Defaults.real
        self._given = self._real
        if (
            max(high for _, high in self._node._level.bounds.values()) + max(map(abs, self._node._shift))
            > _MOST_SINGLE
        ):
            self._real = f64
        self._origin, self._direction, (self._reach,) = (
            [cast(x, self._real) for x in part] for part in given
        )

    def _crossing(self, axis: int, before: Value, beyond: int) -> Value:
        """When it meets the plane `before + beyond`, in the node's coordinates."""
        plane = cast(before + self._node._shift[axis], self._real)
        return (plane - self._origin[axis] + beyond) / self._direction[axis]

    def _exits(self, lows: Sequence[Value], highs: Sequence[Value]) -> list[Value]:
        return [
            select(way == 0, math.inf, select(way > 0, self._crossing(n, high, 1), self._crossing(n, low, 0)))
            for n, (way, low, high) in enumerate(zip(self._direction, lows, highs, strict=True))
        ]

    def _cell_at(self, axis: int, time: Value, low: Value, high: Value) -> Value:
        shift, place = self._node._shift[axis], self._origin[axis] + time * self._direction[axis]
        return minimum(maximum(cast(apply("floor", place), i32), low + shift), high + shift) - shift

    def _span_in(self, lows: Sequence[Value], highs: Sequence[Value]) -> tuple[Value, Value]:
        """When its line enters a box, and when it leaves. If it misses, the first is not the earlier."""
        start = constant(self._real, -math.inf)
        for n, (at, way) in enumerate(zip(self._origin, self._direction, strict=True)):
            entry = minimum(self._crossing(n, lows[n], 0), self._crossing(n, highs[n], 1))
            is_between = (at >= lows[n] + self._node._shift[n]) & (at - 1 < highs[n] + self._node._shift[n])
            start = maximum(start, select(way == 0, select(is_between, start, math.inf), entry))
        return start, functools.reduce(minimum, self._exits(lows, highs))

    def _skip_ahead(
        self, time: Variable, cell: Sequence[Variable], firsts: Sequence[Value], lasts: Sequence[Value]
    ) -> None:
        """To the next cell of the top node that it enters, which may be the one that it has just reached."""
        level, now = self._node._level, time.get()
        time.set(math.inf)
        with Cells(top := level.path[0]).serial() as (_, found):
            spans = [level.span(axis) // top.span(axis) for axis in level.axes]
            corner = [
                dict(zip(top.axes, found, strict=True)).get(x, int32(0)) * n
                for x, n in zip(level.axes, spans, strict=True)
            ]
            lows = list(map(maximum, corner, firsts))
            highs = [
                minimum(x + (span - 1), last) for x, span, last in zip(corner, spans, lasts, strict=True)
            ]
            enter, leaving = self._span_in(lows, highs)
            with when((enter >= now) & (enter < minimum(leaving, time.get()))):
                time.set(enter)
                for n, each in enumerate(cell):
                    each.set(self._cell_at(n, enter, lows[n], highs[n]))

    @contextmanager
    def _iterate(self, parallel: bool) -> Iterator[Iteration]:
        level, shift = self._node._level, self._node._shift
        sides = list(zip(level.bounds.values(), shift, strict=True))
        firsts = [int32(max(low, i32.low - by)) for (low, _), by in sides]
        lasts = [int32(min(high - 1, i32.high - by)) for (_, high), by in sides]
        start, end = self._span_in(firsts, lasts)
        start, end, is_sound = maximum(start, 0), minimum(end, self._reach), value(True)
        for x in (*self._origin, *self._direction):
            is_sound &= abs(x) < math.inf
        time, goes_on = Variable(start), Variable(is_sound & (self._reach > 0))
        cell = [Variable(self._cell_at(n, start, firsts[n], lasts[n])) for n in range(len(shift))]
        misses = Variable(int32(0))
        with block("loop") as whole:
            enter, here = time.get(), [x.get() for x in cell]
            with when(~(goes_on.get() & (enter < end))):
                leave(whole)
            is_active, lows, highs = _box(level, here)
            lows, highs = list(map(maximum, lows, firsts)), list(map(minimum, highs, lasts))
            exits = self._exits(lows, highs)
            time.set(maximum(soonest := functools.reduce(minimum, exits), enter))
            for n, way in enumerate(self._direction):
                across = select(way > 0, highs[n], lows[n])
                ahead = select(way < 0, lows[n], here[n]), select(way > 0, highs[n], here[n])
                leaves = (exits[n] == soonest) & (way != 0)
                cell[n].set(
                    select(leaves, across + select(way > 0, 1, -1), self._cell_at(n, soonest, *ahead))
                )
                goes_on.set(goes_on.get() & ~(leaves & (across == select(way > 0, lasts[n], firsts[n]))))
            leaving = minimum(time.get(), end)
            if (top := level.path[0]).relinks:
                is_empty = ~IsActive(top, (0,) * len(top.axes)).request(
                    "query",
                    u1,
                    [*level.steps(dict(zip(level.axes, here, strict=True)))[0].coordinates.values()],
                )
                misses.set(select(is_empty, misses.get() + 1, 0))
                lengths = [
                    abs(way) * (end - leaving) / (level.span(axis) // top.span(axis))
                    for axis, way in zip(level.axes, self._direction, strict=True)
                ]
                with when((misses.get() > _PATIENCE) & (functools.reduce(maximum, lengths) > _FAR)):
                    misses.set(0)
                    self._skip_ahead(time, cell, firsts, lasts)
            with when(is_active & (leaving > enter)):
                indices = Vector([x + by for x, by in zip(here, shift, strict=True)])
                times = [cast(x, self._given) for x in (enter, leaving)]
                yield Iteration([indices, *times], whole)
