"""Moves particles, with the fields that their bins carry, to the ranks that own their cells."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from snodes.distributed.curve import Array, Curve
from snodes.errors import ArgumentError, OutOfRangeError
from snodes.fields.field import Field
from snodes.frontend.arrays import ArrayView
from snodes.frontend.assignment import load
from snodes.frontend.compound import MatrixType
from snodes.frontend.references import Local
from snodes.ir.statements import int32, when
from snodes.ir.types import DType, i32
from snodes.ir.values import Value, value
from snodes.layout.domains import IndexBox
from snodes.layout.packing import carrier, exact, write_all
from snodes.layout.storage import Place, places_in
from snodes.runtime.arguments import NdarrayType
from snodes.spatial.binning import Binning
from snodes.spatial.bins import Bins, binning_of

Rows = list[Array]
"""Some particles' data: for each type, a row of scalars for each particle."""


class Cargo:
    """Reads and writes whole particles."""

    def __init__(self, bins: Binning) -> None:
        if bins.carrier is None:
            raise ArgumentError("`migrate` moves what the bins carry, so give them a `carry=`")
        self.bins = bins
        self._groups: dict[DType, list[Place]] = {}
        for place in map(exact, places_in(*bins.carrier.levels)):
            self._groups.setdefault(carrier(place), []).append(place)

    def column(self, flag: Any) -> tuple[int, int]:
        """Where a field is in the rows."""
        for n, group in enumerate(self._groups.values()):
            if isinstance(flag, Field) and len(flag._places()) == 1 and flag._places()[0] in group:
                return n, group.index(flag._places()[0])
        raise ArgumentError("`ghost` must be a scalar field that the bins carry")

    def _copy(self, particles: Array, rows: Rows, is_writing: bool) -> None:
        def body(which: ArrayView, *arrays: ArrayView) -> None:
            with which._iterate(parallel=True) as ([row], _):
                at = [self.bins.locator.index(load(which[row]))]
                for array, group in zip(arrays, self._groups.values(), strict=True):
                    if is_writing:
                        write_all(group, at, [column.read([row]) for column in array.array.columns])
                    else:
                        for column, place in zip(array.array.columns, group, strict=True):
                            column.write([row], place.read(at))

        kinds = (NdarrayType(MatrixType(len(group), None, dtype), 1) for dtype, group in self._groups.items())
        if len(particles):
            arguments = (NdarrayType(i32, 1), particles.astype(np.int32)), *zip(kinds, rows, strict=True)
            self.bins.routines.run(("cargo", is_writing), body, *arguments)

    def read(self, particles: Array) -> Rows:
        rows = [np.empty((len(particles), len(group)), dtype.numpy) for dtype, group in self._groups.items()]
        self._copy(particles, rows, is_writing=False)
        return rows

    def replace(self, count: int, holes: Array, arrivals: Sequence[Rows]) -> None:
        """Arrivals take the places of those that left. The last particles fill any holes that remain."""
        new = count - len(holes) + sum(len(rows[0]) for rows in arrivals)
        last = self.read(np.setdiff1d(np.arange(new, count), holes[holes >= new]))
        rows = [np.concatenate(parts) for parts in zip(*arrivals, last, strict=True)]
        self._copy(np.concatenate([holes[holes < new], np.arange(count, new)]), rows, is_writing=True)


def _at_the_edge(curve: Curve, bins: Binning, count: int, ghost: Field | None, reach: int) -> Array:
    """A row for each ghost, and each particle within reach of another rank: its number, and its cell."""

    def body(n: Value, out: ArrayView) -> Value:
        cursor = Local(int32(0))
        with IndexBox().parallel([bins.locator.clamped(n)]) as [particle]:
            cell = bins.locator.wrapped(
                [int32(x) for x in bins.locator.floored(bins.locator.position(particle))]
            )
            is_inside = curve.holds([x - int32(reach) for x in cell], [x + int32(reach) for x in cell])
            for x, period in zip(cell, bins.locator.periods, strict=True):
                is_inside &= (x >= reach) & (x < period - reach) if period else value(True)
            if ghost is not None:
                is_inside &= ghost._places()[0].read([bins.locator.index(particle)]) == 0
            with when(~is_inside):
                row = cursor.modify("add", 1)
                with when(row < out.shape[0]):
                    for column, x in enumerate([particle, *cell]):
                        out[row, column].set(x)
        return cursor

    key, found = ("find_leavers", curve, reach, ghost and ghost._places()[0]), count // 16
    while True:
        rows = np.empty((found, 1 + curve.dimensions), np.int32)
        found = bins.routines.run(key, body, (i32, count), (NdarrayType(i32, 2), rows), returns=i32)
        if found <= len(rows):
            return rows[np.argsort(rows[:found, 0])]


def _ranks_near(
    curve: Curve, cells: Array, reach: int, periods: Sequence[Any]
) -> Iterator[tuple[int, Array]]:
    """Each rank, and the rows that are within reach of its blocks. A block is at least `reach` wide."""
    low = cells.min(axis=0, initial=0)
    spans = cells.max(axis=0, initial=0).astype(float) - low + 1
    if spans.prod() < 2**62:  # Neighbours share a cell, and so the work below.
        names = np.ravel_multi_index(tuple((cells.astype(np.int64) - low).T), tuple(spans.astype(np.int64)))
    else:
        names = np.arange(len(cells))
    _, firsts, inverse = np.unique(names, return_index=True, return_inverse=True)
    shares = []
    for axis, (x, period) in enumerate(zip(cells[firsts].T.astype(np.int64), periods, strict=True)):
        samples = [x - reach, x, x + reach]
        if period:  # The period's last block may be a narrow one.
            samples = [at % period for at in (*samples, np.where((x < reach) | (x + reach >= period), -1, x))]
        shares.append(curve.key_along(axis, np.array(samples)))
    ranks = curve.rank_of(functools.reduce(lambda a, b: np.concatenate(a[:, None] + b), shares))
    for rank in np.flatnonzero(np.bincount(ranks.ravel())).tolist():
        yield rank, (ranks == rank).any(axis=0)[inverse]


def migrate(
    curve: Curve,
    bins: Binning,
    count: Any,
    ghost: Field | None,
    reach: int,
    grow: Callable[[int], Bins] | None,
) -> int:
    network, cargo, total = curve.network, Cargo(bins), bins.particles(count)
    flag = None if ghost is None else cargo.column(ghost)
    if network.size == 1 and flag is None:
        return total
    edge = _at_the_edge(curve, bins, total, ghost, reach)
    rows, owners = cargo.read(edge[:, 0]), curve.owners(edge[:, 1:])
    is_real = np.ones(len(edge), bool) if flag is None else rows[flag[0]][:, flag[1]] == 0
    stays = is_real & (owners == network.rank)

    outgoing = {}
    near = ((rank, owners == rank) for rank in np.unique(owners).tolist())
    for rank, is_near in _ranks_near(curve, edge[:, 1:], reach, bins.locator.periods) if reach else near:
        if (chosen := is_near & is_real & ~(stays & (rank == network.rank))).any():
            outgoing[rank] = [part[chosen] for part in rows]
            if flag:
                outgoing[rank][flag[0]][:, flag[1]] = owners[chosen] != rank
    arrivals, holes = list(network.exchange(outgoing).values()), edge[~stays, 0]

    new = total - len(holes) + sum(len(rows[0]) for rows in arrivals)
    if grow is None:
        with network.together():
            if new > bins.locator.length:
                raise OutOfRangeError(
                    f"rank {network.rank} would hold {new:,} particles, "
                    f"and has room for {bins.locator.length:,}"
                )
    elif new > bins.locator.length:
        cargo = Cargo(binning_of(grow(new)))
    cargo.replace(total, holes, arrivals)
    cargo.bins.recount(new, count)
    # All ranks wait while one reorders its particles, so they had better do it in the same step.
    cargo.bins.agreed = bool(network.reduce(np.int64(bins.is_disordered()), "max"))
    return new
