"""The one owner of everything that changes as kernels run: memory, pools, the queue and its clock."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from struct import Struct
from typing import Any, ClassVar, Protocol

from numpy.typing import NDArray

from snodes.errors import OutOfMemoryError
from snodes.ir.nodes import Parameter
from snodes.ir.optimisations import Optimisations
from snodes.ir.statements import lanes, parameter
from snodes.ir.types import i64, u64
from snodes.layout import upkeep
from snodes.layout.buffers import Buffer
from snodes.layout.level import Level
from snodes.layout.lifetime import Lifetime
from snodes.layout.status import CLOCK_BASE, DRAW_BASE, word
from snodes.layout.tree import TreeLayout
from snodes.passes.launches import Launch, LaunchList
from snodes.runtime.backend import Backend
from snodes.runtime.linker import Linker
from snodes.runtime.memory import Memory
from snodes.runtime.pages import Page
from snodes.runtime.plans import Planner
from snodes.runtime.pools import Pools
from snodes.runtime.program import Inputs, Machine, Program
from snodes.runtime.queue import Queue
from snodes.runtime.reports import Reports
from snodes.runtime.trace import Trace


@dataclass(frozen=True)
class Options:
    """What `init` was told."""

    cache: Path | None = None
    debug: bool = False
    non_finite: str = "ignore"
    memory_limit: int | None = None
    seed: int = 0
    profiles: bool = False
    optimisations: Optimisations = field(default_factory=Optimisations)
    forgives_strays: bool = False


class Source(Protocol):
    """The call of a kernel that a program's inputs came from."""

    borrows: bool
    """Whether it works on another library's memory."""

    def is_current(self) -> bool:
        """Whether the same call would give the same program and inputs now."""

    def what_differs(self, other: Any) -> str | None: ...


class Recorder(Protocol):
    """Is told of everything that a step does while it is being captured."""

    def note(self, program: Program, inputs: Inputs, source: Source | None) -> None: ...

    def refuse(self, doing: str) -> None: ...


class Device:
    current: ClassVar[Device | None] = None

    def __init__(self, arch: str, backend: Backend, options: Options) -> None:
        self.arch, self.backend, self.options = arch, backend, options
        self.trace = Trace(backend, options.profiles)
        linker = Linker(backend, options.cache, self.trace)
        self.memory = Memory(backend, linker)
        self.reports = Reports(backend, self.memory)
        self.machine = Machine(backend, linker, self.memory, self.reports, self.trace)
        self.pools = Pools(self.machine, options.memory_limit)
        self.queue = Queue(self.machine, self.pools, options.seed)
        self.page = Page(self.machine, self.queue)
        self.recorder: Recorder | None = None
        self.tape: Any = None
        """While derivatives are being taken, it is handed all that changes a field. See `ad/modes.py`."""
        self._clearers: dict[Lifetime, dict[Level, Program]] = {}

    @contextmanager
    def off_tape(self) -> Iterator[None]:
        outer = self.tape, self.recorder
        if self.tape:
            self.tape = self.recorder = None
        try:
            yield
        finally:
            self.tape, self.recorder = outer

    def program(self, name: str, launches: LaunchList | Planner, inputs: Sequence[Parameter] = ()) -> Program:
        return Program(self.machine, name, launches, inputs)

    @cached_property
    def base_mover(self) -> Program:
        """Takes 1 to add to the bases or 0 to set them, then a time and a draw."""
        inputs = Parameter("keeps", i64), Parameter("ticks", i64), Parameter("draws", u64)

        def build() -> None:
            with lanes(1):
                for which, step in zip((CLOCK_BASE, DRAW_BASE), map(parameter, inputs[1:]), strict=True):
                    word(which).store(word(which).load(step.dtype, parameter(inputs[0]) != 0) + step)

        return self.program("replay", LaunchList.of(upkeep.task("move the bases", 1, build)), inputs)

    def run(self, program: Program, inputs: Inputs = (), source: Source | None = None) -> None:
        if self.recorder:
            self.recorder.note(program, inputs, source)
        self.queue.submit(program, inputs)
        if self.options.debug and self.queue.is_unchecked:
            self.queue.collect()

    def results(self, cells: Struct, kernel: str) -> tuple[Any, ...]:
        """The first shared cells, once the latest launch is over."""
        if self.recorder:
            self.recorder.refuse(f"reads the result of `{kernel}`")
        if self.trace.is_on:
            with self.trace.wait(f"the result of {kernel}"):
                return cells.unpack_from(self.queue.collect(cells.size // 8).data)
        return cells.unpack_from(
            self.reports.results if self.backend.on_host else self.queue.collect(cells.size // 8).data
        )

    def sync(self) -> None:
        self.memory.wait_for_borrowers()
        if self.queue.is_unchecked:
            self.queue.collect()

    def before_reading(self, what: str = "data") -> None:
        if self.recorder:
            self.recorder.refuse(f"reads {what} back")
        self.sync()

    def upload(self, address: int, array: NDArray[Any]) -> None:
        if self.recorder:
            self.recorder.refuse("copies data from the host")
        with self.trace.wait("a copy to the device", array.nbytes):
            self.sync()
            if array.size:
                self.backend.upload(address, array)
                self.memory.wait_for_borrowers()

    def download(self, address: int, array: NDArray[Any]) -> None:
        with self.trace.wait("a copy to the host", array.nbytes):
            self.before_reading()
            if array.size:
                self.backend.download(address, array)

    def allocate(self, buffer: Buffer, size: int) -> None:
        try:
            self.memory.allocate(buffer, size)
        except OutOfMemoryError:
            self.queue.settle()  # What was dropped may still be waiting to go back.
            self.memory.allocate(buffer, size)

    def zero(self, buffer: Buffer) -> None:
        if self.recorder:
            self.recorder.refuse("clears gradients")
        self.queue.settle_if_needed()
        self.memory.zero(self.memory.address(buffer), self.memory.sizes[buffer])

    def release(self, *buffers: Buffer) -> None:
        self.queue.when_settled(lambda: self.memory.release(*buffers))

    def open_tree(self, layout: TreeLayout) -> None:
        for level in [*layout.root.children, *(pool.level for pool in layout.pools)]:
            size = level.cell_bytes if level.pooled else level.container_bytes()
            if size > self.backend.total_memory:
                raise OutOfMemoryError(
                    f"a {level.kind} node needs {size:,} bytes in one piece, and the device has "
                    f"{self.backend.total_memory:,}; split it with a `pointer` node"
                )
        if self.pools.limit:
            self.queue.settle_if_needed()
        for top in layout.root.children:
            self.allocate(top.home.data, top.container_bytes())
        for pool in layout.pools:
            self.pools.open(pool)
            self.queue.forecast.know(pool, 0)
        self.queue.forecast.blank.update(upkeep.blank_after_clearing(layout.root))

    def close_tree(self, layout: TreeLayout) -> None:
        def release() -> None:
            self.queue.forecast.blank.difference_update(upkeep.blank_after_clearing(layout.root))
            for pool in layout.pools:
                self.pools.close(pool)
                self.queue.forecast.drop(pool)
                self.queue.ordering.sorters.pop(pool, None)
            self.memory.release(*(top.home.data for top in layout.root.children))

        self._clearers.pop(layout, None)
        self.queue.when_settled(release)

    def clear(self, level: Level) -> None:
        """Deactivates everything at and below a level."""
        if self.tape:
            return self.tape.clear(level)  # type: ignore[no-any-return]
        programs = self._clearers.setdefault(level.layout, {})
        if level not in programs:
            if not (tasks := upkeep.clear(level, self.backend.schedule)):
                return
            last = Launch.of(tasks[-1], level.pools(), upkeep.blank_after_clearing(level))
            programs[level] = self.program("deactivate_all", LaunchList((*map(Launch.of, tasks[:-1]), last)))
        self.run(programs[level])
