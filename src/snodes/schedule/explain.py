"""Says in words how a task runs, and how each of its accesses finds its cell."""

from __future__ import annotations

from snodes.analysis.effects import ACCESSES, storage_of
from snodes.analysis.relative import TilePlan
from snodes.ir.nodes import Op, walk
from snodes.ir.schedule import Schedule
from snodes.layout.storage import Place
from snodes.schedule.decisions import Decisions

_VERBS = {"read": "read", "write": "write", "update": "atomic"}


def heading(loop: Op | None, team: int, schedule: Schedule) -> str:
    if loop is None:
        return "serial code: not widened, because only a parallel loop is"
    how = f"widened to {team} vector lanes" if schedule.lockstep else f"in teams of {team} threads"
    if team == 1:
        how = "not widened, so a thread runs one iteration at a time"
    return f"{f'line {loop.span.line}, ' if loop.span else ''}a parallel loop over {loop.attr}: {how}"


def notes(loop: Op, decided: Decisions) -> list[str]:
    found = [*map(_tile, decided.tiles), *([decided.sharing.value] if decided.sharing else [])]
    found += ["sorts the particles into a chain for each cell, to sum in registers"] * bool(decided.chaining)
    found += [f"a team stores its {x.cell_bytes}-byte elements together" for x in decided.wide_writes]
    found += [f"a team takes a patch that is {decided.patch_width} wide"] * bool(decided.patch_width)
    accesses = dict.fromkeys(
        (op.span, _VERBS[op.code], _way(op, place, decided))
        for op in walk(loop.blocks[0])
        if op.code in ACCESSES and op.span and isinstance(place := storage_of(op), Place)
    )
    return found + [f"line {span.line}, {verb} `{span.text()}`: {way}" for span, verb, way in accesses]


def _tile(plan: TilePlan) -> str:
    verb = "accumulates into" if plan.accumulates else "gathers from"
    kind = "guarded tile" if plan.clusters else "tile"
    return f"{verb} a {'x'.join(map(str, plan.shape))} {kind} of {len(plan.places)} x {plan.places[0].dtype}"


def _way(op: Op, place: Place, decided: Decisions) -> str:
    if op not in decided.untiled:
        is_guarded = any(op in plan.cluster_of for plan in decided.tiles)
        return "through a tile" + " where it falls in it, and otherwise to the field" * is_guarded
    if op in decided.own:
        return "the loop's own cell, so no tile is needed"
    return f"{'dense' if place.always_there else 'walks the tree'}; no tile, because {decided.untiled[op]}"
