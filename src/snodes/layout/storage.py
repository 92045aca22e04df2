"""The things that kernels read and write by index: fields, arrays, and locals that tasks share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Self

from snodes.errors import KernelTypeError, OutOfRangeError
from snodes.ir.builder import current
from snodes.ir.nodes import Parameter, StorageBase, Update
from snodes.ir.small import Half
from snodes.ir.statements import Pointer, parameter, when
from snodes.ir.types import UNSIGNED, DType, Number, i32, i64, void
from snodes.ir.values import Scalar, Value, bit_cast, cast, constant, value, within
from snodes.layout.buffers import Buffer
from snodes.layout.codecs import Codec, Single
from snodes.layout.level import Level
from snodes.layout.status import FIRST_CELL, SHARED, SHARED_BYTES, Message
from snodes.layout.walk import Walker, out_of_range, shifted
from snodes.layout.words import WordAccess


def wide_type(kind: DType) -> DType:
    """What codecs take a word of this size as."""
    return UNSIGNED[max(8 * kind.size, 32)]


class Storage(StorageBase):
    """Scalars of one type, found by index.

    An access has two halves. `find` or `reach` gives the *cell* that the indices name. Then `load`, `store`
    or `atomic` works on the scalar in that cell, and nothing else knows how it is kept there.
    """

    def __init__(self, name: str, kind: DType) -> None:
        self.name, self.kind, self.dtype = name, kind, kind.computed
        """What it is stored as, and what it is read and written as."""
        self.codec: Codec | None = None
        self.packed_into: Self | None = None
        self.offset = 0
        """Of its bytes in a cell. Whatever arranges the cells sets it, and only storages use it."""

    def __repr__(self) -> str:
        return self.name

    @property
    def word(self) -> Self:
        """What has its bytes."""
        return self.packed_into or self

    @property
    def alias(self) -> object:
        """Storages that may overlap have the same alias."""
        return self.word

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
        if self.codec:
            return self.in_word(cell, where, region).load(movable)
        return (cell + self.offset).load(self.dtype, where, region=region or self.alias, movable=movable)

    def store(self, cell: Pointer, new: Value, where: Scalar = True, *, region: object = None) -> None:
        if self.codec:
            self.in_word(cell, where, region).store(new, self._fills_word())
        else:
            (cell + self.offset).store(new, where, region=region or self.alias)

    def atomic(
        self,
        cell: Pointer,
        operator: str,
        operand: Value,
        where: Scalar = True,
        *,
        unordered: bool = False,
        run: int = 0,
    ) -> Value:
        """Gives the old value."""
        if self.codec:
            return self.in_word(cell, where).atomic(operator, operand)
        at = cell + self.offset
        return at.atomic(operator, operand, where, region=self.alias, unordered=unordered, run=run)

    def in_word(self, cell: Pointer, where: Scalar, region: object = None) -> WordAccess:
        assert self.codec
        word = self.word
        return WordAccess(
            self.codec, UNSIGNED[8 * word.kind.size], cell, word.offset, where, region or self.alias
        )

    def _fills_word(self) -> bool:
        return True


class Place(Storage):
    """One scalar field, or one component of a larger one, in the cells of a level."""

    def __init__(self, name: str, kind: DType, level: Level, shift: Sequence[int]) -> None:
        super().__init__(name, kind)
        self.level, self.shift = level, tuple(shift)
        """`shift` is the field's first index along each axis."""
        self.given_background: Number = 0
        self.bits_used = 0
        """Of a word: how many of its bits the fields in one cell take."""
        self.views: dict[object, Self] = {}
        """Of a word: other ways into it."""

    @property
    def is_plain(self) -> bool:
        """Whether its bytes are just a `dtype`'s, and its own."""
        return self.codec is None

    @property
    def is_like_array(self) -> bool:
        """Whether its bytes are as in an array of its `kind`, so that they may be copied or lent."""
        is_half = isinstance(self.kind, Half) and not self.packed_into
        return self.is_plain or (is_half and repr(float(self.given_background)) == "0.0")

    @property
    def background(self) -> Value:
        """What an inactive cell reads as."""
        return self.codec.extract(constant(self.codec.wide, 0)) if self.codec else constant(self.dtype, 0)

    def is_background(self, x: Value) -> Value:
        """Bit for bit, as it was given or as it reads. Any NaN counts as any other."""
        if self.given_background != self.given_background:
            return x != x
        bits, others = (
            UNSIGNED[self.dtype.bits],
            (self.background, constant(self.dtype, self.given_background)),
        )
        as_read, as_given = (bit_cast(x, bits) == bit_cast(other, bits) for other in others)
        return as_read | as_given

    def _fills_word(self) -> bool:
        assert self.codec
        return not (self.level.shared_word or (1 << self.word.bits_used) - 1 & ~self.codec.mask)

    @property
    def always_there(self) -> bool:
        return not any(level.sparse for level in self.level.path)

    def buffers(self) -> list[Buffer]:
        top = self.level.path[0]
        return [top.home.data, *(each for pool in top.pools() for each in (pool.data, pool.headers))]

    def offset_of(self, indices: Sequence[int]) -> int | None:
        """Where it is in its region, if it `is_like_array`, is in range, and no sparse level has a say."""
        cell = [x - by for x, by in zip(indices, self.shift, strict=True)]
        is_inside = all(0 <= x < high for x, (_, high) in zip(cell, self.level.bounds.values(), strict=True))
        is_there = self.is_like_array and self.always_there and is_inside
        return self.offset + self.level.cell_offset(cell) if is_there else None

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
    level, size = places[0].level, places[0].kind.size
    return level.cell_bytes == len(places) * size and all(
        x.is_like_array and (x.level, x.offset) == (level, n * size) for n, x in enumerate(places)
    )


class Array:
    """A C-ordered array that a launch passes in, of elements with `width` scalars each."""

    family = "arrays"
    """It can overlap only others with the same one."""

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
        self.codec = Single(wide_type(dtype), dtype, 0, 0) if isinstance(dtype, Half) else None

    @property
    def alias(self) -> object:
        return self.array.family if self.array.may_overlap else self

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
                message, values = self.outside(indices)
                walker.reporter.report(message.of_stray_write(), values)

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
