"""The things that kernels read and write by index: fields, arrays, and locals that tasks share."""

from __future__ import annotations

import math
from collections.abc import Sequence

from snodes.errors import KernelTypeError, OutOfRangeError
from snodes.ir.builder import current
from snodes.ir.nodes import Parameter, StorageBase, Update
from snodes.ir.statements import Pointer, parameter, when
from snodes.ir.types import DType, i32, i64, void
from snodes.ir.values import Scalar, Value, cast, value, within
from snodes.layout.buffers import Buffer
from snodes.layout.level import Level
from snodes.layout.status import FIRST_CELL, SHARED, SHARED_BYTES, Message
from snodes.layout.walk import Walker, out_of_range, shifted


class Storage(StorageBase):
    """Scalars of one type, found by index.

    An access has two halves. `find` or `reach` gives the *cell* that the indices name. Then `load`, `store`
    or `atomic` works on the scalar in that cell, and nothing else knows how it is kept there.
    """

    def __init__(self, name: str, dtype: DType) -> None:
        self.name, self.dtype = name, dtype
        self.offset = 0
        """Of its bytes in a cell. Whatever arranges the cells sets it, and only storages use it."""

    def __repr__(self) -> str:
        return self.name

    @property
    def alias(self) -> object:
        """Storages that may overlap have the same alias."""
        return self

    def buffers(self) -> list[Buffer]:
        """The memory that holds it, and that finds it."""
        raise NotImplementedError

    def read(self, indices: Sequence[Value], unchanging: bool = False) -> Value:
        """An `unchanging` read promises that this task does not change the value."""
        add = current().pure if unchanging else current().emit
        return Value(add("read", self.dtype, tuple(x.op for x in indices), self))

    def write(self, indices: Sequence[Value], new: Scalar) -> None:
        current().emit("write", void, (*(x.op for x in indices), cast(new, self.dtype).op), self)

    def update(self, indices: Sequence[Value], operator: str, operand: Scalar) -> Value:
        args = (*(x.op for x in indices), cast(operand, self.dtype).op)
        return Value(current().emit("update", self.dtype, args, Update(self, operator)))

    @property
    def always_there(self) -> bool:
        """Whether a write activates nothing."""
        return True

    def contains(self, indices: Sequence[Value]) -> Value:
        return value(True)

    def outside(self, indices: Sequence[Value]) -> tuple[Message, list[Value]]:
        """The error for indices that are out of range."""
        raise NotImplementedError

    def find(self, walker: Walker, indices: Sequence[Value], unchanging: bool) -> tuple[Pointer, Value]:
        """The cell to read, and whether there is one."""
        raise NotImplementedError

    def reach(self, walker: Walker, indices: Sequence[Value]) -> tuple[Pointer, Value]:
        """The cell to write, and whether there is one. If not, that is an error."""
        raise NotImplementedError

    def load(
        self, cell: Pointer, where: Scalar = True, *, movable: bool = False, region: object = None
    ) -> Value:
        """`region` is for a copy of a cell that is kept elsewhere."""
        return (cell + self.offset).load(self.dtype, where, region=region or self.alias, movable=movable)

    def store(self, cell: Pointer, new: Value, where: Scalar = True, *, region: object = None) -> None:
        (cell + self.offset).store(new, where, region=region or self.alias)

    def atomic(
        self, cell: Pointer, operator: str, operand: Value, where: Scalar = True, *, unordered: bool = False
    ) -> Value:
        """Gives the old value."""
        return (cell + self.offset).atomic(operator, operand, where, region=self.alias, unordered=unordered)


class Place(Storage):
    """One scalar field, or one component of a larger one, in the cells of a level."""

    def __init__(self, name: str, dtype: DType, level: Level, shift: Sequence[int]) -> None:
        super().__init__(name, dtype)
        self.level, self.shift = level, tuple(shift)
        """`shift` is the field's first index along each axis."""

    @property
    def is_plain(self) -> bool:
        """Whether its bytes are just a `dtype`'s, and its own, so that they may be copied or lent."""
        return True

    @property
    def always_there(self) -> bool:
        return not any(level.sparse for level in self.level.path)

    def buffers(self) -> list[Buffer]:
        top = self.level.path[0]
        return [top.home.data, *(each for pool in top.pools() for each in (pool.data, pool.headers))]

    def offset_of(self, indices: Sequence[int]) -> int | None:
        """Where a plain scalar is in its region, if it is in range and no sparse level has a say in that."""
        if not self.is_plain:
            return None
        rest = {axis: x - by for axis, x, by in zip(self.level.axes, indices, self.shift, strict=True)}
        address = self.offset
        for level in reversed(self.level.path):
            if level.sparse:
                return None
            stride = level.cell_bytes
            for axis, size in reversed(level.sizes.items()):
                rest[axis], digit = divmod(rest[axis], size)
                address, stride = address + digit * stride, stride * size
            address += level.offset
        return None if any(rest.values()) else address

    def contains(self, indices: Sequence[Value]) -> Value:
        return self.level.contains(shifted(self.level, indices, self.shift))

    def outside(self, indices: Sequence[Value]) -> tuple[Message, list[Value]]:
        return out_of_range(self.level, indices, self.shift), list(indices)

    def find(self, walker: Walker, indices: Sequence[Value], unchanging: bool) -> tuple[Pointer, Value]:
        found = walker.find(self.level, shifted(self.level, indices, self.shift), unchanging)
        return found.cell, found.in_range

    def reach(self, walker: Walker, indices: Sequence[Value]) -> tuple[Pointer, Value]:
        return walker.reach(self.level, indices, self.shift)


def places_in(*levels: Level) -> list[Place]:
    return [place for level in levels for place in level.places if isinstance(place, Place)]


def fill_their_cells(places: Sequence[Place]) -> bool:
    """Whether each cell is an array of just these places, which have one type, in this order."""
    level, size = places[0].level, places[0].dtype.size
    return level.cell_bytes == len(places) * size and all(
        place.is_plain and (place.level, place.offset) == (level, n * size) for n, place in enumerate(places)
    )


class Array:
    """A C-ordered array that a launch passes in, of elements with `width` scalars each."""

    def __init__(self, name: str, dtype: DType, rank: int, width: int) -> None:
        self.data = Buffer(name, self._bytes, alignment=dtype.size)
        self.may_overlap = False
        """Whether the caller may have passed the same memory as another array too."""
        self.extents = [Parameter(f"{name}.shape[{axis}]", i32) for axis in range(rank)]
        for extent in self.extents:
            extent.op.low = 0
        self.columns = [Column(self, dtype, position) for position in range(width)]
        self.element_bytes = self.data.block_bytes = width * dtype.size

    def _bytes(self) -> Value:
        return math.prod((cast(x, i64) for x in self.shape), start=cast(self.element_bytes, i64))

    @property
    def shape(self) -> list[Value]:
        return [parameter(extent) for extent in self.extents]


class Column(Storage):
    """One scalar of each element of an array."""

    def __init__(self, array: Array, dtype: DType, position: int) -> None:
        super().__init__(f"{array.data.name}.{position}", dtype)
        self.array, self.offset = array, position * dtype.size

    @property
    def alias(self) -> object:
        return "arrays" if self.array.may_overlap else self

    def buffers(self) -> list[Buffer]:
        return [self.array.data]

    def contains(self, indices: Sequence[Value]) -> Value:
        inside = value(True)
        for x, extent in zip(indices, self.array.shape, strict=True):
            inside &= within(x, extent)
        return inside

    def outside(self, indices: Sequence[Value]) -> tuple[Message, list[Value]]:
        index = Message.at_index(OutOfRangeError, "index ", indices)
        shape = Message.at_index(OutOfRangeError, " is outside an array of shape ", self.array.shape)
        return Message(index.parts + shape.parts, OutOfRangeError), [*indices, *self.array.shape]

    def find(self, walker: Walker, indices: Sequence[Value], unchanging: bool) -> tuple[Pointer, Value]:
        address, size = self.array.data.start, self.array.element_bytes
        if indices:
            row: Scalar = 0
            for x, extent in zip(indices[:-1], self.array.shape[1:], strict=True):
                row = (row + cast(x, i64)) * cast(extent, i64)
            address = address.at(row, size).at(indices[-1], size)
        return address, self.contains(indices)

    def reach(self, walker: Walker, indices: Sequence[Value]) -> tuple[Pointer, Value]:
        address, inside = self.find(walker, indices, False)

        def check() -> None:
            with when(~inside):
                walker.reporter.report(*self.outside(indices))

        current().once(("checked", inside.op), check)
        return address, inside


class SharedCell(Storage):
    """A scalar with a fixed address: a kernel's result, a local that several tasks use, or a total."""

    def __init__(self, dtype: DType, number: int, buffer: Buffer = SHARED) -> None:
        super().__init__(f"{buffer.name}{number}", dtype)
        self.buffer, self.offset = buffer, FIRST_CELL * (buffer is SHARED) + 8 * number
        if self.offset >= SHARED_BYTES:
            raise KernelTypeError(
                f"parallel loops can share at most {number} scalars with the code around them"
            )

    def buffers(self) -> list[Buffer]:
        return [self.buffer]

    def find(self, walker: Walker, indices: Sequence[Value], unchanging: bool) -> tuple[Pointer, Value]:
        return self.buffer.start, value(True)

    def reach(self, walker: Walker, indices: Sequence[Value]) -> tuple[Pointer, Value]:
        return self.find(walker, indices, False)
