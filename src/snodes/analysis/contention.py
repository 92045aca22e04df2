"""Finds the levels in which one thread of a task may deactivate a cell while another writes to it.

Deactivating zeroes the cell and then marks it inactive. A write that falls between the two is left in an
inactive cell, so such a task is followed by one that zeroes those. A pooled cell needs none: its block is
unlinked with the stray value in it.
"""

from collections.abc import Collection
from dataclasses import replace

from snodes.analysis.effects import action_of, indices_of, invariants, parallel_loop, separates, storage_of
from snodes.ir.nodes import Block, Op, walk
from snodes.layout.actions import Deactivate
from snodes.layout.level import Level
from snodes.layout.storage import Place


def _target(op: Op) -> tuple[Level, tuple[int, ...], tuple[Op, ...]] | None:
    """The level, offset and indices of the cell that an op changes."""
    if op.code == "change":
        return action_of(op).level, action_of(op).shift, op.args[: len(action_of(op).shift)]
    if op.code in ("write", "update") and isinstance(place := storage_of(op), Place):
        return place.level, place.shift, indices_of(op)
    return None


def contested_levels(body: Block) -> list[Level]:
    loop = parallel_loop(body)
    if loop is None:
        return []
    targets = {op: target for op in walk(loop.blocks[0]) if (target := _target(op))}
    unlinking = [op for op in targets if op.code == "change" and action_of(op).unlinks]
    found = []
    for level in dict.fromkeys(action_of(op).level for op in unlinking if not action_of(op).level.pooled):
        writes = {cell for op, cell in targets.items() if level in cell[0].path and op not in unlinking}
        cells = writes | {targets[op] for op in unlinking if action_of(op).level is level}
        varying = set(walk(loop.blocks[0])) - invariants(loop)
        if writes and not (len(cells) == 1 and separates(cells.pop()[2], loop, varying)):
            found.append(level)
    return found


def mark_contested(body: Block, levels: Collection[Level]) -> None:
    """Tells the deactivations in these levels to take care."""
    for op in walk(body):
        if isinstance(op.attr, Deactivate) and op.attr.level in levels:
            op.attr = replace(op.attr, is_contested=True)
