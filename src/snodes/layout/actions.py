"""Operations on a node's activity. Each is the attribute of a `query` or `change` op."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

from snodes.ir.builder import current
from snodes.ir.nodes import ActionBase
from snodes.ir.statements import Pointer, when
from snodes.ir.types import DType, void
from snodes.ir.values import COMBINE, Value, value
from snodes.layout.codecs import Sharer
from snodes.layout.level import Level, Step
from snodes.layout.pool import Coordinates
from snodes.layout.storage import Place
from snodes.layout.walk import Found, Walker, out_of_range, shifted


@dataclass(frozen=True)
class NodeAction(ActionBase):
    level: Level
    shift: tuple[int, ...]
    """What the caller's indices exceed the level's coordinates by."""
    places: tuple[Place, ...] = ()
    """The fields that it writes."""
    shrinks: ClassVar[bool] = False
    """Whether cells may stop being active, and so become zero."""
    unlinks: ClassVar[bool] = False
    """Whether it may leave blocks for a later task to free."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.level})"

    def level_coordinates(self, operands: Sequence[Value]) -> Coordinates:
        return shifted(self.level, operands, self.shift)

    def request(self, code: str, dtype: DType, operands: Sequence[Value]) -> Value:
        """Emits the op that stands for this action until it is lowered."""
        return Value(current().emit(code, dtype, tuple(x.op for x in operands), self))

    def perform(self, operands: Sequence[Value]) -> None:
        self.request("change", void, operands)

    def emit(self, walker: Walker, operands: Sequence[Value]) -> Value | None:
        raise NotImplementedError

    @contextmanager
    def _finding(self, walker: Walker, operands: Sequence[Value]) -> Iterator[Found]:
        """Walks without activating, to a cell that must be in range."""
        yield (found := walker.find(self.level, self.level_coordinates(operands)))
        with when(~found.in_range):
            walker.reporter.report(out_of_range(self.level, operands, self.shift).of_stray_write(), operands)


class IsActive(NodeAction):
    def emit(self, walker: Walker, operands: Sequence[Value]) -> Value:
        return walker.find(self.level, self.level_coordinates(operands)).active


class Activate(NodeAction):
    def emit(self, walker: Walker, operands: Sequence[Value]) -> None:
        walker.reach(self.level, operands, self.shift)


@dataclass(frozen=True)
class ActivateInBlock(NodeAction):
    """Takes a live block and a position for each of the `inner` levels. Gives whether it can be written."""

    inner: tuple[Level, ...] = ()

    def emit(self, walker: Walker, operands: Sequence[Value]) -> Value:
        cell, exists = Pointer(operands[0].op), value(True)
        is_passive = any(level in walker.passive for level in self.level.path)
        for level, position in zip(self.inner, operands[1:], strict=True):
            container, step = cell + level.offset, Step(level, position, {}, {})
            if is_passive:
                exists &= level.lookup(container, step, walker.loader(level, True)) != 0
            else:
                level.activate(container, step)
            cell = level.cell(container, position)
        return exists


@dataclass(frozen=True, repr=False)
class UpdateTogether(NodeAction):
    """One atomic on several floats that share an exponent. Takes an operand each, and gives the old word.

    One at a time, each result would be rounded to the step of the others' old values.
    """

    operator: str = "add"

    def emit(self, walker: Walker, operands: Sequence[Value]) -> Value:
        rank, sharers = len(self.shift), [x.codec for x in self.places if isinstance(x.codec, Sharer)]
        group, given = (
            sharers[0].group,
            {x.position: y for x, y in zip(sharers, operands[rank:], strict=True)},
        )

        def bits_for(word: Value) -> Value:
            olds = [group.extract(word, n) for n in range(len(group.kinds))]
            return group.bits_for(
                [COMBINE[self.operator](x, given[n]) if n in given else x for n, x in enumerate(olds)]
            )

        return self.places[0].in_word(*self.places[0].reach(walker, operands[:rank])).change(bits_for)


@dataclass(frozen=True, repr=False)
class Deactivate(NodeAction):
    is_contested: bool = False
    """Whether another thread may write to the cell meanwhile. The compiler finds that out."""
    shrinks = unlinks = True

    def emit(self, walker: Walker, operands: Sequence[Value]) -> None:
        with self._finding(walker, operands) as found, when(found.active):
            self.level.deactivate(found.container, found.step, self.is_contested)
            for pool in () if self.level.names_suspects else self.level.pools():
                pool.suspect_all()


class Condemn(NodeAction):
    """Notes that a cell is to be deactivated. It stays as it is until the task is over."""

    def emit(self, walker: Walker, operands: Sequence[Value]) -> None:
        with self._finding(walker, operands) as found:
            self.level.note(found.container, found.step, found.active)
