"""Atomic minima, maxima and products that several threads make to one cell.

Their derivatives depend on the final value, so two launches find that first, in a spare shadow.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np

from snodes.ad.flow import refusal, target
from snodes.ad.hazards import Hazards
from snodes.ad.markers import Slicer
from snodes.ad.shadows import Shadows
from snodes.ad.stacks import stacks
from snodes.errors import GradientError
from snodes.ir.builder import current
from snodes.ir.nodes import Block, Op, walk
from snodes.ir.optimisations import enabled
from snodes.ir.statements import int32, when
from snodes.ir.types import i32
from snodes.ir.values import Value
from snodes.layout.domains import IndexBox
from snodes.layout.status import Message
from snodes.layout.storage import Storage

_ZERO = Message(
    ("a product that several threads share has a factor of zero, and so no gradient",), GradientError
)


def is_extreme(op: Op, outputs: Collection[Storage]) -> bool:
    return op.code == "update" and op.update.operator != "add" and target(op) in outputs


def is_final(op: Op, at: list[Value], operand: Value, shadows: Shadows) -> Value:
    """Another launch worked out the final value, and `fast_math` may have rounded it otherwise there."""
    final = shadows.of(target(op), "spare").read(at)
    slack = 8 * float(np.finfo(operand.dtype.numpy).eps) * enabled("fast_math")
    return (operand == final) | (abs(operand - final) < slack * abs(final))


def at_each(
    body: Block, chosen: Callable[[Op], bool], do: Callable[[Op, list[Value], Value], object]
) -> None:
    """Emits the task with no effects, but for what `do` makes of these atomics' indices and operands."""

    def effect(slicer: Slicer, op: Op) -> None:
        if chosen(op):
            do(op, slicer.operands(op)[:-1], slicer.operands(op)[-1])

    if any(map(chosen, walk(body))):
        Slicer(effect).block(body)


def _check(body: Block, outputs: Collection[Storage]) -> None:
    hazards = Hazards(body)
    for op in (op for op in walk(body) if is_extreme(op, outputs)):
        if any(x.code != "update" or x.update.operator != op.update.operator for x in hazards.stores_to(op)):
            raise refusal(
                op, "a loop that mixes this atomic with other stores to one field has no derivative"
            )
        if target(op).codec and target(op).kind is not target(op).dtype:
            raise refusal(op, "on a small type, only an atomic sum has a derivative")


def find_finals(body: Block, outputs: Collection[Storage], shadows: Shadows) -> None:
    _check(body, outputs)

    def start(op: Op, at: list[Value], _: Value) -> None:
        shadows.of(target(op), "spare").write(at, target(op).read(at))

    def combine(op: Op, at: list[Value], operand: Value) -> None:
        shadows.of(target(op), "spare").update(at, op.update.operator, operand)
        with when((operand == 0) & (op.update.operator == "mul")):
            current().emit("report", attr=_ZERO)

    for do in (start, combine):
        at_each(body, lambda op: is_extreme(op, outputs), do)


def scale_by_factors(body: Block, outputs: Collection[Storage], shadows: Shadows, kind: str) -> None:
    """For the share that a product's first value has in it."""
    at_each(
        body,
        lambda op: is_extreme(op, outputs) and op.update.operator == "mul",
        lambda op, at, operand: shadows.of(target(op), kind).update(at, "mul", operand),
    )


class Postponed:
    """For forward mode, where a task cannot be computed ahead of itself. Threads note their operands on a
    stack, and the duals are found from those once the final values are there.
    """

    def __init__(self, body: Block, outputs: Collection[Storage], shadows: Shadows) -> None:
        _check(body, outputs)
        self._ops = [op for op in walk(body) if is_extreme(op, outputs)]
        self._shadows, self._stack = shadows, stacks().turns
        self._width = 2 + max(len(op.args) for op in self._ops)

    def begin(self) -> None:
        self._stack.empty()

    def note(self, op: Op, at: list[Value], operand: Value, dual: Value) -> None:
        first = self._stack.take(self._width)
        for position, x in enumerate([int32(self._ops.index(op)), operand, dual, *at]):
            self._stack.put(first + position, x)

    def finish(self) -> None:
        for is_scaling in [True] * any(op.update.operator == "mul" for op in self._ops) + [False]:
            with IndexBox().parallel([self._stack.count() // self._width]) as [row]:
                for number, op in enumerate(self._ops):
                    with when(self._stack.get(row * self._width, i32) == number):
                        self._apply(op, row * self._width, is_scaling)

    def _apply(self, op: Op, first: Value, is_scaling: bool) -> None:
        operand, dual = (self._stack.get(first + n, op.args[-1].type) for n in (1, 2))
        at = [self._stack.get(first + n, x.type) for n, x in enumerate(op.args[:-1], 3)]
        shadow, final = self._shadows.of(target(op), "dual"), target(op).read(at)
        if op.update.operator != "mul":
            with when((operand == final) & (not is_scaling)):
                shadow.write(at, dual)
        elif is_scaling:
            shadow.update(at, "mul", operand)
            with when(operand == 0):
                current().emit("report", attr=_ZERO)
        else:
            shadow.update(at, "add", dual * final / operand)
