"""Finds the loops that a CPU runs better with no vector lanes.

    for i in range(n):
        for e in range(start[i], start[i + 1]):
            y[i] += value[e] * x[column[e]]

Each iteration *streams* along a run of memory of its own. Lanes would load and store one by one, wait for the
longest run, and evict each other's cache lines. That pays only where there is much arithmetic to share.
"""

from snodes.analysis.effects import ACCESSES, indices_of, storage_of
from snodes.ir.fold import split_constant
from snodes.ir.nodes import Op, walk
from snodes.layout.domains import IndexBox

_OPS_AN_ACCESS = 3
_MOST_OUTSIDE = 64
"""Ops that are in no inner loop."""
_FEWEST_TURNS = 8
_QUICK = {
    *("add", "sub", "mul", "rounded_mul", "neg", "fabs", "min", "max", "and", "or", "xor", "shl", "shr"),
    *("eq", "ne", "lt", "le", "select", "convert"),
}
_SLOW_COST = 8


def streams(loop: Op) -> bool:
    body = list(walk(loop.blocks[0]))
    inner = [op for op in body if op.code == "for"]
    inside = {op for each in inner for op in walk(each.blocks[0])}
    if not inner or not isinstance(loop.attr, IndexBox) or len(body) - len(inside) > _MOST_OUTSIDE:
        return False
    if any(op.code in ("loop", "query", "change") or _needs_arithmetic(op) for op in body):
        return False
    if any(not op.pure and op.code not in ("for", "var", "get", "set", "read", "write") for op in inside):
        return False  # Lanes spare an `if` its wrong guesses, and share their atomics.
    per_lane = _following({op for op in body if op.code in ("index", "get")}, body)
    accesses = [op for op in inside if op.code in ACCESSES and not per_lane.isdisjoint(indices_of(op))]
    indices = {x for op in accesses for index in indices_of(op) for x in (index, split_constant(index)[0])}
    arithmetic = [op for op in inside - indices if op.pure and op.code != "read" and op in per_lane]
    work = sum(1 if op.code in _QUICK else _SLOW_COST for op in arithmetic)
    return work <= _OPS_AN_ACCESS * len(accesses) and any(_has_a_run(each, per_lane) for each in inner)


def _needs_arithmetic(op: Op) -> bool:
    """Whether it is an access that walks a tree, or decodes a small type."""
    return op.code in ACCESSES and not (storage_of(op).always_there and storage_of(op).codec is None)


def _following(sources: set[Op], body: list[Op]) -> set[Op]:
    found = set(sources)
    for op in body:
        if not found.isdisjoint(op.args):
            found.add(op)
    return found


def _has_a_run(inner: Op, per_lane: set[Op]) -> bool:
    """Lanes fetch ahead along rows of one length, so those count only if they are written."""
    body = list(walk(inner.blocks[0]))
    moving = _following({inner}, body)
    along = [
        op
        for op in body
        if op.code in ACCESSES and moving.intersection(indices_of(op)[-1:]) and per_lane & {*indices_of(op)}
    ]
    is_long = inner.high - inner.low >= _FEWEST_TURNS
    return is_long and any(op.code == "write" or inner in per_lane for op in along)
