"""Lets a GPU's threads leave out a launch that has already found a pool too small, and so must run again.

Each looks once, as it starts. Threads of one team may see different things, so a task that has a barrier goes
on. So does one that measures how large a workspace must be.
"""

from snodes.ir.builder import Builder
from snodes.ir.nodes import walk
from snodes.ir.optimisations import applies
from snodes.ir.statements import when
from snodes.layout.status import is_wanting
from snodes.passes.launches import Launch


def stop_early(launch: Launch) -> None:
    task = launch.task
    may_stop = launch.takes and task.team > 1 and not launch.asks
    if applies("early_stops", may_stop and all(op.code != "barrier" for op in walk(task.body))):
        with Builder() as builder, when(~is_wanting()):
            builder.block.extend(task.body)
        task.body = builder.body
