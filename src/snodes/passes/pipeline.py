"""The passes in order, from a kernel as the front end built it to tasks that a back end can print."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from snodes.analysis.effects import Effects, parallel_loop
from snodes.analysis.races import contested_levels
from snodes.analysis.relative import TilePlan
from snodes.ir.nodes import LOOPS, Block, Function, Parameter, Target, Task, functions, root, walk
from snodes.ir.verifier import verify
from snodes.layout import upkeep
from snodes.layout.domains import Binned
from snodes.layout.level import Level
from snodes.layout.pool import Pool
from snodes.layout.status import Message, Reporter
from snodes.passes.checks import hoist_range_checks
from snodes.passes.chunks import split_chunk_loops
from snodes.passes.demote import demote_atomics
from snodes.passes.lower import lower
from snodes.passes.merge import merge_accesses
from snodes.passes.randomness import seed_streams
from snodes.passes.reductions import find_reductions
from snodes.passes.simplify import forward_variables, share_reads
from snodes.passes.split import split
from snodes.schedule.loops import schedule, team_size

verifying = False
"""Whether to verify after every pass. The tests turn it on."""


class Demand(NamedTuple):
    """What a task may ask of one pool."""

    fixed: float
    """Infinite where no bound is known."""
    each_batch: float
    """More, for each batch of `bins`."""
    bins: Binned | None
    unlinks: bool
    """Whether it may deactivate a cell and take another block for it, as often as it likes."""

    @property
    def blocks(self) -> float:
        """The most that it can take if it is launched now."""
        return self.fixed + self.each_batch * max(self.bins.batches_now, 1) if self.bins else self.fixed


@dataclass
class Plan:
    """A kernel, ready for a back end."""

    tasks: list[Task]
    messages: list[Message] = field(default_factory=list)
    demand: dict[Task, dict[Pool, Demand]] = field(default_factory=dict)


def _checked(body: Block, lowered: bool = False) -> Block:
    if verifying:
        verify(body, lowered)
    return body


def plan_kernel(body: Block, target: Target, results: int = 0, passive: Collection[Level] = ()) -> Plan:
    reporter, plan = Reporter(), Plan([])
    body = _checked(forward_variables(_checked(body)))  # First, so that fewer variables cross between tasks.
    for number, piece in enumerate(split(body, results)):
        piece = _checked(seed_streams(_checked(piece), number))
        piece = _checked(share_reads(piece))  # Before demotion, which compares indices by identity.
        task = Task(_checked(demote_atomics(piece)))
        task.team = team_size(task, target)
        unlinked, loop = Effects(task.body).unlinked, parallel_loop(task.body)
        contested = contested_levels(task.body)
        bins = loop.attr if loop and isinstance(loop.attr, Binned) else None
        find_reductions(task, passive)  # Before tiles, which would take these updates otherwise.
        _checked(task.body)
        schedule(task, target, passive)  # Before lowering, while accesses still have indices.
        _checked(task.body)
        walker = lower(task, reporter, passive)
        _checked(task.body, lowered=True)
        task.body = _checked(split_chunk_loops(task.body), lowered=True)  # After lowering shows the lookups.
        if task.team == 1:
            task.body = _checked(hoist_range_checks(task.body), lowered=True)
        merge_accesses(task.body)  # Last, because a wide access is opaque to the other passes.
        _checked(task.body, lowered=True)
        pools = dict.fromkeys(each.pool for level in unlinked for each in level.below() if each.pooled)
        most = _most_blocks(task.body, walker.activates, bins is not None)
        plan.demand[task] = {pool: Demand(*blocks, bins, pool in pools) for pool, blocks in most.items()}
        plan.tasks += [
            task,
            *(upkeep.scrub(level, target) for level in contested),
            *upkeep.reclaim(list(pools), target),
        ]
    plan.messages = list(reporter.messages)
    return plan


def _most_blocks(
    body: Block, activates: dict[Function, Level], has_batches: bool
) -> dict[Pool, tuple[float, float]]:
    """For each pool, a fixed number of blocks, and a number for each batch."""
    demand: dict[tuple[Pool, bool], float] = defaultdict(float)

    def count(block: Block, repeats: float, tile: TilePlan | None, in_batch: bool) -> None:
        for op in block:
            if op.code == "call" and op.attr in activates:
                last = activates[op.attr]
                one_block = all(level.implied_by_blocks for level in last.path)  # A list may fill a gap too.
                for level in last.path:
                    if level.pooled:
                        blocks = math.inf if not one_block else tile.most_overlapped(level) if tile else 1
                        demand[level.pool, in_batch] += repeats * blocks
            elif op.code == "lanes" and op.attr:
                count(op.blocks[0], repeats, op.attr, in_batch)
            elif op.code == "groups" and has_batches:
                count(op.blocks[0], repeats, tile, True)
            else:
                trips = 1 if op.code not in LOOPS else math.inf if op.code == "loop" else op.high - op.low + 1
                for inner in op.blocks:
                    count(inner, repeats * trips, tile, in_batch)

    count(body, 1, None, False)
    return {pool: (demand[pool, False], demand[pool, True]) for pool, _ in list(demand)}


def written_parameters(task: Task) -> list[Parameter]:
    """The buffers that a lowered task may write."""
    blocks = [task.body, *(function.body for function in functions(task.body))]
    roots = (
        root(op.args[0]) for block in blocks for op in walk(block) if op.code in ("store", "atomic", "cas")
    )
    return list(dict.fromkeys(op.attr for op in roots if op.code == "param"))
