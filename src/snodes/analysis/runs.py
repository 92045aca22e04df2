"""Sorts a task's updates into *runs*, whose addresses are probably next to each other.

The components of one element are a run. So are `x[i, j]` and `x[i, j + 1]`, if cells are small.
"""

import itertools

from snodes.analysis.effects import indices_of, storage_of
from snodes.ir.fold import split_constant
from snodes.ir.nodes import Op
from snodes.layout.storage import Column, Place, Storage

_LARGEST_CELL = 32
_WIDEST_GAP = 2


def _memory(storage: Storage) -> tuple[object, int | None]:
    """What holds its cells, and the axis along which they are close, if there is one."""
    if isinstance(storage, Column):
        array, rank = storage.array, len(storage.array.extents)
        return array, rank - 1 if rank and array.element_bytes <= _LARGEST_CELL else None
    if not isinstance(storage, Place):
        return storage, None
    level = storage.level
    long = [level.axes.index(axis) for axis, size in level.sizes.items() if size > 1]
    is_close = long and level.cell_bytes <= _LARGEST_CELL and not level.pooled
    return (level, storage.shift), long[-1] if is_close else None


class Runs:
    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._last: dict[object, tuple[int, int]] = {}
        """For each line of cells, the number of its latest run, and where on the line that was last."""

    def number(self, update: Op) -> int:
        """Asked in the program's order."""
        (memory, axis), step = _memory(storage_of(update)), 0
        indices: list[Op | None] = [*indices_of(update)]
        if axis is not None:
            index = update.args[axis]
            indices[axis], step = (None, index.attr) if index.code == "const" else split_constant(index)
        number, before = self._last.get(line := (memory, *indices), (0, 0))
        if not number or abs(step - before) > _WIDEST_GAP:
            number = next(self._numbers)
        self._last[line] = number, step
        return number
