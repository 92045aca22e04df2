"""Spares the lanes of a `while` loop a gather, for which each turn would wait, where a branch can tell more.

Rays that run side by side are mostly all in empty space, or all below one cell of a tree's upper levels.
"""

from collections.abc import Callable

from snodes.ir.nodes import Op
from snodes.ir.optimisations import applies
from snodes.ir.types import i32
from snodes_cpu import memory
from snodes_cpu.writer import Writer, scalar_type, vector_type


def _slot(out: Writer, op: Op) -> Op | None:
    """Of the block that it loads from, if the lanes may differ in that. Slot 0 holds only zeros."""
    address, low, high = op.args[0], op.access.offset, op.access.offset + op.access.width * op.type.size
    while address.code == "offset":
        start, index = address.args
        if start.code == "param":
            is_pool = start.parameter.has_many_blocks and address.attr == start.parameter.block_bytes
            stays_in_block = low >= 0 and high <= address.attr
            return index if is_pool and stays_in_block and index in out.shapes.varying else None
        address, low, high = start, low + index.low * address.attr, high + index.high * address.attr
    return None


def _is_link(out: Writer, op: Op) -> bool:
    """Whether it loads a part of the layout, from one container for all the lanes."""
    address = op.args[0]
    is_indexed = address.code == "offset" and out.shapes.is_uniform(address.args[0])
    return is_indexed and address.args[1].type is i32 and op.access.region is None and op.access.width == 1


def suit(out: Writer, op: Op) -> bool:
    is_gather = op.pure and op.args[0] in out.shapes.varying and not out.shares_gathers
    return applies("shortcuts", is_gather and (_is_link(out, op) or _slot(out, op)))


def _quick_or_gathered(out: Writer, op: Op, is_quick: str, quick: Callable[[], list[str]]) -> list[str]:
    kind = vector_type(op.type, out.width)
    found = [out.stack(kind) for _ in range(op.access.width)]
    ways = (is_quick, quick), (out.let(f"xor i1 {is_quick}, true"), lambda: memory.load(out, op))
    for condition, way in ways:
        with out.when(condition):
            for x, room in zip(way(), found, strict=True):
                out.do(f"store {kind} {x}, ptr {room}")
    return [out.let(f"load {kind}, ptr {room}") for room in found]


def load(out: Writer, op: Op) -> list[str]:
    """As `memory.load`."""
    if slot := _slot(out, op):
        is_zero = out.let(f"icmp eq {vector_type(slot.type, out.width)} {out.vector(slot)}, zeroinitializer")
        return _quick_or_gathered(out, op, out.all(is_zero), lambda: ["zeroinitializer"] * op.access.width)
    (base, index), element = op.args[0].args, scalar_type(op.type)
    indices = f"{vector_type(i32, out.width)} {out.vector(index)}"
    first = out.let(f"extractelement {indices}, i32 0")
    is_same = out.both(out.vector(op.args[1]), out.let(f"icmp eq {indices}, {out.splat('i32', first)}"))

    def for_all() -> list[str]:
        at = out.let(f"getelementptr [{op.args[0].attr} x i8], ptr {out.scalar(base)}, i32 {first}")
        return [out.splat(element, out.let(f"load {element}, ptr {memory.moved(out, at, op.access.offset)}"))]

    return _quick_or_gathered(out, op, out.all(is_same), for_all)
