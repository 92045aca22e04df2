"""Checks the facts about memory that optimisations rely on, in a task that has been lowered."""

from __future__ import annotations

from collections.abc import Iterator

from snodes.ir.nodes import Block, Op, is_true, root, used, walk
from snodes.ir.optimisations import enabled

_WRITES = ("store", "atomic", "cas")


def broken_facts(body: Block) -> Iterator[tuple[Op, str]]:
    accesses = [op for op in walk(body) if op.code == "load" or op.code in _WRITES]
    written = {region for op in accesses if op.code in _WRITES for region in _regions(op)}
    ordered = {region for op in accesses if not op.access.unordered for region in _regions(op)}
    needed = used(body)
    for op in accesses:
        if op.pure and not written.isdisjoint(_regions(op)):
            yield op, "may be shared and moved, but the task writes what it reads"
        if op.pure and is_true(op.args[1]) and enabled("bounds") and not _is_in_bounds(op):
            yield op, "may run outside its guard, where its address is not valid"
        if op.access.unordered and (op in needed or not ordered.isdisjoint(_regions(op))):
            yield op, "may wait until the end, but the task could tell"


def _regions(op: Op) -> set[object]:
    return {op.access.region, *op.access.beside} - {None}


def _is_in_bounds(load: Op) -> bool:
    """Whether the bounds on its indices keep a load within one block of its buffer."""
    address, start = load.args[0], root(load.args[0])
    block = start.parameter.block_bytes if start.code == "param" else 0
    low = high = load.access.offset
    slot = None
    while address is not start:
        if address.code == "advance":
            low, high = low + address.attr, high + address.attr
        elif address.args[0] is start and address.attr == block and start.parameter.has_many_blocks:
            slot = address.args[1]
        else:
            low, high = low + address.args[1].low * address.attr, high + address.args[1].high * address.attr
        address = address.args[0]
    last = high + load.access.width * load.type.size - 1
    return not block or (low // block == last // block and (slot is not None or 0 <= low < block))
