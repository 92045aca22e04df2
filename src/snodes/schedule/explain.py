"""Says in words how a task runs, and how each of its accesses finds its cell."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from snodes.analysis.effects import ACCESSES, Effects, storage_of
from snodes.analysis.relative import why_no_tile
from snodes.ir.nodes import Op, Target, walk
from snodes.ir.optimisations import enabled
from snodes.layout.domains import Box
from snodes.layout.storage import Place

_VERBS = {"read": "read", "write": "write", "update": "atomic"}


def heading(loop: Op | None, team: int, target: Target) -> str:
    if loop is None:
        return "serial code: not widened, because only a parallel loop is"
    how = f"widened to {team} vector lanes" if target.lockstep else f"in teams of {team} threads"
    return f"{f'line {loop.span.line}, ' if loop.span else ''}a parallel loop over {loop.attr}: {how}"


def _why_untiled(op: Op, place: Place, loop: Op, is_relative: bool, effects: Effects) -> str:
    if not enabled("tiles"):
        return "tiles are switched off"
    if isinstance(loop.attr, Box):
        return "the loop is not over blocks or bins"
    if not is_relative:
        return "its index is not the loop's cell plus an offset"
    return why_no_tile(op, place, effects) or (
        "a tile would not pay: the offsets are too few, too far or unbounded, or the block too small or large"
    )


def accesses(
    loop: Op, effects: Effects, relative: Collection[Op], tiled: Collection[Op], own: Collection[Op]
) -> list[str]:
    found: dict[Any, None] = {}
    for op in walk(loop.blocks[0]):
        if op.code in ACCESSES and op.span and isinstance(place := storage_of(op), Place):
            if op in tiled:
                how = "through a tile"
            elif op in own:
                how = "the loop's own cell, so no tile is needed"
            else:
                way = "dense" if place.always_there else "walks the tree"
                how = f"{way}; no tile, because {_why_untiled(op, place, loop, op in relative, effects)}"
            found[op.span, _VERBS[op.code], how] = None
    return [f"line {span.line}, {verb} `{span.text()}`: {how}" for span, verb, how in found]
