"""Particles grouped by the cell of a grid that they are in."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from snodes.errors import ArgumentError, KernelTypeError, LayoutError, OutOfRangeError, RunError
from snodes.fields.field import Field
from snodes.fields.nodes import SNode, each_cell
from snodes.fields.scopes import in_either_scope
from snodes.fields.transfer import shorten_lists
from snodes.frontend import ops
from snodes.frontend.arrays import flat_key
from snodes.frontend.compound import MatrixType
from snodes.frontend.context import compilation, report
from snodes.frontend.loops import Iterable, Iteration, ndrange
from snodes.frontend.matrix import Vector, is_sequence
from snodes.ir.builder import building, current
from snodes.ir.statements import int32, serial
from snodes.ir.types import i32
from snodes.ir.values import NUMBERS, Value, apply, cast, constant, narrow, value
from snodes.layout.domains import Box, Cells
from snodes.layout.kinds.dynamic import Dynamic
from snodes.layout.pool import Buffer
from snodes.layout.status import Hole, Message
from snodes.runtime.compiled import Routines
from snodes.runtime.interrupts import uninterrupted
from snodes.runtime.session import LOCK, session
from snodes.runtime.trees import release_buffers, when_dropped
from snodes.spatial.carrying import Carrier
from snodes.spatial.sorting import Sorter

_BLOCKS = {1: [64], 2: [8, 8], 3: [4, 4, 4]}
_BLOCK_CELLS = range(32, 257)
_FARTHEST = 2**30


def _per_axis(name: str, given: Any, rank: int, positive: bool = False) -> list[float]:
    numbers = list(given) if is_sequence(given) else [given] * rank
    if len(numbers) != rank or not all(
        isinstance(x, NUMBERS) and math.isfinite(x) and (x > 0 or not positive) for x in numbers
    ):
        raise ArgumentError(
            f"`{name}` must be one {'positive' if positive else 'finite'} number or {rank}, not {given!r}"
        )
    return list(map(float, numbers))


def _periods(given: Any, rank: int) -> list[int | None]:
    periods = list(given) if is_sequence(given) else [given] * rank
    if len(periods) != rank or not all(
        n is None or (isinstance(n, NUMBERS) and 1 <= n <= 2**20 and n == int(n)) for n in periods
    ):
        raise ArgumentError(f"`periodic` must give a whole number of cells, or None, for each of {rank} axes")
    return [None if n is None else int(n) for n in periods]


class Bins(Iterable):
    """`for p, cell in bins` visits each particle with its cell, `floor((x[p] - origin) / cell_size - shift)`.

    `grid` aligns the bins with a field's blocks. `carry` lets `update` reorder `x` and those fields or
    nodes together. `periodic` gives a period in cells, or None, for each axis.
    """

    def __init__(
        self,
        x: Field,
        cell_size: Any,
        *,
        origin: Any = 0.0,
        shift: Any = 0.0,
        grid: Field | None = None,
        carry: Sequence[Field | SNode] | None = None,
        periodic: Any = None,
    ) -> None:
        rank = len(x._components) if isinstance(x, Field) else 0
        if rank not in _BLOCKS or x.shape is None or len(x.shape) != 1 or not x.dtype.is_float:
            raise LayoutError("`Bins` takes a field with one index, of float vectors with 1 to 3 entries")
        self._length: int = x.shape[0]
        self._x, self._rank, self._point = x, rank, MatrixType(rank, None, x.dtype)
        self._size = _per_axis("cell_size", cell_size, rank, positive=True)
        self._origin, self._shift = _per_axis("origin", origin, rank), _per_axis("shift", shift, rank)
        self._periods = _periods(periodic, rank)
        self._first = x._places()[0].shift[0]
        self._carrier = None if carry is None else Carrier(x, carry)
        extents, offset = _BLOCKS[rank], [0] * rank
        if grid is not None:
            if not isinstance(grid, Field) or len(grid._places()[0].shift) != rank:
                raise LayoutError(f"`grid` must be a field with {rank} indices")
            leaf, offset = Cells(grid._places()[0].level), list(grid._places()[0].shift)
            extents = list(leaf.extents.values()) if leaf.count in _BLOCK_CELLS else extents
        self._sorter = Sorter(extents, offset)
        self._sorter.domain.most_particles = x.shape[0]
        self._true_cells = Buffer("cells")
        """With a periodic axis, each particle's cell before it was wrapped."""
        self.destroy = when_dropped(self, release_buffers, self._true_cells)
        self._routines = Routines("Bins")
        self._options: dict[str, Any] = {
            "origin": self._origin,
            "shift": self._shift,
            "periodic": self._periods,
        }
        self._options |= {"grid": grid, "carry": carry}
        self._is_sorted, self._count, self._disorder = False, 0, math.inf
        self._agreed: bool | None = None
        """Whether the next update reorders, where several ranks have settled that."""

    def __copy__(self) -> Bins:
        """Bins over the same fields. Like any new bins, they are empty until `update`."""
        return Bins(self._x, self._size, **self._options)

    def __deepcopy__(self, memo: dict[int, Any]) -> Bins:
        """Bins over copies of the fields, empty until `update`."""
        return Bins(deepcopy(self._x, memo), self._size, **deepcopy(self._options, memo))

    @property
    def count(self) -> Any:
        """How many particles the last `update` kept."""
        return compilation().watcher.attribute(self, "_count") if building() else self._count

    def _floored(self, point: Any) -> list[Value]:
        entries, dtype = flat_key(point), self._x.dtype
        if len(entries) != self._rank:
            raise KernelTypeError(f"a point of these bins has {self._rank} entries, not {len(entries)}")
        return [
            apply(
                "floor",
                (cast(x, dtype) - constant(dtype, origin)) / constant(dtype, size) - constant(dtype, shift),
            )
            for x, origin, size, shift in zip(entries, self._origin, self._size, self._shift, strict=True)
        ]

    def _wrapped(self, cell: Sequence[Value]) -> list[Value]:
        return [x if n is None else x % int32(n) for x, n in zip(cell, self._periods, strict=True)]

    def _position(self, particle: Value) -> list[Value]:
        return [place.read([particle + int32(self._first)]) for place in self._x._places()]

    def _enter(self, particle: Value, keep: Field | None) -> None:
        kept = value(True) if keep is None else keep._at([particle + int32(self._first)]) != 0
        position = self._position(particle)
        floored, fits = self._floored(position), value(True)
        level, offset = self._sorter.level, self._sorter.domain.shift
        for x, (low, high), by, period in zip(
            floored, level.bounds.values(), offset, self._periods, strict=True
        ):
            low, high = (
                (-_FARTHEST, _FARTHEST) if period else (max(low + by, -_FARTHEST), min(high + by, _FARTHEST))
            )
            fits &= (x >= low) & (x < high)
        numbers = [part for x in position for part in (", ", Hole(x.dtype, "g"))][1:]
        parts = ("particle ", Hole(i32), " is at [", *numbers, "], which is not finite or is too far out")
        report(Message(parts, OutOfRangeError), [particle + int32(self._first), *position], kept & ~fits)
        cell = [Value(current().pure("convert", i32, (x.op,))) for x in floored]
        self._sorter.enter(particle, lambda: self._wrapped(cell), kept & fits)

    def _particles(self, count: Any) -> int:
        x = self._x
        if count is None:
            return int(x[()].length() if isinstance(x.snode._level.head, Dynamic) else self._length)
        if isinstance(count, Field) and count.shape == ():
            count = count[None]
        if not isinstance(count, NUMBERS) or isinstance(count, float) or not 0 <= count <= x.shape[0]:
            raise ArgumentError(
                f"`count` must be an integer from 0 to {x.shape[0]}, or a 0-D field of one, not {count!r}"
            )
        return int(count)

    def update(self, count: int | Field | None = None, keep: Field | None = None) -> None:
        """Sorts the first `count` particles into their cells, leaving out those where `keep` is zero.

        With `carry`, those left out are removed, and a list or a `count` field shrinks to match.
        """
        if keep is not None and (
            not isinstance(keep, Field) or len(keep._components) != 1 or len(keep.shape or ()) != 1
        ):
            raise ArgumentError("`keep` must be a scalar field with one index")
        sorter, run = self._sorter, self._routines.run

        def enter_all(n: Value) -> None:
            with sorter.each_particle(self._extent(n)) as particle:
                self._enter(particle, keep)

        with LOCK, uninterrupted:
            total = self._particles(count)
            self._is_sorted = False
            sorter.clear(total)
            run(("update", *(keep._places() if keep else ())), enter_all, (i32, total))
            sorter.make_room_for_batches(total)
            run("sort", lambda n: sorter.scan_and_place(self._extent(n)), (i32, total))
            self._count, disorder = sorter.totals()
            self._disorder += disorder
            is_due, self._agreed = self._is_disordered() if self._agreed is None else self._agreed, None
            if self._carrier and (self._count < total or is_due):
                self._carrier.reorder(sorter, self._count)
                self._disorder = 0
            if self._carrier and self._count < total:
                self._shrink(count)
            if any(self._periods):
                session().memory.ensure(self._true_cells, 4 * self._rank * total)
                run("unwrap", self._note_true_cells, (i32, total))
            self._is_sorted = True

    def _is_disordered(self) -> bool:
        return self._disorder > self._count // 2

    def _extent(self, count: Value) -> Value:
        return narrow(ops.max(count, int32(0)), 0, self._x.shape[0] + 1)

    def _shrink(self, count: Any) -> None:
        assert self._carrier is not None
        if isinstance(count, Field):
            count[None] = self._count
        for head in self._carrier.lists:
            self._routines.run(
                ("shrink", head), lambda n, head=head: shorten_lists(head, n), (i32, self._count)
            )

    def _recount(self, total: int, count: Any) -> None:
        """For after particles have come and gone. `count` is as for `update`."""
        self._count, self._is_sorted = total, False
        self._shrink(count)

    def _note_true_cells(self, count: Value) -> None:
        with Box().parallel([self._extent(count)]) as [particle]:
            for axis, x in enumerate(self._floored(self._position(particle))):
                (self._true_cells.start.at(particle, 4 * self._rank) + 4 * axis).store(cast(x, i32))

    def _check_sorted(self) -> None:
        self._x._places()
        self._sorter.level.layout.check_alive()
        if not (compilation().watcher.attribute(self, "_is_sorted") if building() else self._is_sorted):
            raise RunError("these bins hold no particles yet; call `update()` first")

    def _visit(self, particle: Value, cell: Sequence[Value]) -> list[Any]:
        true = self._true_cells.start.at(particle, 4 * self._rank)
        indices = [(true + 4 * axis).load(i32) if self._periods[axis] else x for axis, x in enumerate(cell)]
        return [particle + int32(self._first), Vector(indices)]

    @contextmanager
    def _members(self, cell: Sequence[Value]) -> Iterator[Value]:
        sorter = self._sorter
        with serial(sorter.start.read(cell), sorter.stop.read(cell)) as entry:
            yield sorter.domain.particle(entry, steady=False)

    @contextmanager
    def _iterate(self, parallel: bool) -> Iterator[Iteration]:
        self._check_sorted()
        domain = self._sorter.domain
        if parallel:
            with domain.parallel() as [particle, *cell]:
                yield Iteration(
                    self._visit(particle, [x + int32(by) for x, by in zip(cell, domain.shift, strict=True)])
                )
        else:
            with (
                each_cell(self._sorter.level, domain.shift, False) as (at, loop),
                self._members(at) as particle,
            ):
                yield Iteration(self._visit(particle, at), loop)

    def _cell(self, given: Any) -> list[Any]:
        self._check_sorted()
        if len(cell := flat_key(given)) != self._rank:
            raise KernelTypeError(f"a cell of these bins has {self._rank} indices, not {len(cell)}")
        return cell

    def near(self, cell: Any, reach: int = 1) -> Iterable:
        """For a kernel to loop over: every particle within `reach` cells along each axis."""
        reach = operator.index(reach)
        if reach < 0 or any(period and period < 2 * reach + 1 for period in self._periods):
            raise KernelTypeError(
                f"`reach` must be at least 0, and each period at least 2 * reach + 1; it is {reach}"
            )
        return _Near(self, [int32(x) for x in self._cell(cell)], reach)

    def cell_of(self, point: Any) -> Any:
        """The cell that a point is in."""

        def body(_: Any, x: Any) -> Any:
            return Vector(self._floored(x), i32)

        point = point if is_sequence(point) else [point]
        return in_either_scope(
            self._routines,
            "cell_of",
            body,
            [],
            (self._point, point),
            returns=MatrixType(self._rank, None, i32),
        )

    def count_in(self, cell: Any) -> Any:
        """How many particles the cell holds."""

        def body(indices: list[Value]) -> Value:
            at = self._wrapped(indices)
            return self._sorter.stop.read(at) - self._sorter.start.read(at)

        return in_either_scope(self._routines, "count_in", body, self._cell(cell), returns=i32)

    def separation(self, a: Any, b: Any) -> Any:
        """`a - b`, by the nearest image along each periodic axis."""
        gaps = flat_key(Vector(flat_key(a)) - Vector(flat_key(b)))
        for axis, (period, size) in enumerate(zip(self._periods, self._size, strict=True)):
            if period:
                gaps[axis] = gaps[axis] - period * size * ops.floor(gaps[axis] * (1 / (period * size)) + 0.5)
        return Vector(gaps) if is_sequence(a) else gaps[0]


class _Near(Iterable):
    def __init__(self, bins: Bins, cell: list[Value], reach: int) -> None:
        self._bins, self._cell, self._reach = bins, cell, reach

    @contextmanager
    def _iterate(self, parallel: bool) -> Iterator[Iteration]:
        bins, sides = self._bins, [(int32(-self._reach), int32(self._reach + 1))] * len(self._cell)
        with ndrange(*sides)._iterate(parallel=False) as (steps, loop):
            cell = bins._wrapped([x + step for x, step in zip(self._cell, steps, strict=True)])
            with bins._members(cell) as particle:
                yield Iteration([particle + int32(bins._first)], loop)
