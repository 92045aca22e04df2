"""Guesses where an index that is computed from data will fall. A wrong guess costs only time.

In a loop over cells, an index that grows as the cell does is probably near it: `int(i - dt * v[i])`. In a
loop over the particles of one block, any index that comes from data is probably in that block. A range hint
says how near.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from snodes.analysis.anchors import anchored, from_data
from snodes.analysis.effects import indices_of
from snodes.analysis.relative import Delta
from snodes.ir.nodes import Block, Op, walk
from snodes.ir.schedule import Schedule

_LOSSES = {"floor": -0.5, "saturate": -0.5, "ceil": 0.5, "round": 0.0, "convert": 0.0, "hint": 0.0}
"""What each conversion adds, on average."""


class _Trend(NamedTuple):
    """A value as a linear function of the loop's cell, perhaps plus some data, taken to be small."""

    slopes: tuple[float, ...]
    intercept: float = 0
    has_data: bool = True

    def times(self, factor: float) -> _Trend:
        return _Trend(tuple(x * factor for x in self.slopes), self.intercept * factor, self.has_data)

    def plus(self, other: _Trend) -> _Trend:
        slopes = tuple(a + b for a, b in zip(self.slopes, other.slopes, strict=True))
        return _Trend(slopes, self.intercept + other.intercept, self.has_data or other.has_data)


def _trends(body: Block, cell: Sequence[Op]) -> dict[Op, _Trend]:
    """Of the values that follow the cell. A clamp, a choice or a wrap is taken to leave them alone."""
    data = _Trend((0.0,) * len(cell))
    found = {x: _Trend(tuple(float(x is other) for other in cell), 0, False) for x in cell}

    def of(op: Op) -> _Trend:
        return _Trend(data.slopes, op.attr, False) if op.code == "const" else found.get(op, data)

    for op in walk(body):
        if op in found or not (following := [found[arg] for arg in op.args if arg in found]):
            continue
        first, last = op.args[0], op.args[-1]
        if op.code in ("add", "sub"):
            found[op] = of(first).plus(of(last).times(1 if op.code == "add" else -1))
        elif op.code == "neg":
            found[op] = of(first).times(-1)
        elif op.code in ("mul", "rounded_mul") and last.code == "const":
            found[op] = of(first).times(last.attr)
        elif op.code == "div" and op.type.is_float and last.code == "const" and last.attr:
            found[op] = of(first).times(1 / last.attr)
        elif op.code in _LOSSES and first in found:
            is_whole = first.type.is_integer or first.code in ("floor", "ceil", "round")
            found[op] = of(first).plus(_Trend(data.slopes, 0 if is_whole else _LOSSES[op.code], False))
        elif op.code in ("min", "max", "select", "var", "get") or (op.code == "and" and last.code == "const"):
            found[op] = following[-1]
        elif op.code == "set":
            found.setdefault(first, following[-1])
        if op in found and not any(abs(x) > 1e-30 for x in found[op].slopes):
            del found[op]
    return found


def _hint(index: Op) -> Op | None:
    anchor = anchored(index).anchor
    return anchor[0][1] if len(anchor) == 1 and anchor[0][0] > 0 and anchor[0][1].code == "hint" else None


class NearCells:
    """For a loop over cells."""

    def __init__(self, body: Block, cell: Sequence[Op], schedule: Schedule) -> None:
        self._trends, self._rank, self._margin = _trends(body, cell), len(cell), schedule.cell_margin

    def _offset(self, op: Op, axis: int) -> float | None:
        trend = self._trends.get(op)
        follows = trend and all(abs(x - (n == axis)) < 1e-4 for n, x in enumerate(trend.slopes))
        return trend.intercept if trend and follows and abs(trend.intercept) < 2**31 else None

    def _range(self, index: Op, axis: int) -> tuple[int, int] | None:
        if (hint := _hint(index)) and (base := self._offset(hint.args[1], axis)) is not None:
            _, low, high = anchored(index)
            return round(base) + hint.attr.start + low, round(base) + hint.attr.stop - 1 + high
        if (middle := self._offset(index, axis)) is None:
            return None
        _, low, high = anchored(index)
        spread = self._trends[index].has_data * (self._margin - 0.5)
        return math.floor(middle - spread + 0.01), math.ceil(middle + spread - 0.01) + high - low

    def guess(self, op: Op) -> list[Delta] | None:
        """The access's indices less the loop's cell."""
        ranges = [self._range(index, axis) for axis, index in enumerate(indices_of(op))]
        found = [Delta(0, ((1, x),), *span) for x, span in zip(indices_of(op), ranges, strict=True) if span]
        return found if len(found) == len(ranges) == self._rank else None


class NearParticles:
    """For a loop over the particles of a block, which are in its cells or have just left them."""

    def __init__(self, body: Block, schedule: Schedule) -> None:
        self._irregular, self._schedule = from_data(body), schedule

    def guess(self, op: Op, shift: Sequence[int]) -> list[Delta] | None:
        """The access's indices less the particle's cell, if the field's indices exceed those by `shift`."""
        found, margin = [], self._schedule.particle_margin
        for index, by in zip(indices_of(op), shift, strict=True):
            if index not in self._irregular:
                return None
            (_, low, high), hint = anchored(index), _hint(index)
            least, most = (hint.attr.start, hint.attr.stop - 1) if hint else (-margin, margin)
            found.append(Delta(0, ((1, index),), by + low + least, by + high + most))
        return found
