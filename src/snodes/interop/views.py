"""A field as one array: a dense field's memory with its strides, or a struct field's members together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snodes.layout.buffers import Buffer
from snodes.layout.storage import Place
from snodes.runtime.session import session
from snodes.runtime.tensors import Tensor


def _strides(place: Place) -> tuple[int, ...]:
    """Along each axis, a level must continue where the one below it ends."""
    found: dict[int, tuple[int, int]] = {}
    for level in reversed(place.level.path):
        if level.sparse:
            raise BufferError("a sparse field is not one array; use `to_coo(device=True)` or `to_numpy()`")
        stride = level.cell_bytes
        for axis, size in reversed(level.sizes.items()):
            if size > 1:
                step, cells = found.get(axis, (stride, 1))
                if step * cells != stride:
                    raise BufferError("a field in blocks is not one array; give it one `dense` node")
                found[axis] = step, cells * size
            stride *= size
    return tuple(found.get(axis, (place.kind.size, 1))[0] for axis in place.level.axes)


def as_one_array(members: Any, rank: int) -> NDArray[Any]:
    """Makes one structured array of the dict that a struct field gives."""
    if not isinstance(members, dict):
        return np.asarray(members)
    arrays = {name: as_one_array(each, rank) for name, each in members.items()}
    shape = next(iter(arrays.values())).shape[:rank]
    whole = np.empty(shape, [(name, each.dtype, each.shape[rank:]) for name, each in arrays.items()])
    for name, each in arrays.items():
        whole[name] = each
    return whole


def as_tensor(
    places: Sequence[Place], shape: tuple[int, ...], element: tuple[int, ...]
) -> tuple[Buffer, Tensor]:
    if not all(place.is_like_array for place in places):
        raise BufferError("this field's values are not stored as an array's are; use `to_numpy()`")
    first, layouts = places[0], {(_strides(place), place.level.home) for place in places}
    starts = [place.offset_of(place.shift) or 0 for place in places]
    rows, columns = (*element, 1, 1)[:2]
    down, across = (
        starts[step] - starts[0] if count > 1 else first.kind.size
        for step, count in ((columns, rows), (1, columns))
    )
    evenly = [starts[0] + row * down + column * across for row in range(rows) for column in range(columns)]
    if len(layouts) > 1 or starts != evenly or min(down, across) < 0:
        raise BufferError("this field's components are placed apart; share each `get_scalar_field(i)`")
    strides = _strides(first) + (down, across)[: len(element)]
    return first.level.home.data, Tensor(
        session().memory.address(first.level.home.data) + starts[0],
        first.kind.numpy,
        shape + element,
        strides,
    )
