"""Takes apart an index that is computed from data, to find the accesses that are near each other.

In `x[corner + d]`, with `d` from 0 to 2, `corner` is the *anchor*: the part that may have any value.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from snodes.ir.nodes import Block, Op, walk
from snodes.ir.statements import int32
from snodes.ir.values import Value

Terms = tuple[tuple[int, Op], ...]
"""Each with its sign."""

_WIDEST_STEP = 4
_MOST_TERMS = 16


def as_sum(index: Op, through: tuple[str, ...] = ()) -> tuple[int, Terms]:
    """A constant and terms that add up to `index`. The opcodes in `through` give their first operand."""
    terms: list[tuple[int, Op]] = []
    constant, pending = 0, [(1, index)]
    while pending:
        sign, op = pending.pop()
        if op.code == "const":
            constant += sign * op.attr
        elif op.code in through:
            pending.append((sign, op.args[0]))
        elif op.code in ("add", "sub") and len(pending) + len(terms) < _MOST_TERMS:
            pending += [(sign, op.args[0]), (sign if op.code == "add" else -sign, op.args[1])]
        else:
            terms.append((sign, op))
    return constant, tuple(terms)


def limits(constant: int, terms: Terms) -> tuple[int, int]:
    low = constant + sum(op.low if sign > 0 else -op.high for sign, op in terms)
    return low, constant + sum(op.high if sign > 0 else -op.low for sign, op in terms)


def total(terms: Terms, operand: Callable[[Op], Op]) -> Value:
    found = int32(0)
    for sign, term in terms:
        found = found + Value(operand(term)) if sign > 0 else found - Value(operand(term))
    return found


class Anchored(NamedTuple):
    """An index is its anchor plus a step from `low` to `high`."""

    anchor: Terms
    low: int
    high: int


def anchored(index: Op) -> Anchored:
    constant, terms = as_sum(index)
    steps = tuple((sign, op) for sign, op in terms if op.high - op.low <= _WIDEST_STEP)
    return Anchored(tuple(term for term in terms if term not in steps), *limits(constant, steps))


def from_data(body: Block) -> set[Op]:
    """The values that depend on a field, a variable or a float, and so follow no pattern that is known."""
    found: set[Op] = set()
    for op in walk(body):
        is_field = op.code == "load" and op.access.region is not None
        if (
            is_field
            or op.code in ("read", "update", "get")
            or op.type.is_float
            or not found.isdisjoint(op.args)
        ):
            found.add(op)
    return found
