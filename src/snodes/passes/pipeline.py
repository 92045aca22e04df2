"""The passes in order, from a kernel as the front end built it to a list of launches."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from types import MappingProxyType

from snodes.analysis.contention import contested_levels, mark_contested
from snodes.analysis.demand import find_demand
from snodes.analysis.effects import Effects, parallel_loop
from snodes.analysis.reruns import Reruns
from snodes.ir.nodes import Block, Op, Task
from snodes.ir.schedule import Schedule
from snodes.ir.verifier import verify
from snodes.layout import upkeep
from snodes.layout.domains import Cells
from snodes.layout.level import Level, Pool
from snodes.layout.status import Reporter
from snodes.passes.arrays import make_arrays
from snodes.passes.checks import hoist_range_checks
from snodes.passes.chunks import split_chunk_loops
from snodes.passes.demote import demote_atomics
from snodes.passes.fast_math import loosen_arithmetic
from snodes.passes.histograms import copy_histograms
from snodes.passes.holding import hold_words
from snodes.passes.launches import Launch, LaunchList
from snodes.passes.lower import lower
from snodes.passes.merge import merge_accesses
from snodes.passes.postpone import postpone_deactivations
from snodes.passes.promote import promote_cells
from snodes.passes.randomness import seed_streams
from snodes.passes.reductions import find_reductions
from snodes.passes.rehearsal import rehearse, round_each_product
from snodes.passes.simplify import forward_variables, share_reads
from snodes.passes.sink import sink_writes
from snodes.passes.split import split
from snodes.passes.stopping import stop_early
from snodes.schedule.decisions import team_size
from snodes.schedule.loops import schedule_task

verifying = False
"""Whether to verify after every pass. The tests turn it on."""


def _checked(body: Block, lowered: bool = False) -> Block:
    if verifying:
        verify(body, lowered)
    return body


def plan_kernel(
    body: Block,
    schedule: Schedule,
    results: int = 0,
    passive: Collection[Level] = (),
    is_adjoint: bool = False,
) -> LaunchList:
    """If it `is_adjoint`, a write that is out of range and would activate nothing is no error."""
    reporter, launches = Reporter(is_adjoint), list[Launch]()
    body = _checked(forward_variables(_checked(body)))  # First, so that fewer variables cross between tasks.
    for number, piece in enumerate(split(body, results)):
        piece = _checked(seed_streams(_checked(piece), number))
        piece = _checked(share_reads(piece))  # Before demotion, which compares indices by identity.
        if postponed := postpone_deactivations(piece):
            piece = _checked(share_reads(piece))  # Now that cells no longer vanish.
        piece = _checked(loosen_arithmetic(piece, schedule))  # After sharing shows equal divisors.
        piece = _checked(demote_atomics(piece))  # Before the slice, which can follow a read and a write.
        piece = _checked(hold_words(piece, passive))  # After demotion, which leaves reads and writes.
        piece = _checked(promote_cells(piece, passive))
        launches += _plan_task(piece, schedule, reporter, passive)
        launches += (Launch.of(upkeep.deactivate_noted(level, schedule)) for level in postponed)
    for launch in () if schedule.lockstep else launches:
        sink_writes(launch.task.body)
        _checked(launch.task.body, lowered=True)
    return LaunchList(tuple(launches), tuple(reporter.messages))


def _plan_task(
    body: Block, schedule: Schedule, reporter: Reporter, passive: Collection[Level]
) -> Iterator[Launch]:
    """The task's own launch, and those that tidy up after its deactivations."""
    reruns, contested = Reruns(body, passive), contested_levels(body)
    unlinked = [each for level in Effects(body).unlinked for each in level.below() if each.pooled]
    pools = list(dict.fromkeys(level.pool for level in unlinked))
    spoiled, kept = reruns.spoiled(), reruns.slice()
    round_each_product(kept or ())
    mark_contested(body, contested)
    task = Task(body, team_size(body, schedule))
    find_reductions(task, passive)  # Before tiles, which would take these updates otherwise.
    launch = _finish(task, schedule, reporter, passive, pools)
    rehearsal = partial(_plan_rehearsal, body, reruns.activations, kept or (), schedule)
    yield replace(
        launch,
        spoils=launch.lasting if spoiled is None else launch.lasting & spoiled,
        rehearsal=rehearsal if launch.takes and kept is not None else None,
    )
    yield from (Launch.of(each) for level in contested for each in upkeep.scrub(level, schedule))
    yield from (Launch.of(each, frees=pools) for each in upkeep.reclaim(pools, schedule))


def _plan_rehearsal(
    body: Block, activations: dict[Op, Level], kept: Collection[Op], schedule: Schedule
) -> LaunchList:
    reporter, body = Reporter(), share_reads(_checked(rehearse(body, activations, kept)))
    launch = _finish(Task(body, team_size(body, schedule)), schedule, reporter, (), ())
    launch.task.name = f"rehearsal of {launch.task.name}"
    return LaunchList((launch,), tuple(reporter.messages))


def _finish(
    task: Task, schedule: Schedule, reporter: Reporter, passive: Collection[Level], unlinked: Collection[Pool]
) -> Launch:
    loop = parallel_loop(_checked(task.body))
    schedule_task(task, schedule, passive)  # Before lowering, while accesses still have indices.
    _checked(task.body)
    copy_histograms(task, schedule)  # After tiles, which have the first call on a team's memory.
    _checked(task.body)
    activations = lower(task, reporter, passive, schedule.lockstep).activations
    _checked(task.body, lowered=True)
    task.body = _checked(split_chunk_loops(task.body), lowered=True)  # After lowering shows the lookups.
    if task.team == 1:
        task.body = _checked(hoist_range_checks(task.body), lowered=True)
    task.body = _checked(make_arrays(task.body), lowered=True)  # Late, as other passes follow variables.
    merge_accesses(task.body)  # Last, because a wide access is opaque to the other passes.
    _checked(task.body, lowered=True)
    launch, region = Launch.of(task), loop.attr.region if loop and isinstance(loop.attr, Cells) else None
    launch = replace(
        launch,
        takes=MappingProxyType(find_demand(task.body, activations, unlinked)),
        extends=tuple(
            dict.fromkeys(x.level.keeper for x in activations.values() if x.fills_gap and x.level.keeper)
        ),
        visits=region if isinstance(region, Pool) and region.order in launch.uses else None,
    )
    if not schedule.lockstep:
        stop_early(launch)
    return launch
