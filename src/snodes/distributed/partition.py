"""Which rank owns which cells, and the collective operations that follow from that."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from snodes.checkpoints.container import PathLike
from snodes.distributed import grids, migration, storing
from snodes.distributed.curve import Array, Curve
from snodes.distributed.start import network
from snodes.errors import ArgumentError, KernelTypeError
from snodes.fields.declare import field
from snodes.fields.field import Field
from snodes.fields.nodes import FieldsBuilder, axes
from snodes.fields.scopes import python_indices
from snodes.frontend.arrays import flat_key
from snodes.frontend.loops import Iterable, Iteration
from snodes.frontend.references import as_index
from snodes.ir.builder import building
from snodes.ir.statements import int32, when
from snodes.ir.types import i64
from snodes.runtime.session import LOCK
from snodes.spatial.bins import Bins, binning_of

_MOST_BLOCK = 1024


def _whole(name: str, given: Any, low: int, high: int) -> int:
    if not isinstance(given, numbers.Integral) or not low <= int(given) <= high:
        raise ArgumentError(f"`{name}` must be a whole number from {low} to {high}, not {given!r}")
    return int(given)


def _cell(source: Field | Bins, indices: Sequence[Any]) -> list[Any]:
    """Of one turn of a loop."""
    return (
        binning_of(source).locator.wrapped(flat_key(indices[1]))
        if isinstance(source, Bins)
        else list(indices)
    )


class _Owned(Iterable):
    def __init__(self, curve: Curve, source: Field | Bins) -> None:
        self._curve, self._source = curve, source

    @contextmanager
    def _iterate(self, parallel: bool) -> Iterator[Iteration]:
        with self._source._iterate(parallel) as turn:
            cell = _cell(self._source, turn[0])
            with when(self._curve.holds(cell, cell)):
                yield turn


class Partition:
    """Gives each cube of `block` cells a side to one of the `size` ranks. This one's number is `rank`.

    Rank 0 owns all of space until the first `rebalance`. Every rank must call each method but `owns` and
    `owned`, in the same order.
    """

    def __init__(self, dimensions: int, block: int = 8) -> None:
        self._network = network()
        self._curve = Curve(
            _whole("dimensions", dimensions, 1, 3), _whole("block", block, 1, _MOST_BLOCK), self._network
        )
        self.rank, self.size = self._network.rank, self._network.size
        self._tally: Field | None = None

    def owns(self, cell: Any) -> Any:
        """Whether this rank owns the cell, in a kernel or from Python."""
        if len(key := flat_key(cell)) != self._curve.dimensions:
            raise KernelTypeError(
                f"a cell of this partition has {self._curve.dimensions} indices, not {len(key)}"
            )
        if not building():
            return bool(self._curve.is_own(np.array([python_indices(key)]))[0])
        indices = list(map(as_index, key))
        return self._curve.holds(indices, indices)

    def _check(self, source: Any) -> None:
        if not isinstance(source, Bins):
            grids.check(self._curve, [source])
        elif (rank := binning_of(source).locator.rank) != self._curve.dimensions:
            raise ArgumentError(f"these bins have {rank} axes, not {self._curve.dimensions}")

    def owned(self, source: Field | Bins) -> Iterable:
        """For a kernel to loop over: a field's active cells, or the particles of bins, less the ghosts."""
        self._check(source)
        return _Owned(self._curve, source)

    def reduce(self, value: Any, operator: str = "sum") -> Any:
        """The "sum", "min" or "max" over all ranks, of a number or of each entry of an array."""
        array = np.asarray(value)
        if operator not in ("sum", "min", "max") or array.dtype.kind not in "biuf":
            raise ArgumentError(
                f'`reduce` takes the "sum", "min" or "max" of numbers, not {operator!r} of {value!r}'
            )
        # Ranks must agree on the type, and one may give 0 where another gives 0.5.
        is_real = self._network.reduce(np.int64(array.dtype.kind == "f"), "max")
        found = self._network.reduce(array.astype(np.float64 if is_real else np.int64), operator)
        return found if found.ndim else found.item()

    def gather(self, value: Any, root: int | None = None) -> list[Any]:
        """Every rank's value, in order. With `root`, the other ranks get an empty list."""
        ranks = range(self.size) if root is None else [_whole("root", root, 0, self.size - 1)]
        return list(self._network.exchange(dict.fromkeys(ranks, value)).values())

    def _weigh(self, load: Any) -> tuple[Array, Array]:
        """Cells, and their weights."""
        curve = self._curve
        if not isinstance(load, Field | Bins):
            cells = np.asarray(load)
            if cells.dtype.kind not in "iu" or cells.shape[1:] != (curve.dimensions,):
                raise ArgumentError(
                    f"`load` must be bins, a field, or integers of shape (n, {curve.dimensions})"
                )
            return cells, np.ones(len(cells), np.int64)
        self._check(load)
        if self._tally is None:
            FieldsBuilder().hash(axes(*range(curve.dimensions))).place(tally := field(i64))
            self._tally = tally
        place = self._tally._places()[0]

        def body() -> None:
            with load._iterate(parallel=True) as (indices, _):
                place.update([x // int32(curve.block) for x in _cell(load, indices)], "add", 1)

        self._tally.parent().deactivate_all()
        (binning_of(load).routines if isinstance(load, Bins) else load._routines).run(("weigh", place), body)
        blocks, weights = self._tally.to_coo()
        return blocks.astype(np.int64) * curve.block, weights

    def rebalance(self, load: Any, move: Sequence[Field] = ()) -> None:
        """Shares out the load evenly: the particles of bins, a field's active cells, or rows of indices.

        The owned cells of the fields in `move` go to their new owners. Particles go at the next `migrate`.
        """
        with LOCK:
            grid = grids.Grid(self._curve, [move] if isinstance(move, Field) else move)
            weights = self._weigh(load)
            if self.size > 1:
                grid.move(self._curve.balanced(*weights))

    def add_ghosts(self, *fields: Field) -> None:
        """Adds the cells that this rank holds but does not own into their owners', and zeroes them here."""
        with LOCK:
            grid = grids.Grid(self._curve, fields)
            if self.size > 1:
                grid.add_ghosts()

    def refresh_ghosts(self, *fields: Field, reach: int | None = None) -> None:
        """Fetches the owners' values for this rank's ghost blocks.

        With `reach`, the ghosts become the blocks within that many cells of a live block that it owns.
        """
        with LOCK:
            grid = grids.Grid(self._curve, fields)
            reach = None if reach is None else _whole("reach", reach, 0, _MOST_BLOCK)
            if self.size > 1:
                grid.refresh_ghosts(reach)

    def migrate(
        self,
        bins: Bins,
        count: int | Field | None = None,
        *,
        ghost: Field | None = None,
        reach: int = 0,
        grow: Callable[[int], Bins] | None = None,
    ) -> int:
        """Sends the first `count` particles to their cells' owners. Gives the new count, for `bins.update`.

        With `reach`, each rank also gets copies of the particles within that many cells of its own. The
        carried field `ghost` marks those, and the next call drops them. `grow(n)` is called when the fields
        are too short; it copies the particles into longer ones, and gives their bins.
        """
        if not isinstance(bins, Bins):
            raise ArgumentError(f"`migrate` takes bins, not {bins!r}")
        self._check(bins)
        if _whole("reach", reach, 0, self._curve.block) and ghost is None:
            raise ArgumentError("`reach` needs a `ghost` field, to mark the copies")
        with LOCK:
            return migration.migrate(self._curve, binning_of(bins), count, ghost, int(reach), grow)

    def save(self, path: PathLike, /, **fields: Any) -> None:
        """As `sn.save`, to one file. It holds the owned cells, the arrays end to end, and rank 0's values."""
        with LOCK:
            storing.save(self._curve, path, fields)

    def load(self, path: PathLike, /, **fields: Field) -> dict[str, Any]:
        """As `sn.load`, on any number of ranks. It rebalances by the fields, and splits each array evenly."""
        with LOCK:
            return storing.load(self._curve, path, fields)
