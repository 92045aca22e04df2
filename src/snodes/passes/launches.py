"""What compiling gives: a list of launches, each of which says what it does to memory."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from snodes.analysis.demand import Demand
from snodes.ir.nodes import Task, functions, parameters, root, walk
from snodes.layout.buffers import Buffer
from snodes.layout.level import Level, Pool
from snodes.layout.status import Message, Workspace


@dataclass(frozen=True, eq=False)
class Launch:
    task: Task
    uses: frozenset[Buffer]
    """All that it reads or writes."""
    writes: frozenset[Buffer]
    asks: tuple[Workspace, ...]
    """The workspaces that it may find too small."""
    takes: Mapping[Pool, Demand] = field(default_factory=lambda: MappingProxyType({}))
    frees: frozenset[Pool] = frozenset()
    """The pools that it may give blocks back to."""
    blanks: frozenset[Buffer] = frozenset()
    """What is all zeros after it. A pool whose headers are among these is empty."""
    spoils: frozenset[Buffer] = frozenset()
    """What must be put back before it may run a second time."""
    extends: tuple[Level, ...] = ()
    """The lists that it may write past the end of."""
    rehearsal: Callable[[], LaunchList] | None = None
    """Compiles a launch that only activates what this one will."""
    visits: Pool | None = None
    """The pool whose blocks it would rather visit in Z-order."""

    @classmethod
    def of(cls, task: Task, frees: Collection[Pool] = (), blanks: Collection[Buffer] = ()) -> Launch:
        """For a task that has been lowered."""
        blocks = [task.body, *(function.body for function in functions(task.body))]
        stores = (op for block in blocks for op in walk(block) if op.code in ("store", "atomic", "cas"))
        writes = frozenset(start.attr for op in stores if (start := root(op.args[0])).code == "param")
        named = parameters(task.body)
        asks = tuple(x for x in named if isinstance(x, Workspace) and x in writes and x.size in named)
        uses = frozenset(each for each in named if isinstance(each, Buffer))
        return cls(task, uses, writes, asks, frees=frozenset(frees), blanks=frozenset(blanks))

    @property
    def lasting(self) -> frozenset[Buffer]:
        """What must be put back to undo it altogether."""
        return frozenset(each for each in self.writes if each.bytes_in_use)


@dataclass(frozen=True)
class LaunchList:
    launches: tuple[Launch, ...]
    messages: tuple[Message, ...] = ()

    @classmethod
    def of(cls, *tasks: Task) -> LaunchList:
        return cls(tuple(map(Launch.of, tasks)))

    @property
    def tasks(self) -> list[Task]:
        return [launch.task for launch in self.launches]
