"""Moves writes down past loads of other regions, so that a GPU's thread has all its loads in flight at once.

    a = load(x);  store(x, 0)          a = load(x);  b = load(y)
    b = load(y);  store(y, 0)    =>    store(x, 0);  store(y, 0)

Its compiler cannot, as it does not know that regions never overlap.
"""

from snodes.ir.nodes import Block, Op, used
from snodes.ir.optimisations import applies

_MOST_WAITING = 24
"""Each holds its address and its values in registers."""


def sink_writes(body: Block) -> None:
    _sink(body, used(body))


def _regions(op: Op) -> set[object]:
    return {op.access.region, *op.access.beside}


def _seen_by(load: Op, writes: list[Op]) -> set[Op]:
    """Those that must come before the load, and those that must come before them."""
    regions, found = _regions(load), set[Op]()
    for op in reversed(writes):
        if not regions.isdisjoint(_regions(op)):
            regions |= _regions(op)
            found.add(op)
    return found


def _sink(block: Block, needed: set[Op]) -> None:
    placed, waiting = list[Op](), list[Op]()
    last_load = max((n for n, op in enumerate(block) if op.code == "load"), default=0)
    for position, op in enumerate(block):
        for inner in op.blocks:
            _sink(inner, needed)
        is_access = op.code in ("load", "store", "atomic") and op.access.region is not None
        if position > last_load:
            placed += [*waiting, op]
            waiting = []
            continue
        if is_access and op.code != "load" and op not in needed:
            waiting.append(op)
            placed += [waiting.pop(0)] if len(waiting) > _MOST_WAITING else []
            continue
        if is_access and op.code == "load":
            due = _seen_by(op, waiting) if applies("sinking", waiting) else set(waiting)
            placed += [x for x in waiting if x in due]
            waiting = [x for x in waiting if x not in due]
        elif not (op.pure or op.code in ("part", "get", "set", "var")):
            placed += waiting
            waiting = []
        placed.append(op)
    block[:] = placed + waiting
