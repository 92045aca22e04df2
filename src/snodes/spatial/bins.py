"""Particles grouped by the cell of a grid that they are in."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from snodes.errors import ArgumentError, KernelTypeError, LayoutError, RunError
from snodes.fields.field import Field
from snodes.fields.nodes import SNode
from snodes.fields.scopes import in_either_scope
from snodes.fields.topology import each_cell
from snodes.frontend import ops
from snodes.frontend.arrays import flat_key
from snodes.frontend.compound import MatrixType
from snodes.frontend.context import compilation
from snodes.frontend.loops import Iterable, Iteration, ndrange
from snodes.frontend.matrix import Vector, is_sequence
from snodes.ir.builder import building
from snodes.ir.statements import int32, serial
from snodes.ir.types import Defaults, i32
from snodes.ir.values import Value, cast
from snodes.layout.domains import Cells
from snodes.spatial.binning import Binning
from snodes.spatial.locating import Locator

_BLOCKS = {1: [64], 2: [8, 8], 3: [4, 4, 4]}
_BLOCK_CELLS = range(32, 257)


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
        self._locator = Locator(x, cell_size, origin, shift, periodic)
        rank = self._locator.rank
        extents, offset = _BLOCKS[rank], [0] * rank
        if grid is not None:
            if not isinstance(grid, Field) or len(grid._places()[0].shift) != rank:
                raise LayoutError(f"`grid` must be a field with {rank} indices")
            leaf, offset = Cells(grid._places()[0].level), list(grid._places()[0].shift)
            extents = list(leaf.extents.values()) if leaf.count in _BLOCK_CELLS else extents
        self._binning = Binning(self._locator, extents, offset, carry)
        self._sorter, self._routines = self._binning.sorter, self._binning.routines
        self.destroy = self._binning.destroy
        self._options: dict[str, Any] = {"origin": self._locator.origin, "shift": self._locator.shift}
        self._options |= {"grid": grid, "carry": carry, "periodic": self._locator.periods}

    def __copy__(self) -> Bins:
        """Bins over the same fields. Like any new bins, they are empty until `update`."""
        return Bins(self._locator.x, self._locator.size, **self._options)

    def __deepcopy__(self, memo: dict[int, Any]) -> Bins:
        """Bins over copies of the fields, empty until `update`."""
        return Bins(deepcopy(self._locator.x, memo), self._locator.size, **deepcopy(self._options, memo))

    @property
    def count(self) -> Any:
        """How many particles the last `update` kept."""
        if not building():
            return self._binning.count
        if compilation().watcher.may_read_device():
            return cast(self._sorter.placed(), Defaults.integer)
        return compilation().watcher.attribute(self._binning, "count")

    def update(self, count: int | Field | None = None, keep: Field | None = None) -> None:
        """Sorts the first `count` particles into their cells, leaving out those where `keep` is zero.

        With `carry`, those left out are removed, and a list or a `count` field shrinks to match.
        """
        if keep is not None and (
            not isinstance(keep, Field) or len(keep._components) != 1 or len(keep.shape or ()) != 1
        ):
            raise ArgumentError("`keep` must be a scalar field with one index")
        self._binning.update(count, keep)

    def _check_sorted(self) -> None:
        self._locator.x._places()
        self._sorter.level.layout.check_alive()
        if not (
            compilation().watcher.attribute(self._binning, "is_sorted")
            if building()
            else self._binning.is_sorted
        ):
            raise RunError("these bins hold no particles yet; call `update()` first")

    def _visit(self, particle: Value, cell: Sequence[Value]) -> list[Any]:
        if any(self._locator.periods):
            cells = self._binning.true_cells
            true = cells.start.at(particle, 4 * self._locator.rank)
            cell = [(true + 4 * axis).load(i32, region=cells) for axis in range(len(cell))]
        return [self._locator.index(particle), Vector(list(cell))]

    @contextmanager
    def _members(self, cell: Sequence[Value]) -> Iterator[Value]:
        sorter = self._sorter
        with serial(sorter.start.read(cell), sorter.stop.read(cell)) as entry:
            yield sorter.domain.particle(entry, movable=False)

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
        if len(cell := flat_key(given)) != self._locator.rank:
            raise KernelTypeError(f"a cell of these bins has {self._locator.rank} indices, not {len(cell)}")
        return cell

    def near(self, cell: Any, reach: int = 1) -> Iterable:
        """For a kernel to loop over: every particle within `reach` cells along each axis."""
        reach = operator.index(reach)
        if reach < 0 or any(period and period < 2 * reach + 1 for period in self._locator.periods):
            raise KernelTypeError(
                f"`reach` must be at least 0, and each period at least 2 * reach + 1; it is {reach}"
            )
        return _Near(self, [int32(x) for x in self._cell(cell)], reach)

    def cell_of(self, point: Any) -> Any:
        """The cell that a point is in."""

        def body(_: Any, x: Any) -> Any:
            return Vector(self._locator.floored(x), i32)

        point = point if is_sequence(point) else [point]
        return in_either_scope(
            self._routines,
            "cell_of",
            body,
            [],
            (MatrixType(self._locator.rank, None, self._locator.x.dtype.computed), point),
            returns=MatrixType(self._locator.rank, None, i32),
        )

    def count_in(self, cell: Any) -> Any:
        """How many particles the cell holds."""

        def body(indices: list[Value]) -> Value:
            at = self._locator.wrapped(indices)
            return self._sorter.stop.read(at) - self._sorter.start.read(at)

        return in_either_scope(self._routines, "count_in", body, self._cell(cell), returns=i32)

    def separation(self, a: Any, b: Any) -> Any:
        """`a - b`, by the nearest image along each periodic axis."""
        gaps = flat_key(Vector(flat_key(a)) - Vector(flat_key(b)))
        for axis, (period, size) in enumerate(zip(self._locator.periods, self._locator.size, strict=True)):
            if period:
                gaps[axis] = gaps[axis] - period * size * ops.floor(gaps[axis] * (1 / (period * size)) + 0.5)
        return Vector(gaps) if is_sequence(a) else gaps[0]


def binning_of(bins: Bins) -> Binning:
    """What the library's own code works with."""
    return bins._binning


class _Near(Iterable):
    def __init__(self, bins: Bins, cell: list[Value], reach: int) -> None:
        self._bins, self._cell, self._reach = bins, cell, reach

    @contextmanager
    def _iterate(self, parallel: bool) -> Iterator[Iteration]:
        bins, sides = self._bins, [(int32(-self._reach), int32(self._reach + 1))] * len(self._cell)
        with ndrange(*sides)._iterate(parallel=False) as (steps, loop):
            cell = bins._locator.wrapped([x + step for x, step in zip(self._cell, steps, strict=True)])
            with bins._members(cell) as particle:
                yield Iteration([bins._locator.index(particle)], loop)
