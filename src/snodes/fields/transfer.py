"""Moves data between fields and NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snodes.errors import ArgumentError, OutOfMemoryError, OutOfRangeError
from snodes.fields.elements import Elements
from snodes.fields.scopes import python_indices
from snodes.frontend.arrays import ArrayView, flat_key
from snodes.frontend.assignment import assign, load, scalars_of
from snodes.frontend.compound import MatrixType, StructType
from snodes.frontend.loops import ndrange
from snodes.frontend.references import fitted
from snodes.frontend.scalars import as_dtype
from snodes.host import physical_memory
from snodes.ir.statements import int32, when
from snodes.ir.types import i32, in_memory, u1
from snodes.ir.values import Value, cast, value
from snodes.layout.actions import Activate, IsActive
from snodes.layout.domains import Cells
from snodes.layout.kinds.dynamic import Dynamic, Erase, Truncate, lists_holding
from snodes.layout.packing import write_all, write_backgrounds
from snodes.layout.storage import Place, fill_their_cells, places_in
from snodes.runtime.arguments import NdarrayType
from snodes.runtime.ndarray import clean
from snodes.runtime.session import LOCK, session

Array = NDArray[Any]
_MOST_INTERLEAVED_BYTES = 1 << 18


def _address(place: Place, indices: Sequence[int]) -> int | None:
    offset = place.offset_of(indices)
    return None if offset is None else session().memory.address(place.level.home.data) + offset


def by_member(field: Elements, function: Callable[[Any], Any]) -> Any:
    if not isinstance(field._type, StructType):
        return function(field)
    return {name: by_member(field._part(n), function) for n, name in enumerate(field._type.members)}


def cleaned_members(field: Elements, arrays: Any) -> Iterator[tuple[Elements, Array]]:
    """Each field of scalars, vectors or matrices within `field`, with its array made clean."""
    if not isinstance(field._type, StructType):
        array, memory = clean(arrays, field.dtype.in_numpy), session().memory
        is_view = any(memory.holds(lent, array.ctypes.data) for lent in list(memory.loans))
        yield field, array.copy() if is_view else array
        return
    names = (
        list(arrays)
        if isinstance(arrays, Mapping)
        else getattr(getattr(arrays, "dtype", None), "names", None)
    )
    if names is None or set(names) != set(field._type.members):
        raise ArgumentError(
            f"a struct field takes a dict with an array for each of {list(field._type.members)}"
        )._also(KeyError)
    for position, name in enumerate(field._type.members):
        yield from cleaned_members(field._part(position), arrays[name])


def element_shape(field: Elements) -> tuple[int, ...]:
    return field._type.shape if isinstance(field._type, MatrixType) else ()


def limits(field: Elements) -> tuple[list[int], list[int]]:
    place = field._places()[0]
    pairs = list(zip(place.level.bounds.values(), place.shift, strict=True))
    return [low + by for (low, _), by in pairs], [high + by for (_, high), by in pairs]


def _corner(field: Elements, given: Any, default: list[int]) -> list[int]:
    if given is None and field.shape is None:
        raise ArgumentError(
            "a field below a hash node has no shape; give bounds with `lo=` and `hi=`, or use `to_coo`"
        )
    corner = default if given is None else python_indices(flat_key(given))
    if len(corner) != len(default):
        raise ArgumentError(f"this field has {len(default)} axes, so the corner {given!r} does not fit")
    return corner


def _check_box(field: Elements, low: Sequence[int], high: Sequence[int]) -> None:
    least, most = limits(field)
    if not all(a <= b <= c <= d for a, b, c, d in zip(least, low, high, most, strict=True)):
        raise OutOfRangeError(
            f"the box from {list(low)} to {list(high)} is not within the field's, {least} to {most}"
        )


def _packed_address(field: Elements, low: list[int], high: list[int]) -> int | None:
    """Where the box starts, if it is the whole field and lies in memory as an array does."""
    places = field._places()
    level = places[0].level
    nested = all(
        outer.cell_bytes == inner.container_bytes()
        for outer, inner in zip(level.path, level.path[1:], strict=False)
    )
    whole = (low, high) == limits(field) and fill_their_cells(places) and field.dtype.in_numpy is field.dtype
    return _address(places[0], low) if nested and whole and Cells(level).is_box else None


def _download_interleaved(field: Elements, low: list[int], array: Array) -> bool:
    """A small box of a dense field is quicker copied with all that lies between than packed by a kernel."""
    places, rank = field._places(), len(low)
    level, high = places[0].level, [x + n - 1 for x, n in zip(low, array.shape, strict=False)]
    axes = [axis for each in level.path for axis in each.sizes]
    is_regular = len(axes) == len({*axes}) and all(
        x.level is level and x.shift == places[0].shift for x in places
    )
    starts, ends = ([_address(x, at) for x in places] for at in (low, high))
    if not (is_regular and array.size and field.dtype.in_numpy is field.dtype) or None in starts:
        return False
    first, last = min(filter(None, starts)), max(filter(None, ends))
    if last - first > _MOST_INTERLEAVED_BYTES:
        return False
    session().download(first, copy := np.empty(last - first + array.itemsize, np.uint8))
    strides = [
        level.cell_offset(unit) - level.cell_offset([0] * rank) for unit in np.eye(rank, dtype=int).tolist()
    ]
    columns = array.reshape(*array.shape[:rank], -1)
    for n, start in enumerate(filter(None, starts)):
        columns[..., n] = np.ndarray(array.shape[:rank], array.dtype, copy.data, start - first, strides)
    return True


def _through(field: Elements, rank: int) -> NdarrayType:
    return NdarrayType(field._in_arrays, rank)


def to_numpy(field: Elements, dtype: Any, lo: Any, hi: Any) -> Array:
    low, high = (
        _corner(field, given, default) for given, default in zip((lo, hi), limits(field), strict=True)
    )
    _check_box(field, low, high)
    shape = tuple(b - a for a, b in zip(low, high, strict=True)) + element_shape(field)
    size = math.prod(shape) * field.dtype.in_numpy.size
    if size > min(physical_memory(), session().backend.total_memory):
        raise OutOfMemoryError(
            f"a dense array of shape {shape} needs {size:,} bytes; use `to_coo()`, or `lo=` and `hi=`"
        )
    array = np.empty(shape, field.dtype.in_numpy.numpy)

    def body(out: ArrayView, *corner: Value) -> None:
        with out._iterate(parallel=True) as (steps, _):
            assign(out[steps], load(field._at([a + b for a, b in zip(corner, steps, strict=True)])))

    with LOCK:
        if (address := _packed_address(field, low, high)) is not None:
            session().download(address, array)
        elif not _download_interleaved(field, low, array):
            field._routines.run(
                "to_numpy", body, (_through(field, len(low)), array), *((i32, x) for x in low)
            )
    return array if dtype is None else clean(array, as_dtype(dtype).in_numpy)


def from_numpy(field: Elements, arrays: Any, lo: Any) -> None:
    members = [(member, *_fitted(member, array, lo)) for member, array in cleaned_members(field, arrays)]
    with LOCK:
        if shares_exponents(field) and len({(*low, *high) for _, _, low, high in members}) == 1:
            return _store_box(field, [each[:2] for each in members], members[0][2], sets_length=lo is None)
        for member, array, low, high in members:
            if (address := _packed_address(member, low, high)) is not None and not session().tape:
                session().upload(address, array)
            else:
                _store_box(member, [(member, array)], low, sets_length=lo is None)


def _fitted(field: Elements, array: Array, lo: Any) -> tuple[Array, list[int], list[int]]:
    low, inner = _corner(field, lo, limits(field)[0]), element_shape(field)
    rank = len(low)
    if inner[1:] == (1,) and array.shape[rank:] == inner[:1]:
        array = array[..., None]
    elif len(inner) == 1 and array.shape[rank:] == (*inner, 1):
        array = array[..., 0]
    fits = array.ndim == rank + len(inner) and array.shape[rank:] == inner
    if lo is None:
        is_list = bool(lists_holding([field._places()[0].level]))
        fits = fits and array.shape[: rank - is_list] == field.shape[: rank - is_list]
        fits = fits and array.shape[:rank] <= field.shape
    if not fits:
        needed = (field.shape if lo is None else ("n",) * rank) + inner
        raise ArgumentError(f"the array's shape is {array.shape}, but the field's is {needed}")
    high = [start + size for start, size in zip(low, array.shape, strict=False)]
    _check_box(field, low, high)
    return array, low, high


def is_active(place: Place, indices: Sequence[Value]) -> Value:
    return IsActive(place.level, place.shift).request("query", u1, indices)


def _store_element(field: Elements, indices: Sequence[Value], element: Any) -> None:
    """Stores, except backgrounds where nothing is active."""
    scalars = [cast(x, in_memory(x.dtype)) for x in scalars_of(load(element))]
    places = field._places()
    for together in field._active_together():
        matters = value(False)
        for position in together:
            matters |= ~places[position].is_background(scalars[position])
        with when(matters | is_active(places[together[0]], indices)):
            write_all(
                [places[n] for n in together], indices, [fitted(places[n], scalars[n]) for n in together]
            )


def shares_exponents(field: Elements) -> bool:
    """If so, a struct's members must be stored at once."""
    return any(place.codec and place.codec.reads_others for place in field._places())


def _store_box(field: Elements, members: list[tuple[Any, Array]], low: list[int], sets_length: bool) -> None:
    lists = lists_holding(place.level for place in field._places()) if sets_length else []
    shift = field._places()[0].shift

    def body(*given: Any) -> None:
        sources, corner = given[: len(members)], given[len(members) :]
        for head in lists:
            _resize_lists(head, sources[0].shape[-1])
        with sources[0]._iterate(parallel=True) as (steps, _):
            at = [a + b for a, b in zip(corner, steps, strict=True)]
            _store_element(field, at, [source[steps] for source in sources])

    key = ("from_numpy", bool(lists), shift)
    field._routines.run(
        key,
        body,
        *((_through(member, len(low)), array) for member, array in members),
        *((i32, x) for x in low),
    )


def erase(places: Sequence[Place], cell: Sequence[Value]) -> None:
    """Gives the places of one level their backgrounds, at a cell in the level's own coordinates."""
    for shift in dict.fromkeys(place.shift for place in places):
        indices = [x + int32(by) for x, by in zip(cell, shift, strict=True)]
        write_backgrounds((place for place in places if place.shift == shift), indices)


def shorten_lists(head: Dynamic, length: Value) -> None:
    """Emits the loops that leave each list of the node with at most `length` items."""
    with Cells(head.items).parallel() as cell, when(cell[-1] >= length):
        if head.items.children:
            Erase(head.items, (0,) * len(cell)).perform(cell)
        else:
            erase(places_in(head.items), cell)
    with ndrange(*(high for _, high in head.bounds.values()))._iterate(parallel=True) as (prefix, _):
        Truncate(head, (0,) * len(prefix)).perform([*prefix, length])


def _resize_lists(head: Dynamic, length: Value) -> None:
    shorten_lists(head, length)
    with (
        ndrange(*(high for _, high in head.bounds.values()))._iterate(parallel=True) as (prefix, _),
        when(length > 0),
    ):
        Activate(head.items, (0,) * len(head.items.axes)).perform([*prefix, length - 1])


def copy(field: Elements, other: Any) -> None:
    if (
        not isinstance(other, type(field))
        or other.shape != field.shape
        or len(other._places()) != len(field._places())
    ):
        raise ArgumentError(f"cannot copy {other!r} into {field!r}")
    if other is field:
        return
    moved = [a - b for a, b in zip(field._places()[0].shift, other._places()[0].shift, strict=True)]

    sparse = [n for n, place in enumerate(other._places()) if not place.always_there]
    for n in sparse:
        ours, theirs = field._backgrounds()[n], other._backgrounds()[n]
        if not field._places()[n].always_there and ours != theirs and (ours == ours or theirs == theirs):
            raise ArgumentError(f"a sparse field with the background {ours} cannot copy one with {theirs}")

    def body() -> None:
        for together in field._active_together():
            if absent := [n for n in together if n in sparse]:
                with field._leaf(absent[0])._iterate(parallel=True) as (indices, _):
                    targets = [field._leaf(n)._at(indices) for n in absent]
                    assign(targets, [other._places()[n].background for n in absent])
        for together in other._active_together():
            with other._leaf(together[0])._iterate(parallel=True) as (indices, _):
                at = [x + int32(by) for x, by in zip(indices, moved, strict=True)]
                values = [load(other._leaf(n)._at(indices)) for n in together]
                assign([field._leaf(n)._at(at) for n in together], values)

    field._routines.run(("copy_from", *other._places()), body)
