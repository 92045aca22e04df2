"""Every call from these tests into the compiler, so that a new signature changes this file alone.

A *program* is a function of no arguments, written as a kernel is. A *body* is a list of ops.
"""

import sys
from contextlib import contextmanager

import snodes as sn
from snodes.analysis import contention, effects, relative
from snodes.analysis.cuts import narrowest_cut
from snodes.analysis.reruns import Reruns
from snodes.frontend.context import Compilation
from snodes.frontend.source import Source
from snodes.frontend.statements import Interpreter
from snodes.ir.builder import Builder
from snodes.ir.nodes import Parameter, Task, walk
from snodes.ir.schedule import Schedule
from snodes.ir.statements import Pointer, int32, lanes
from snodes.ir.types import pointer
from snodes.ir.verifier import verify as _verify
from snodes.layout.domains import IndexBox
from snodes.layout.status import Reporter
from snodes.layout.storage import Array
from snodes.passes.checks import hoist_range_checks
from snodes.passes.chunks import split_chunk_loops
from snodes.passes.cursors import plan_cursors
from snodes.passes.demote import demote_atomics
from snodes.passes.fast_math import loosen_arithmetic
from snodes.passes.lower import lower
from snodes.passes.merge import merge_accesses
from snodes.passes.postpone import postpone_deactivations
from snodes.passes.promote import promote_cells
from snodes.passes.randomness import seed_streams
from snodes.passes.reductions import find_reductions
from snodes.passes.rehearsal import rehearse
from snodes.passes.rows import find_rows
from snodes.passes.simplify import forward_variables, share_reads
from snodes.passes.split import split
from snodes.schedule.decisions import decide, team_size
from snodes.schedule.loops import schedule_task

CPU = Schedule(team=8, lockstep=True, scratch_bytes=96 << 10)
GPU = Schedule(team=128, lockstep=False, scratch_bytes=40 << 10)


def verify(body, lowered=False):
    _verify(body, lowered)
    return body


# From a program to IR. Each of these runs the passes that its own needs first, and no others.


def _front_end(program):
    with Compilation(debug=False) as builder:
        Interpreter(Source(program, sys._getframe().f_locals), {}).run(False)
    return verify(builder.body), builder.passive


def written(program):
    return _front_end(program)[0]


def forwarded(program):
    return verify(forward_variables(written(program)))


def pieces(program, results=0):
    return [verify(piece) for piece in split(forwarded(program), results)]


def _task(program, schedule=CPU):
    """The program's parallel loop if it has one, with its reads shared, and the levels of `no_activate`."""
    body, passive = _front_end(program)
    found = split(forward_variables(body), 0)
    task = Task(share_reads(next((piece for piece in found if ops(piece, "each")), found[0])))
    task.team = team_size(task.body, schedule)
    return task, passive


def shared(program):
    return verify(_task(program)[0].body)


def seeded(program, task_number=0):
    return verify(seed_streams(shared(program), task_number))


def demote(body):
    return verify(demote_atomics(body))


def demoted(program):
    return demote(shared(program))


def promoted(program):
    return verify(promote_cells(demoted(program), _task(program)[1]))


def rows(program):
    task, passive = _scheduled(program, CPU)
    return find_rows(task, effects.Effects(task.body, passive))


def reduced(program):
    task, passive = _task(program)
    find_reductions(task, passive)
    return verify(task.body)


def team(program, schedule):
    return _task(program, schedule)[0].team


def _scheduled(program, schedule):
    task, passive = _task(program, schedule)
    schedule_task(task, schedule, passive)
    return task, passive


def scheduled(program, schedule=CPU):
    return verify(_scheduled(program, schedule)[0].body)


def lowered(program):
    task, passive = _scheduled(program, CPU)
    lower(task, Reporter(), passive)
    return verify(task.body, lowered=True)


def rehearsed(program):
    body = demoted(program)
    reruns = Reruns(body, ())
    return verify(rehearse(body, reruns.activations, reruns.slice()))


def chunked(program):
    return verify(split_chunk_loops(lowered(program)), lowered=True)


def versioned(program):
    return verify(hoist_range_checks(lowered(program)), lowered=True)


def merged(body):
    merge_accesses(body)
    return verify(body, lowered=True)


# The analyses.


def effects_of(program):
    task, passive = _task(program)
    return effects.Effects(task.body, passive)


def may_wait(program):
    """For each atomic, in order."""
    task, passive = _task(program)
    return list(map(effects.Effects(task.body, passive).may_wait, ops(task.body, "update")))


def separates(program):
    """For each write, whether no two iterations share its indices."""
    body = shared(program)
    loop = effects.parallel_loop(body)
    varying = set(walk(loop.blocks[0])) - effects.invariants(loop)
    return [effects.separates(effects.indices_of(op), loop, varying) for op in ops(body, "write")]


def contested(program):
    return contention.contested_levels(shared(program))


def cursors(program):
    task, passive = _scheduled(program, CPU)
    return plan_cursors(task.body, effects.Effects(task.body, passive), passive)


def loosened(program, estimates):
    return verify(loosen_arithmetic(shared(program), GPU._replace(estimates=estimates)))


def cut(program, most=8):
    """The fewest values from which the amounts of all the atomics follow."""
    body = shared(program)
    varying = set(walk(effects.parallel_loop(body).blocks[0]))
    return narrowest_cut([op.args[-1] for op in ops(body, "update")], varying, most)


def postponed(program):
    return postpone_deactivations(shared(program))


def _relative(body):
    cell = effects.loop_indices(effects.parallel_loop(body))
    return relative.relative_accesses(body, list(cell.values()))


def reaches(program):
    """For each access near the loop's cell, its least and greatest offset along each axis."""
    return [[(d.low, d.high) for d in deltas] for deltas in _relative(shared(program)).values()]


def tile_plans(program, budget=1 << 20):
    task, passive = _task(program)
    loop, found = effects.parallel_loop(task.body), effects.Effects(task.body, passive)
    return decide(loop, CPU.team, found, CPU._replace(scratch_bytes=budget)).tiles


# Writing IR, and looking at it.


@contextmanager
def building():
    """Gives the body that `ir.statements` adds to."""
    with Builder() as builder:
        yield builder.body


@contextmanager
def one_thread():
    """As `building`, for code that touches memory."""
    with building() as body, lanes(1):
        yield body


@contextmanager
def parallel(count):
    """Gives the body, and the index of the one loop in it."""
    with building() as body, IndexBox().parallel([int32(count)]) as [index]:
        yield body, index


def arrays(count):
    """The storage of that many array arguments, which may be the same memory."""
    found = [Array(f"array{n}", sn.f32, 1, 1) for n in range(count)]
    for array in found:
        array.may_overlap = True
    return [array.columns[0] for array in found]


def memory(block_bytes=0):
    """The start of a buffer."""
    buffer = Parameter("memory", pointer)
    buffer.block_bytes = block_bytes
    return Pointer(buffer.op)


def ops(body, *codes):
    return [op for op in walk(body) if op.code in codes]


def inside(op, *codes):
    return [found for block in op.blocks for found in ops(block, *codes)]


def sources(op):
    """The op, and all that its value is computed from."""
    return {op}.union(*map(sources, op.args))


def place(field):
    """The storage that IR names for a scalar field."""
    return ops(written(_reader(field)), "read")[0].attr


def _reader(field):
    origin = (0,) * len(level(field.snode).axes)

    def read():
        print(field[origin])

    return read


def level(node):
    return node._level


def touching(body, field, *codes):
    """The loads, stores or atomics on a field's own bytes."""
    storage = place(field)
    return [op for op in ops(body, *codes) if op.attr.region is storage]


def switch_off(*names):
    """Starts again, so it comes before any field."""
    sn.init(disable_optimisations=names)


def dense(shape=64, dtype=sn.f32):
    return sn.field(dtype, shape=shape)


def some_bins(grid=None):
    """They are never sorted, which would take machine code."""
    bins = sn.Bins(sn.Vector.field(1, sn.f32, shape=64), 1.0, grid=grid)
    bins._check_sorted = lambda: None
    return bins


def sparse(count=1, leaf="dense"):
    """A pointer node over blocks of 16, and then the fields that share its leaf."""
    top, fields = sn.root.pointer(sn.i, 8), [sn.field(sn.f32) for _ in range(count)]
    getattr(top, leaf)(sn.i, 16).place(*fields)
    return top, *fields
