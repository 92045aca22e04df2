"""One answer about all of a field's active cells."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from snodes.fields.elements import Elements
from snodes.fields.transfer import by_member, element_shape
from snodes.frontend.assignment import load
from snodes.frontend.compound import TupleType, assemble
from snodes.frontend.references import Local
from snodes.ir.types import Number, f64, i32, i64, u64
from snodes.ir.values import Value, cast, constant


def _reduce(scalars: Elements, operator: str) -> Number | None:
    dtype = scalars.dtype.computed
    wide = f64 if dtype.is_float else u64 if dtype is u64 else i64
    low, high = (-math.inf, math.inf) if dtype.is_float else (wide.low, wide.high)

    def body() -> tuple[Value, ...]:
        found = Local(constant(wide, {"add": 0, "min": high, "max": low}[operator]))
        worst = Local(constant(i32, 0))  # 1 once there is a cell, and 2 once one is NaN.
        with scalars._iterate(parallel=True) as (indices, _):
            found.modify(operator, x := cast(load(scalars._at(indices)), wide))
            worst.modify("max", 1 + cast(x != x, i32))
        return found, worst

    found, worst = scalars._routines.run(operator, body, returns=TupleType([wide, i32]))
    return math.nan if worst == 2 else found if worst or operator == "add" else None


def reduce(name: str, field: Elements, *ordered: Any, **for_numpy: Any) -> Any:
    """`np.sum(x)` and its like call the method with NumPy's options, and mean the dense box."""
    if ordered or for_numpy:
        return getattr(np.asarray(field), name)(*ordered, **for_numpy)

    def of(member: Elements) -> Any:
        count, operator = math.prod(element_shape(member)), "add" if name == "sum" else name
        found = [_reduce(member._leaf(n), operator) for n in range(count)]
        return None if None in found else assemble(member._type, iter(found))

    return by_member(field, of)


def bounds(field: Elements) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    rank = len(field._places()[0].shift)

    def body() -> list[Value]:
        lows, highs = ([Local(constant(i32, x)) for _ in range(rank)] for x in (i32.high, i32.low))
        for first, *_ in field._active_together():
            with field._leaf(first)._iterate(parallel=True) as (indices, _loop):
                for low, high, x in zip(lows, highs, indices, strict=True):
                    low.modify("min", x)
                    high.modify("max", x)
        return [*lows, *highs]

    found: Any = field._routines.run("bounds", body, returns=TupleType([i32] * 2 * rank)) if rank else ()
    return None if rank and found[0] > found[rank] else (tuple(found[:rank]), tuple(found[rank:]))
