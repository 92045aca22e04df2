"""What a launch reads and writes, closely enough to tell one time step of a field from another."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from snodes.ad.flow import LOCALS, STORES, target
from snodes.ad.hazards import Hazards
from snodes.analysis.demand import limits, parameters_of
from snodes.analysis.effects import indices_of
from snodes.ir.fold import split_constant
from snodes.ir.nodes import Block, Op, Parameter, root, walk
from snodes.ir.types import Number
from snodes.layout.buffers import Buffer
from snodes.layout.domains import Binned, Cells
from snodes.layout.level import Level
from snodes.layout.status import SHARED, STATUS
from snodes.layout.storage import Array, Column, Place, SharedCell, Storage

Box = tuple[tuple[int, int], ...]
"""The least and the greatest index along each axis."""
CELLS, HELD = 1, 2
"""Of a tree's activity: exactly which cells are active, and only that those which are stay so."""


class Span(NamedTuple):
    buffer: Buffer
    start: int = 0
    stop: int = 2**62


Extent = Span | Level
"""Memory that is saved in one piece. A level stands for all that is below a child of the root."""


class Touch(NamedTuple):
    """Two meet if they have the same key, some bit of the mask in common, and boxes that overlap."""

    key: object
    mask: int
    box: Box
    extent: Extent


def activity(top: Level, mask: int) -> Touch:
    return Touch((top,), mask, (), top)


def whole(buffer: Buffer) -> Touch:
    return Touch(buffer, 1, (), Span(buffer))


def _is_sparse(top: Level) -> bool:
    return any(level.sparse for level in top.below())


def in_level(level: Level, mask: int = -1, box: Box | None = None, shift: Sequence[int] = ()) -> Touch:
    """The box is in the level's own coordinates."""
    top, sides = level.path[0], tuple((low, high - 1) for low, high in level.bounds.values())
    if box is not None:
        sides = tuple(
            (min(max(a - by, low), high), max(min(b - by, high), low))
            for (a, b), (low, high), by in zip(box, sides, shift, strict=True)
        )
    if _is_sparse(top):
        return Touch(level, mask, sides, top)
    first, last = (level.cell_offset([side[end] for side in sides]) for end in (0, 1))
    return Touch(level, mask, sides, Span(top.home.data, first, last + max(level.cell_bytes, 8)))


class Needs:
    """All that has been read so far."""

    def __init__(self) -> None:
        self._boxes: dict[object, dict[int, Box]] = defaultdict(dict)
        self.extents: dict[object, Extent] = {}
        """For each key, some of its memory."""
        self.version = 0
        """It changes whenever they do."""

    def add(self, touches: Iterable[Touch]) -> None:
        for key, mask, box, extent in touches:
            if (old := self._boxes[key].get(mask, box)) != box:
                box = tuple([(min(a, c), max(b, d)) for (a, b), (c, d) in zip(old, box, strict=True)])
            self.version += self._boxes[key].get(mask) != box
            self._boxes[key][mask], self.extents[key] = box, extent

    def meet(self, touch: Touch) -> bool:
        return any(
            mask & touch.mask
            and all(a <= d and c <= b for (a, b), (c, d) in zip(box, touch.box, strict=True))
            for mask, box in self._boxes.get(touch.key, {}).items()
        )


class Footprint:
    """Of some accesses of one task. `fixed` is what does not depend on a launch's arguments."""

    def __init__(self, accesses: Iterable[Op], fixed: Iterable[Touch]) -> None:
        self._fixed = list(fixed)
        steps: dict[Storage, list[dict[Op, tuple[int, int]]]] = {}
        for op in accesses:
            axes = steps.setdefault(target(op).word, [{} for _ in indices_of(op)])
            for axis, (base, step) in zip(axes, map(split_constant, indices_of(op)), strict=True):
                low, high = axis.get(base, (step, step))
                axis[base] = min(low, step), max(high, step)
        self._groups: dict[tuple[object, ...], int] = defaultdict(int)
        for storage, axes in steps.items():
            sides = tuple(tuple(axis.items()) for axis in axes)
            if isinstance(storage, Place) and not storage.level.layout.holds_derivatives:
                words = [each.word for each in storage.level.places]
                self._groups[storage.level, storage.shift, sides] |= 1 << words.index(storage)
            elif isinstance(storage, Column):
                self._groups[storage.array, (), sides[:1]] = 1
            elif isinstance(storage, SharedCell) and storage.buffer is LOCALS["own"]:
                span = Span(storage.buffer, storage.offset, storage.offset + 8)
                self._fixed.append(Touch(storage.buffer, 1 << storage.offset // 8, (), span))
            elif isinstance(storage, SharedCell) and storage.buffer not in (SHARED, *LOCALS.values()):
                self._fixed.append(whole(storage.buffer))
        self._bases = list({base for *_, sides in self._groups for side in sides for base, _ in side})  # type: ignore[attr-defined]
        self._parameters = [each for each in parameters_of(self._bases) if each.type.is_integer]
        self._at = functools.lru_cache(4096)(self._work_out)

    def _work_out(self, *numbers: Number | None) -> tuple[list[Touch], list[tuple[Array, Box]]]:
        found = limits(
            self._bases, {x: n for x, n in zip(self._parameters, numbers, strict=True) if n is not None}
        )
        touches, rows = list(self._fixed), []
        for (home, shift, sides), mask in self._groups.items():
            box = tuple(_hull(side, found) for side in sides)  # type: ignore[attr-defined]
            if isinstance(home, Level):
                touches.append(in_level(home, mask, box, shift))  # type: ignore[arg-type]
            else:
                assert isinstance(home, Array)
                rows.append((home, box))
        return touches, rows

    def at(self, values: Mapping[Parameter, Number]) -> tuple[list[Touch], list[tuple[Array, Box]]]:
        """What it touches, and apart from that its rows of each array."""
        return self._at(*map(values.get, self._parameters))


def _hull(side: Iterable[tuple[Op, tuple[int, int]]], found: Mapping[Op, tuple[int, int]]) -> tuple[int, int]:
    ends = [(found[base][0] + low, found[base][1] + high) for base, (low, high) in side]
    low, high = min(ends)[0], max(end for _, end in ends)
    return (low, high) if low >= -(2**31) and high < 2**31 else (-(2**31), 2**31)  # It may wrap.


def _top(level: Level) -> list[Level]:
    return [] if level.layout.holds_derivatives or not _is_sparse(level.path[0]) else level.path[:1]


def reads_of(
    body: Block, held: Iterable[Storage] = (), counts: Callable[[Storage], bool] = bool
) -> Footprint:
    """The cells of `held` only have to stay active."""
    reads = [op for op in walk(body) if op.code in ("read", "update") and counts(target(op))]
    tops = {top for x in (*held, *map(target, reads)) if isinstance(x, Place) for top in _top(x.level)}
    fixed = dict.fromkeys(activity(top, HELD) for top in tops)
    for op in walk(body):
        if op.code == "load" and (buffer := root(op.args[0]).attr) is not STATUS:
            fixed[whole(buffer)] = None
        elif op.code == "each" and isinstance(op.attr, Binned):
            found = activity(op.attr.cells.level.path[0], CELLS), whole(op.attr.order), whole(op.attr.batches)
            fixed |= dict.fromkeys(found)
        elif op.code in ("query", "change") or (op.code == "each" and isinstance(op.attr, Cells)):
            fixed |= dict.fromkeys(activity(top, CELLS) for top in _top(op.attr.level))
    return Footprint(reads, fixed)


def writes_of(body: Block, hazards: Hazards) -> Footprint:
    fixed = [whole(root(op.args[0]).attr) for op in walk(body) if op.code in ("store", "atomic", "cas")]
    for top, ops in hazards.changes.items():
        shrinks = any(op.code == "change" and op.attr.shrinks for op in ops)
        fixed += (activity(each, CELLS | HELD * shrinks) for each in _top(top))
        fixed += (
            in_level(x.level) for op in ops if op.code == "change" and _top(top) for x in op.attr.places
        )
    return Footprint((op for op in walk(body) if op.code in STORES), fixed)
