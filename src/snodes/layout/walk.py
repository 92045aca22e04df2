"""The general way to a cell: down from the root, one level at a time."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from snodes.errors import OutOfMemoryError, OutOfRangeError
from snodes.ir.builder import current
from snodes.ir.nodes import Function, alignment
from snodes.ir.optimisations import applies
from snodes.ir.statements import Pointer, Variable, block, call, int32, leave, outline, serial, when
from snodes.ir.types import UNSIGNED, i32, u1
from snodes.ir.values import Scalar, Value, constant, maximum, select, value
from snodes.layout.level import Level, Load, Pool, Step
from snodes.layout.pool import Coordinates
from snodes.layout.status import Message, Reporter, record_error, record_warning

_MOST_INLINE_SEARCHES = 32


class Found(NamedTuple):
    """The end of a walk. Where the cell is in range but inactive, its bytes read as zero."""

    container: Pointer
    cell: Pointer
    step: Step
    slot: Value
    """Of the block that holds the cell; 0 in a region."""
    in_range: Value
    active: Value
    slots: dict[Level, Value]
    """Of each block on the way."""


class Activation(NamedTuple):
    """What a slow path does: it activates one cell of a level, and in a list perhaps all those before it."""

    level: Level
    fills_gap: bool


def zero(start: Pointer, size: int, sparingly: bool = False) -> None:
    """Clears `size` bytes, in one thread. Done `sparingly`, it leaves alone pages that are zero already."""
    word = UNSIGNED[8 * min(alignment(start.op, size), 8)]
    with serial(0, size // word.size) as position:
        at = start.at(position, word.size)
        at.store(constant(word, 0), at.load(word) != 0 if sparingly else True)


def descend(cell: Pointer, steps: Sequence[Step]) -> Pointer:
    """Follows steps that stay within one block."""
    for step in steps:
        cell = step.level.cell(cell + step.level.offset, step.position)
    return cell


def activate_steps(cell: Pointer, steps: Sequence[Step]) -> Value:
    """Activates each step in turn. Gives the last slot on the way, or -1 if there is no room."""
    last, slot = Variable(int32(-1)), int32(0)
    with block("scope") as walk:
        for step in steps:
            level = step.level
            found = level.activate(cell + level.offset, step)
            with when(found == 0):
                leave(walk)
            slot = found if level.pooled else slot
            cell = level.region.block(slot) if level.pooled else descend(cell, [step])
        last.set(slot)
    return last.get()


def shifted(level: Level, indices: Sequence[Value], shift: Sequence[int]) -> Coordinates:
    """A field's indices as its level's coordinates."""
    return {axis: x - by if by else x for axis, x, by in zip(level.axes, indices, shift, strict=True)}


def describe_range(level: Level, shift: Sequence[int]) -> str:
    spans = (f"{low + by}:{high + by}" for (low, high), by in zip(level.bounds.values(), shift, strict=True))
    return f"[{', '.join(spans)}]"


class Walker:
    """Emits the walks of one task, and shares those that the task's effects allow it to.

    `changing` and `shrinking` hold the children of the root below which the task may activate or
    deactivate, and where even a write must walk afresh. Writes below a level in `passive` do not activate.
    """

    def __init__(
        self,
        reporter: Reporter,
        changing: Collection[Level] = (),
        shrinking: Collection[Level] = (),
        passive: Collection[Level] = (),
    ) -> None:
        self.reporter = reporter
        self._changing, self._shrinking, self.passive = changing, shrinking, passive
        self.activations: dict[Function, Activation] = {}
        self._slow_paths: dict[object, Function] = {}
        self._moment = self._searches = 0

    def something_changed(self) -> None:
        """Walks emitted so far may be out of date from here on."""
        self._moment += 1

    def loader(self, level: Level, where: Scalar, unchanging: bool = False) -> Load:
        unchanging = unchanging or level.path[0] not in self._changing
        return lambda address, dtype: address.load(dtype, where, movable=unchanging, coherent=not unchanging)

    def find(
        self, level: Level, goal: Coordinates, unchanging: bool = False, trusted: Sequence[Level] = ()
    ) -> Found:
        """Walks without activating. An `unchanging` walk may miss what this task activates."""
        unchanging = unchanging or level.path[0] not in self._changing

        def build() -> Found:
            in_range = active = level.contains(goal)
            load = self.loader(level, in_range, unchanging)
            cell, slot, slots = level.path[0].home.block(0), int32(0), {}
            for step in level.steps(goal):
                container = cell + step.level.offset
                if step.level.searches and self._has_searched_often():
                    search = self._search(step, unchanging)
                    found = call(search, in_range, *step.coordinates.values())
                else:
                    found = step.level.lookup(container, step, load)
                if step.level not in trusted:
                    active &= found != 0
                if step.level.pooled:
                    slot = slots[step.level] = found
                cell = step.level.region.block(slot) if step.level.pooled else descend(cell, [step])
            return Found(container, cell, step, slot, in_range, active, slots)

        key = (self, level, *(x.op for x in goal.values()), *trusted, unchanging or self._moment + 2)
        return current().once(key, build)

    def _has_searched_often(self) -> bool:
        self._searches += 1
        return applies("outlining", self._searches > _MOST_INLINE_SEARCHES and current().in_lanes)

    def _search(self, step: Step, unchanging: bool) -> Function:
        """One lookup for all the later walks to call, since many loops take long to compile."""
        level = step.level

        def search(in_range: Value, *coordinates: Value) -> Value:
            (own,) = level.steps(dict(zip(step.coordinates, coordinates, strict=True)))
            load = self.loader(level, in_range, unchanging)
            return level.lookup(level.home.block(0) + level.offset, own, load)

        if (key := (level, unchanging)) not in self._slow_paths:
            self._slow_paths[key] = outline([u1, *(i32 for _ in step.coordinates)], search)
        return self._slow_paths[key]

    def reach(
        self, level: Level, indices: Sequence[Value], shift: Sequence[int], trusted: Sequence[Level] = ()
    ) -> tuple[Pointer, Value]:
        """Walks in order to write. Gives the cell, and whether it can be written; if not, that is an error.

        The `trusted` levels are known to be active.
        """
        return self.reach_in_block(level, indices, shift, trusted)[:2]

    def reach_in_block(
        self, level: Level, indices: Sequence[Value], shift: Sequence[int], trusted: Sequence[Level] = ()
    ) -> tuple[Pointer, Value, Value]:
        """As `reach`, and gives the block's slot too."""
        shrinking = level.path[0] in self._shrinking

        def build() -> tuple[Pointer, Value, Value]:
            goal = shifted(level, indices, shift)
            found = self.find(level, goal, not shrinking, trusted)
            if not any(each.sparse for each in level.path) or any(
                each in self.passive for each in level.path
            ):
                with when(~found.in_range):
                    self.reporter.report(out_of_range(level, indices, shift).of_stray_write(), indices)
                return found.cell, found.active, found.slot
            slot = Variable(found.slot)
            is_stale = isinstance(level.region, Pool) and current().precedes_groups(found.slot.op)
            with when(~found.active) if is_stale else nullcontext():
                if is_stale:  # Or a block that the first iteration takes would send every other the slow way.
                    found = self.find(level, goal, False, trusted)
                    slot.set(found.slot)
                with when(~found.active & ~self._mark(level, goal, found, is_stale, trusted)):
                    is_item = level.keeper is not None and (shrinking or level.keeper not in trusted)
                    slot.set(self.activate(level, indices, shift, is_item))
            if not shrinking:
                self.something_changed()
            steps = level.steps(goal)
            inner = [step for step in steps if step.level.home is level.region]
            return descend(level.region.block(maximum(slot, int32(0))), inner), slot >= 0, slot.get()

        key = ("reach", self, level, *(x.op for x in indices), *shift, shrinking and self._moment + 1)
        result = current().once(key, build)
        if shrinking:
            self.something_changed()
        return result

    def _mark(
        self, level: Level, goal: Coordinates, found: Found, is_stale: bool, trusted: Sequence[Level]
    ) -> Value:
        """Activates a cell whose block is there, which needs only a bit or a length. Gives whether it did."""
        shrinking = level.path[0] in self._shrinking
        marked = [
            step
            for step in level.steps(goal)
            if step.level.has_marks(step)
            and (step.level.home is level.region or not step.level.implied_by_blocks)
        ]
        if len(marked) != 1 or (step := marked[0]).level in trusted:
            return value(False)
        if not applies("marks", step.level.implied_by_blocks or not shrinking):  # A list may lose its chunk.
            return value(False)
        has_block = found.in_range & (found.slot > 0 if isinstance(level.region, Pool) else True)
        above = self.find(step.level, step.coordinates, not (shrinking or is_stale))
        if isinstance(step.level.region, Pool):
            has_block &= above.slot > 0  # This walk may be the older of the two.
        step.level.mark(above.container, step, has_block & ~found.active)
        return has_block

    def activate(
        self, level: Level, indices: Sequence[Value], shift: Sequence[int], fills_gap: bool = False
    ) -> Value:
        """The slow path. Gives the block's slot, or -1 after an error."""
        activation = Activation(level, fills_gap)

        def slow_path(outside: Value, no_room: Value, *indices: Value) -> Value:
            goal = shifted(level, indices, shift)
            slot = Variable(int32(-1))
            in_range = level.contains(goal)
            with when(in_range):
                slot.set(activate_steps(level.path[0].home.block(0), level.steps(goal)))
            if Message.forgives_strays:
                with when(~in_range):
                    record_warning(outside, indices)
            with when((slot < 0) & (in_range | (not Message.forgives_strays))):
                record_error(select(in_range, no_room, outside), indices)
            return slot.get()

        types = [i32, i32, *(x.dtype for x in indices)]
        key = (activation, *shift, *types)
        if key not in self._slow_paths:
            self._slow_paths[key] = outline(types, slow_path)
            self.activations[self._slow_paths[key]] = activation
        advice = f" of a {level.head.kind} node; free some, raise `memory_limit`, or reserve with `capacity=`"
        errors = (
            out_of_range(level, indices, shift).of_stray_write(),
            Message.at_index(OutOfMemoryError, "no memory for ", indices, advice),
        )
        return call(self._slow_paths[key], *map(self.reporter.number, errors), *indices)


def out_of_range(level: Level, indices: Sequence[Value], shift: Sequence[int]) -> Message:
    return Message.at_index(OutOfRangeError, "index ", indices, f" is outside {describe_range(level, shift)}")
