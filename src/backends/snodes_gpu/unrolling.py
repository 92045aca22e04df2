"""Chooses the inner loops to unroll, so that a thread has the loads of many turns in flight at once."""

from snodes.ir.nodes import Block, Op, root, walk
from snodes.ir.optimisations import applies

TURNS = 32
_MOST_OPS = 100
_PLAIN = ("load", "part", "store", "var", "get", "set", "if")


def worth_unrolling(body: Block) -> set[Op]:
    """The long loops that all threads go through together, and whose loads need not wait for each other."""
    found = set()
    for lanes in (op for op in walk(body) if op.code == "lanes"):
        inside = dict.fromkeys(walk([lanes]))
        for loop in (op for op in inside if op.code == "for" and inside.keys().isdisjoint(op.args)):
            ops = list(walk(loop.blocks[0]))
            is_plain = all(op.pure or op.code in _PLAIN for op in ops) and len(ops) <= _MOST_OPS
            waits = loads_ahead_of_stores(loop) if _stores(loop) else _loads(loop)
            if applies("unrolling", is_plain and waits and loop.high - loop.low >= 4 * TURNS):
                found.add(loop)
    return found


def _stores(loop: Op) -> bool:
    return any(op.code == "store" for op in walk(loop.blocks[0]))


def _loads(loop: Op) -> list[Op]:
    return [op for op in walk(loop.blocks[0]) if op.code == "load" and root(op.args[0]).code != "scratch"]


def loads_ahead_of_stores(loop: Op) -> list[Op]:
    """Those that may pass the loop's stores. The card's compiler must be told, as it knows no regions."""
    return [op for op in _loads(loop) if op.pure and op.access.region is not None] if _stores(loop) else []


def nearly_always_runs(op: Op) -> bool:
    """Whether it is an `if` on two integers that differ, which only computes."""
    if op.code != "if" or op.blocks[1] or op.args[0].code != "ne":
        return False
    is_harmless = all(each.pure or each.code in ("part", "get", "set") for each in op.blocks[0])
    return is_harmless and all(x.type.is_integer and x.code != "const" for x in op.args[0].args)
