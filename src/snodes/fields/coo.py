"""A field's active cells as rows of indices, with their values."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import numpy as np

from snodes.errors import ArgumentError, OutOfMemoryError, OutOfRangeError
from snodes.fields.elements import Elements
from snodes.fields.transfer import (
    Array,
    by_member,
    cleaned_members,
    element_shape,
    is_active,
    limits,
    shares_exponents,
)
from snodes.frontend.arrays import ArrayView
from snodes.frontend.assignment import assign, load
from snodes.frontend.references import Local
from snodes.ir.statements import when
from snodes.ir.types import i32, i64
from snodes.ir.values import Value, constant, value
from snodes.parallel.sorting import exchange_rows, network_masks
from snodes.runtime.arguments import NdarrayType
from snodes.runtime.ndarray import Ndarray, clean
from snodes.runtime.session import LOCK, session
from snodes.runtime.tensors import to_host

Loop = Callable[..., AbstractContextManager[Sequence[Value]]]
_ROWS = NdarrayType(i32, 2)


def list_rows(field: Elements, key: Hashable, rank: int, loops: Sequence[Loop], *given: int) -> Ndarray:
    """The indices that some parallel loops give, in any order. Each loop takes the `given` numbers."""

    def body(out: ArrayView | None, *numbers: Value) -> Value:
        cursor = Local(constant(i32 if out else i64, 0))
        for loop in loops:
            with loop(*numbers) as indices:
                row = cursor.modify("add", 1)
                for axis, x in enumerate(indices):
                    if out:
                        out[row, axis].set(x)
        return cursor

    arguments = [(i32, x) for x in given]
    count = field._routines.run(("count", key), partial(body, None), *arguments, returns=i64)
    if count > i32.high:
        raise OutOfMemoryError(f"{count:,} active cells are too many to list")
    rows = Ndarray(i32, (count, rank))
    field._routines.run(("list", key), body, (_ROWS, rows), *arguments)
    return rows


def list_cells(field: Elements, plane: tuple[int, int] | None = None) -> Ndarray:
    """The cells where any component is active. `plane` is an axis, and the one index wanted along it."""
    places, firsts = field._places(), [together[0] for together in field._active_together()]

    @contextmanager
    def each_new_cell(number: int, *index: Value) -> Iterator[Sequence[Value]]:
        with field._leaf(firsts[number])._iterate(parallel=True) as (indices, _):
            is_wanted = indices[plane[0]] == index[0] if plane else value(True)
            for earlier in firsts[:number]:
                is_wanted &= ~is_active(places[earlier], indices)
            with when(is_wanted):
                yield indices

    loops = [partial(each_new_cell, number) for number in range(len(firsts))]
    return list_rows(field, plane and plane[0], len(places[0].shift), loops, *(plane or ())[1:])


def gather(field: Elements, rows: Ndarray) -> Ndarray:
    def body(at: ArrayView, out: ArrayView) -> None:
        with out._iterate(parallel=True) as ([row], _):
            assign(out[row], load(field._at([load(at[row, axis]) for axis in range(rows.shape[1])])))

    values = Ndarray(field._in_arrays, rows.shape[0])
    field._routines.run("gather", body, (_ROWS, rows), (NdarrayType(field._in_arrays, 1), values))
    return values


def _sort_on_device(field: Elements, rows: Ndarray) -> None:
    def exchange(at: ArrayView, mask: Value) -> None:
        exchange_rows(at.array.columns[0], at.shape[0], rows.shape[1], mask)

    for mask in network_masks(rows.shape[0]):
        field._routines.run("sort_cells", exchange, (_ROWS, rows), (i32, mask))


def to_coo(field: Elements, device: bool) -> tuple[Any, Any]:
    def given(array: Ndarray) -> Any:
        return array if device else array.to_numpy()

    with LOCK:
        rows = list_cells(field)
        if device and not session().backend.on_host:
            _sort_on_device(field, rows)
        elif rows.shape[1]:
            coords = rows.to_numpy()
            rows.from_numpy(coords[np.lexsort(coords.T[::-1])])
        return given(rows), by_member(field, lambda member: given(gather(member, rows)))


def from_coo(field: Elements, coords: Any, values: Any) -> None:
    least, most = limits(field)
    rank, rows = len(least), np.asarray(to_host(coords))
    rows = rows.reshape(-1, rank) if rows.ndim == 1 and (rank == 1 or rows.size == 0) and rank else rows
    if rows.ndim != 2 or rows.shape[1] != rank:
        raise ArgumentError(f"the coordinates' shape is {rows.shape}, but (n, {rank}) is needed")
    if rows.dtype.kind not in "iuf" or (rows.dtype.kind == "f" and not np.array_equal(rows, np.floor(rows))):
        raise ArgumentError("coordinates must be whole numbers")
    if (outside := ((rows < np.array(least)) | (rows >= np.array(most))).any(axis=1)).any():
        row = int(outside.argmax())
        raise OutOfRangeError(
            f"row {row}, {rows[row].tolist()}, is outside the field, from {least} to {most}"
        )
    members = list(cleaned_members(field, values))
    for member, array in members:
        if array.shape != (len(rows), *element_shape(member)) and (len(rows) or array.size):
            raise ArgumentError(
                f"the values' shape is {array.shape}, but {(len(rows), *element_shape(member))} is needed"
            )
    if not len(rows):
        return
    rows = clean(rows, i32)
    order = np.lexsort(rows.T[::-1]) if rank else np.arange(len(rows))
    # Of a repeated cell, the last value wins, as in NumPy.
    last = order[np.append((rows[order[1:]] != rows[order[:-1]]).any(axis=1), True)]
    members = [(member, array[last]) for member, array in members]
    with LOCK:
        for together in [members] if shares_exponents(field) else [[each] for each in members]:
            _scatter(together, rows[last])


def _scatter(members: list[tuple[Elements, Array]], rows: Array) -> None:
    def body(at: ArrayView, *sources: ArrayView) -> None:
        with sources[0]._iterate(parallel=True) as ([row], _):
            cell = [load(at[row, axis]) for axis in range(rows.shape[1])]
            assign([member._at(cell) for member, _ in members], [load(source[row]) for source in sources])

    arrays = [(NdarrayType(member._in_arrays, 1), values) for member, values in members]
    members[0][0]._routines.run(
        ("from_coo", *(id(member) for member, _ in members)), body, (_ROWS, rows), *arrays
    )
