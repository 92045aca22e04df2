"""Cuts a task down to a *rehearsal*, which activates the cells that the task will, and does nothing else.

    each p:                                  each p:
        strain[p] *= 2                           touch(mass[int(x[p])])
        mass[int(x[p])] += strain[p]    ->

A rehearsal may run any number of times, so if it finds a pool too small there is nothing to undo, and the
task after it needs no block. That is legal when `Reruns.slice` finds that the indices do not depend on what
other iterations write.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from snodes.analysis.effects import TOUCH, action_of, indices_of, storage_of
from snodes.ir.builder import Builder, current
from snodes.ir.fold import split_constant
from snodes.ir.nodes import Block, Op, stretches, walk
from snodes.ir.rewrite import Rewriter, prune
from snodes.ir.statements import Variable, when
from snodes.ir.values import Value, constant, select
from snodes.layout.domains import Cells
from snodes.layout.level import Level
from snodes.layout.storage import Place, Storage


def round_each_product(ops: Collection[Op]) -> None:
    """A compiler might fuse a product with a sum in the task alone, and so reach another cell."""
    for op in ops:
        if op.code == "invoke":
            round_each_product(list(walk(op.subroutine.body)))
        if op.code == "mul" and op.type.is_float:
            is_exact = op.args[1].code == "const" and abs(math.frexp(op.args[1].attr)[0]) == 0.5
            op.code = "mul" if is_exact else "rounded_mul"


def rehearse(body: Block, activations: Mapping[Op, Level], kept: Collection[Op]) -> Block:
    with Builder() as builder:
        _Rehearser(body, activations, kept).block(body)
    prune(builder.body)
    return builder.body


def _between_others(body: Block, activations: Collection[Op]) -> set[Op]:
    """The writes whose block another write reaches too, on one side of it or the other.

    With blocks of four cells, `x[i + 1]` is in the block of `x[i]` or in that of `x[i + 2]`.
    """
    needless = set[Op]()
    for stretch in stretches(body):
        boxes: dict[tuple[Level, object], dict[Op, tuple[int, ...]]] = defaultdict(dict)
        for op in stretch:
            if op in activations and op.code != "change" and isinstance(place := storage_of(op), Place):
                bases, steps = zip(*map(split_constant, indices_of(op)), strict=True)
                boxes[place.level, (place.shift, bases)][op] = steps
        for (level, _), box in boxes.items():
            if Cells(level).come_together:
                corners = _corners(set(box.values()), list(Cells(level).extents.values()))
                needless |= {op for op, steps in box.items() if steps not in corners}
    return needless


def _corners(points: set[tuple[int, ...]], block: Sequence[int]) -> set[tuple[int, ...]]:
    """Drops each point that is between two others which are at most a block apart."""
    for axis, size in enumerate(block):
        lines = defaultdict(list)
        for point in sorted(points):
            lines[point[:axis], point[axis + 1 :]].append(point)
        points = set()
        for last, *rest in lines.values():
            points |= {last, *rest[-1:]}
            for point, following in itertools.pairwise(rest):
                if following[axis] - last[axis] > size:
                    points.add(last := point)
    return points


class _Rehearser(Rewriter):
    def __init__(self, body: Block, activations: Mapping[Op, Level], kept: Collection[Op]) -> None:
        super().__init__()
        self._activations, self._kept = activations.keys() - _between_others(body, activations), kept
        self._written = {storage_of(op) for op in walk(body) if op.code == "write" and op in kept}
        self._variables: dict[Storage, Variable] = {}
        """What the iteration would have written, where it reads that back."""
        self._standing_for: dict[object, Place] = {}

    def may_set(self, loop: Op) -> None:
        return None

    def rewrite(self, op: Op) -> Op | None:
        if op in self._activations:
            self._touch(op)
        if op not in self._kept:
            return None
        if current().depth == 1:
            self._declare_variables(op)
        if op.code not in ("read", "write") or op.attr not in self._variables:
            return self.copy(op)
        variable, operands = self._variables[op.attr], self.operands(op)
        if op.code == "write":
            variable.set(
                select(storage_of(op).contains(operands[:-1]), operands[-1], constant(variable.dtype, 0))
            )
        return variable.op if op.code == "read" else None

    def _declare_variables(self, statement: Op) -> None:
        for op in walk([statement]):
            is_access = op.code in ("read", "write") and op in self._kept
            if is_access and op.attr in self._written and op.attr not in self._variables:
                self._variables[op.attr] = Variable(storage_of(op).read(self._indices(op)))

    def _indices(self, op: Op) -> list[Value]:
        return [Value(self.operand(index)) for index in indices_of(op)]

    def _touch(self, op: Op) -> None:
        if op.code == "change":
            with when(action_of(op).level.contains(action_of(op).level_coordinates(self.operands(op)))):
                self.copy(op)
            return
        place, indices = storage_of(op), self._indices(op)
        assert isinstance(place, Place)
        place = self._standing_for.setdefault((place.level, place.shift), place)
        current().once((TOUCH, place, *(x.op for x in indices)), lambda: place.update(indices, TOUCH, 0))
