"""Active cells packed into small boxes, which mean the same in any layout and on any back end."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snodes.frontend.arrays import ArrayView
from snodes.frontend.assignment import load
from snodes.frontend.compound import MatrixType
from snodes.frontend.references import Local
from snodes.ir.statements import Variable, int32, serial, when
from snodes.ir.types import i32, u1, u8, u32
from snodes.ir.values import Value, cast, constant, select, value
from snodes.layout.actions import Activate, IsActive, NodeAction
from snodes.layout.domains import Cells, IndexBox, unravel
from snodes.layout.level import Level, Pool
from snodes.layout.packing import carrier, exact, write_all, write_backgrounds
from snodes.layout.storage import Place
from snodes.layout.walk import Walker
from snodes.parallel.bits import ones
from snodes.runtime.arguments import NdarrayType
from snodes.runtime.compiled import Routines
from snodes.runtime.pools import live_blocks
from snodes.runtime.session import session

Array = NDArray[Any]
Putting = Literal["store", "add", "erase"]
MOST_CELLS = 512
"""In one brick."""
_NUMBERS, _MASKS = NdarrayType(i32, 2), NdarrayType(u32, 2)


class Bricks(NamedTuple):
    """Brick number n covers the indices from `offset + n * extents`."""

    offset: tuple[int, ...]
    extents: tuple[int, ...]
    numbers: Array
    """A row for each brick."""
    masks: Array | None
    """For each brick, words with a bit for each active cell, in C order. None if all are active."""
    values: Array
    """A row for each active cell."""

    def corners(self) -> Array:
        return np.asarray(self.numbers * np.array(self.extents, np.int64) + self.offset, np.int64)

    def counts(self) -> Array:
        """How many active cells each brick has."""
        full = np.full(len(self.numbers), math.prod(self.extents))
        return full if self.masks is None else np.asarray(ones(self.masks).sum(axis=1, dtype=np.int64))

    def select(self, which: Array | slice) -> Bricks:
        chosen = np.zeros(len(self.numbers), bool)
        chosen[which] = True
        return self._replace(
            numbers=self.numbers[chosen],
            masks=None if self.masks is None else self.masks[chosen],
            values=self.values[np.repeat(chosen, self.counts())],
        )

    def followed_by(self, others: Sequence[Bricks]) -> Bricks:
        """All must have the same offset and extents, and either all have masks or none."""
        numbers, masks, values = zip(*((x.numbers, x.masks, x.values) for x in (self, *others)), strict=True)
        return self._replace(
            numbers=np.concatenate(numbers),
            masks=None if self.masks is None else np.concatenate(masks),
            values=np.concatenate(values),
        )

    def first_outside(self, low: Sequence[int], high: Sequence[int]) -> list[int] | None:
        """An active cell that is not within these limits."""
        corners = self.corners()
        for row in np.flatnonzero(((corners < low) | (corners + self.extents > high)).any(axis=1)):
            cells = corners[row] + np.indices(self.extents).reshape(len(low), -1).T
            if self.masks is not None:
                bits = np.unpackbits(self.masks[row].view(np.uint8), count=len(cells), bitorder="little")
                cells = cells[bits != 0]
            if len(outside := cells[((cells < low) | (cells >= high)).any(axis=1)]):
                return list(map(int, outside[0]))
        return None


def _extents(blocks: Sequence[int], may_overhang: bool) -> tuple[int, ...]:
    found: list[int] = []
    for size in reversed(blocks):
        room = min(MOST_CELLS // math.prod(found), size)
        divisor = next(n for n in range(room, 0, -1) if size % n == 0)
        found.insert(0, room if may_overhang and 4 * divisor < room else divisor)
    return tuple(found)


def _indices(
    offset: Sequence[int], extents: Sequence[int], numbers: ArrayView, brick: Value, cell: Value
) -> Any:
    """No routine writes the numbers. Saying so lets a brick's cells share the loads, and the walk after."""
    steps, [column] = unravel(cell, extents), numbers.array.columns
    return [
        column.read([brick, int32(axis)], unchanging=True) * int32(size) + step + int32(by)
        for axis, (size, step, by) in enumerate(zip(extents, steps, offset, strict=True))
    ]


def _row(masks: Sequence[ArrayView], count: int, brick: Value, cell: Value) -> tuple[Value, Value]:
    """Whether a cell is active, and where its values are."""
    if not masks:
        return value(True), brick * int32(count) + cell
    word, before = (load(each[brick, cell >> 5]) for each in masks)
    bit = constant(u32, 1) << cell
    return word & bit != 0, int32(before) + int32(ones(word & (bit - 1)))


def _mask_arguments(masks: Array | None) -> list[tuple[NdarrayType, Array]]:
    if masks is None:
        return []
    counts = ones(masks)
    return [(_MASKS, masks), (_MASKS, np.cumsum(counts, dtype=np.uint32).reshape(masks.shape) - counts)]


@dataclass(frozen=True)
class _ReadBeside(NodeAction):
    """Takes a cell, and how many cells further on to read in its container. One walk serves them all."""

    source: Place | None = None

    def emit(self, walker: Walker, operands: Sequence[Value]) -> Value:
        assert self.source
        found = walker.find(self.level, self.level_coordinates(operands[:-1]), unchanging=True)
        return self.source.load(found.cell.at(operands[-1], self.level.cell_bytes), found.in_range)


class Packer:
    """Moves the cells of one level, with the values of `places`, which have one type and may be none.

    With `within`, no brick straddles a multiple of that along any axis.
    """

    def __init__(
        self,
        routines: Routines,
        level: Level,
        offset: Sequence[int],
        places: Sequence[Place],
        within: int = 0,
    ) -> None:
        self._routines, self._level, self._offset, self._places = (
            routines,
            level,
            tuple(offset),
            tuple(map(exact, places)),
        )
        self._cells = cells = Cells(level)
        self._is_pooled = isinstance(cells.region, Pool)
        pairs = list(zip(cells.extents.values(), offset, strict=True))
        blocks = [math.gcd(size * self._is_pooled, within, by) if within else size for size, by in pairs]
        self.extents = _extents(blocks, may_overhang=not (within or self._is_pooled))
        self._a_block = [-(-size // n) for (size, _), n in zip(pairs, self.extents, strict=True)]
        self._has_gaps = (
            level.keeper is not None
            or any(each.sparse for each in cells.inner)
            or any(size % n for (size, _), n in zip(pairs, self.extents, strict=True))
        )
        self.dtype = carrier(self._places[0]) if places else u8
        self._rows = NdarrayType(MatrixType(max(len(places), 1), None, self.dtype), 1)

    def _run(self, key: tuple[Any, ...], body: Any, *arguments: Any, **options: Any) -> Any:
        key += (self._level, self._offset, self.extents, *self._places)
        return self._routines.run(key, body, *arguments, **options)

    def corners(self, numbers: Array) -> Array:
        return np.asarray(numbers * np.array(self.extents, np.int64) + self._offset, np.int64)

    def live(self) -> Array:
        """The numbers of the bricks in live blocks. They hold every active cell."""
        rank, blocks = len(self.extents), np.zeros((1, len(self.extents)), np.int32)
        if self._is_pooled:
            owner = self._cells.region.level  # type: ignore[attr-defined]

            def body(out: ArrayView) -> Value:
                cursor = Local(int32(0))
                with Cells(owner).parallel() as cell:
                    row = cursor.modify("add", 1)
                    for axis, x in zip(owner.axes, cell, strict=True):
                        out[row, self._level.axes.index(axis)].set(x)
                return cursor

            session().before_reading()
            blocks = np.zeros((live_blocks(session(), owner.pool), rank), np.int32)
            blocks = blocks[: self._run(("list_blocks",), body, (_NUMBERS, blocks), returns=i32)]
        count = math.prod(self._a_block)
        steps = np.indices(self._a_block, np.int32).reshape(rank, count).T
        return (blocks[:, None] * np.array(self._a_block, np.int32) + steps).reshape(
            len(blocks) * count, rank
        )

    def _masks(self, numbers: Array) -> Array:
        count = math.prod(self.extents)
        masks = np.zeros((len(numbers), -(-count // 32)), np.uint32)

        def body(at: ArrayView, out: ArrayView) -> None:
            with out._iterate(parallel=True) as ([brick, word], _):
                bits = Variable(constant(u32, 0))
                with serial(int32(0), min(count, 32)) as bit:
                    indices = _indices(self._offset, self.extents, at, brick, word * 32 + bit)
                    is_active = IsActive(self._level, self._offset).request("query", u1, indices)
                    bits.set(bits | cast(is_active & (word * 32 + bit < count), u32) << bit)
                out[brick, word].set(bits)

        self._run(("mask_bricks",), body, (_NUMBERS, numbers), (_MASKS, masks))
        return masks

    def _read(self, place: Place, numbers: ArrayView, brick: Value, cell: Value) -> Value:
        is_container = (
            self._cells.inner == [place.level] and tuple(self._cells.extents.values()) == self.extents
        )
        is_container &= self._offset == place.shift and not place.level.shared_word
        indices = _indices(self._offset, self.extents, numbers, brick, int32(0) if is_container else cell)
        if is_container:
            return _ReadBeside(place.level, place.shift, source=place).request(
                "query", place.dtype, [*indices, cell]
            )
        return place.read(indices)

    def pack(self, numbers: Array, are_live: bool = True, room: Array | None = None) -> Bricks:
        """The active cells of these bricks. The values go into the bytes of `room`, if that is given."""
        count, masks = math.prod(self.extents), None
        rows = len(numbers) * count
        if self._has_gaps or not are_live:
            masks = self._masks(numbers)
            numbers, masks, rows = (
                numbers[masks.any(axis=1)],
                masks[masks.any(axis=1)],
                int(ones(masks).sum()),
            )
            masks = None if rows == len(numbers) * count else masks
        values = np.ndarray((rows, len(self._places)), self.dtype.numpy, room)

        def body(at: ArrayView, out: ArrayView, *masked: ArrayView) -> None:
            with IndexBox().parallel([at.shape[0], int32(count)]) as [brick, cell]:
                is_active, row = _row(masked, count, brick, cell)
                with when(is_active):
                    for column, place in zip(out.array.columns, self._places, strict=True):
                        column.write([row], self._read(place, at, brick, cell))

        if values.size:
            arguments = (_NUMBERS, numbers), (self._rows, values), *_mask_arguments(masks)
            self._run(("pack", masks is None), body, *arguments)
        return Bricks(self._offset, self.extents, numbers, masks, values)

    def pack_each(self, parts: Sequence[Array], are_live: bool = True) -> Iterator[Bricks]:
        """As `pack` for each array of numbers, in one launch. An extra column says whose a brick is."""
        tags = np.repeat(np.arange(len(parts), dtype=np.int32), [len(part) for part in parts])
        whole = self.pack(np.column_stack([np.concatenate(parts), tags]), are_live)
        firsts = np.searchsorted(whole.numbers[:, -1], np.arange(len(parts) + 1))
        rows = np.concatenate([[0], np.cumsum(whole.counts())])
        for first, stop in itertools.pairwise(firsts):
            yield whole._replace(
                numbers=whole.numbers[first:stop, :-1].copy(),
                masks=None if whole.masks is None else whole.masks[first:stop],
                values=whole.values[rows[first] : rows[stop]],
            )

    def _put(self, indices: Sequence[Value], values: Sequence[Value], how: Putting) -> None:
        if how == "store":
            write_all(self._places, indices, values)
        elif how == "erase":
            write_backgrounds(self._places, indices)
        else:
            for place, x in zip(self._places, values, strict=True):
                if place.given_background != 0:  # The cell that is added to has started from that too.
                    x, start = cast(x, place.dtype), place.background
                    x = select(x == start, constant(place.dtype, 0), x - start)
                place.update(indices, "add", x)

    def unpack(self, bricks: Bricks, how: Putting = "store") -> None:
        """Activates the cells, and stores, adds or erases values. The places may be in several levels."""
        count = math.prod(bricks.extents)

        def body(at: ArrayView, source: ArrayView, *masked: ArrayView) -> None:
            with IndexBox().parallel([at.shape[0], int32(count)]) as [brick, cell]:
                indices = _indices(bricks.offset, bricks.extents, at, brick, cell)
                is_active, row = _row(masked, count, brick, cell)
                with when(is_active):
                    if not self._places:
                        Activate(self._level, self._offset).perform(indices)
                    self._put(
                        indices, [x.read([row]) for x in source.array.columns[: len(self._places)]], how
                    )

        if len(bricks.numbers):
            values = bricks.values if self._places else np.zeros((0, 1), np.uint8)
            key = ("unpack", bricks.offset, bricks.extents, bricks.masks is None, how)
            arguments = (_NUMBERS, bricks.numbers), (self._rows, values), *_mask_arguments(bricks.masks)
            self._run(key, body, *arguments)


def groups_of(places: Sequence[Place]) -> list[list[int]]:
    """The positions of the places that one packer can move together."""
    found: dict[object, list[int]] = {}
    for position, place in enumerate(places):
        found.setdefault((place.level, carrier(exact(place)), place.shift), []).append(position)
    return list(found.values())
