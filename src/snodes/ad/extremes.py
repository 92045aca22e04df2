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
from snodes.errors import GradientError
from snodes.ir.builder import current
from snodes.ir.nodes import Block, Op, walk
from snodes.ir.optimisations import enabled
from snodes.ir.statements import when
from snodes.ir.values import Value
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


def find_finals(body: Block, outputs: Collection[Storage], shadows: Shadows) -> None:
    hazards = Hazards(body)
    for op in (op for op in walk(body) if is_extreme(op, outputs)):
        if any(x.code != "update" or x.update.operator != op.update.operator for x in hazards.stores_to(op)):
            raise refusal(
                op, "a loop that mixes this atomic with other stores to one field has no derivative"
            )
        if target(op).codec and target(op).kind is not target(op).dtype:
            raise refusal(op, "on a small type, only an atomic sum has a derivative")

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
