"""Whatever a user gives to be drawn becomes a *table*: a 2D ndarray with a row for each element.

So the kernels that draw are compiled once, whatever the layouts, and a field never leaves its device.
"""

import math
from collections.abc import Hashable
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

import snodes as sn
from snodes.errors import ArgumentError
from snodes.runtime.tensors import to_host

Host = NDArray[Any]
Template = Annotated[Any, sn.template()]
Array = Annotated[Any, sn.types.ndarray()]
TABLE = sn.types.ndarray(ndim=2, boundary="clamp")
"""A table of one row gives that row for every element, and one of one column gives grey."""
Table = Annotated[Any, TABLE]
_MOST_ROWS = 2**26
"""Of a field that is read cell by cell. A larger one gives its active cells alone."""


def on_host(given: Any) -> Host:
    given = given.to_numpy() if hasattr(given, "to_numpy") else to_host(given)
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise ArgumentError(f"this is not an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ArgumentError(f"expected numbers, not {given!r:.60}")
    return array


def element_shape(source: Any) -> tuple[int, ...]:
    """Of a field or an ndarray."""
    if isinstance(source, sn.StructField):
        raise ArgumentError("a struct field cannot be drawn; give one of its members")
    return source.element_shape if isinstance(source, sn.Ndarray) else getattr(source._type, "shape", ())


@sn.func
def _store(table: Template, at: Any, shape: Template, element: Any, is_there: Any) -> None:
    row = 0
    for axis in sn.static(range(len(shape))):
        row = row * shape[axis] + at[axis]
    scalars = sn.static(_scalars(element))
    for column in sn.static(range(len(scalars))):
        if sn.static(is_there is True):
            table[row, column] = sn.cast(scalars[column], table.dtype)
        else:
            table[row, column] = sn.cast(scalars[column], table.dtype) if is_there else math.nan


def _scalars(element: Any) -> list[Any]:
    if not isinstance(element, sn.Matrix):
        return [element]
    return [element[at] for at in np.ndindex(*element.get_shape())]


@sn.kernel
def _gather_field(field: Template, first: Template, marks_gaps: Template, table: Array) -> None:
    for at in sn.grouped(sn.ndrange(*field.shape)):
        element = field[at + sn.Vector(first)]
        if sn.static(marks_gaps):
            _store(table, at, field.shape, element, sn.is_active(field.parent(), at))
        else:
            _store(table, at, field.shape, element, True)


@sn.kernel
def _gather_array(array: Array, table: Array) -> None:
    for at in sn.grouped(array):
        _store(table, at, array.shape, array[at], True)


class Tables:
    """Arrays on the device that are kept from frame to frame, each under the name of its role."""

    def __init__(self) -> None:
        self._arrays: dict[Hashable, tuple[Any, Any]] = {}

    def array(self, role: Hashable, dtype: Any, shape: tuple[int, ...]) -> Any:
        """It holds zeros when it is new, as it is after `init`."""
        form, array = self._arrays.get(role, (None, None))
        if form != (dtype, shape) or not array._is_alive:
            self._arrays[role] = (dtype, shape), (array := sn.ndarray(dtype, shape))
        return array

    def of_cells(self, role: Hashable, source: Any, dtype: Any = float, marks_gaps: bool = False) -> Any:
        """A row for each cell of a field or an ndarray. With `marks_gaps`, an inactive one is NaN."""
        width = math.prod(element_shape(source))
        if isinstance(source, sn.Field) and (source.shape is None or math.prod(source.shape) > _MOST_ROWS):
            source = source.to_coo(device=True)[1]
        if not source.shape:
            return self.of_rows(role, on_host(source).reshape(1, width), dtype)
        table = self.array(role, dtype, (rows := math.prod(source.shape), width))
        if isinstance(source, sn.Field):
            _gather_field(source, tuple(source.snode._shift), marks_gaps, table)
        elif rows:
            _gather_array(source, table)
        return table

    def of_rows(self, role: Hashable, rows: Host, dtype: Any = float) -> Any:
        (table := self.array(role, dtype, rows.shape)).from_numpy(rows)
        return table

    def of(self, role: Hashable, name: str, given: Any, widths: tuple[int, ...], dtype: Any = float) -> Any:
        """Where elements are not single numbers, an array of numbers has them along its last axes."""
        is_ours = isinstance(given, sn.Field | sn.Ndarray)
        if is_ours and (element_shape(given) or widths[0] == 1):
            table = self.of_cells(role, given, dtype, marks_gaps=name == "points")
        else:
            array = on_host(given)
            inner = () if widths[0] == 1 else array.shape[-2 if widths == (16,) else -1 :]
            width = math.prod(inner) if array.size else widths[0]
            table = self.of_rows(role, array.reshape(-1, width), dtype)
        if table.shape[1] not in widths:
            raise ArgumentError(
                f"each of the {name} must have {' or '.join(map(str, widths))} numbers, not {table.shape[1]}"
            )._also(AssertionError)
        return table
