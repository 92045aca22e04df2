"""The GPU back end: one HIP C++ printer, run by a HIP driver on AMD cards and a CUDA driver on NVIDIA's."""

from __future__ import annotations

import functools
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from snodes.errors import BackendError
from snodes.ir.nodes import TICKS, Parameter, Task
from snodes.ir.optimisations import applies, enabled
from snodes.ir.schedule import Schedule
from snodes.runtime.backend import Launcher, Step, address_of
from snodes.runtime.interrupts import uninterrupted
from snodes_gpu.driver import Driver, Kernel
from snodes_gpu.pinned import PIECE_BYTES, SMALL_BYTES, Copier
from snodes_gpu.printer import print_module

SCHEDULE = Schedule(
    team=128, lockstep=False, scratch_bytes=44 << 10, estimates=True, enough_batches=256, scan_run=32
)
_THREADS_A_PROCESSOR = 32768
"""Many times what fits at once, so that the hardware evens out the groups, and few teams end alone."""
_THREADS_IF_COSTLY = 8192
"""For teams that end by adding up their totals, or that may have no group: even those take 0.7 ns each."""
_THREADS_WITH_HISTOGRAMS = 4096
"""For teams that each fill and flush a copy of a field."""
_LOOSE_BOUND = 1 << 22
"""So many groups are likely to be only the most that the count's type allows."""
_LONGEST_GRAPH = 256
"""A short step is repeated within one graph, up to this many launches, since each graph costs a start."""
USES_BEFORE_A_GRAPH = 16
"""Making one takes as long as it saves in some dozens of uses."""


def create(arch: str, threads: int | None, device: int) -> GpuBackend:
    if arch == "hip":
        from snodes_gpu.hip import HipDriver

        return GpuBackend(HipDriver(device))
    from snodes_gpu.cuda import CudaDriver

    try:
        return GpuBackend(CudaDriver(device))
    except BackendError:
        raise
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[0]
        raise BackendError(f"NVIDIA's driver or NVRTC cannot be loaded; install them ({cause})") from None


class _Module:
    def __init__(self, driver: Driver, binary: bytes) -> None:
        """HIP keeps the binary's address, so that must last until the module is unloaded."""
        self.handle = handle = driver.load(binary)
        weakref.finalize(self, lambda _keeps: driver.unload(handle), binary).atexit = False


class _Graph:
    """Launches that the driver starts together. It keeps their modules."""

    def __init__(self, driver: Driver, kernels: Sequence[Kernel], steps: Sequence[Step]) -> None:
        self.handle, self._steps = driver.make_graph(kernels), steps
        weakref.finalize(self, driver.destroy_graph, self.handle).atexit = False


class GpuBackend:
    schedule = SCHEDULE
    on_host = remaps = False

    def __init__(self, driver: Driver) -> None:
        self._driver, self._copier, self.device = driver, Copier(driver), driver.device
        self.identity, self.description, self.total_memory = driver.identity, driver.name, driver.total_memory
        self.changes = 0

    def source(self, tasks: Sequence[Task], parameters: Sequence[Parameter]) -> str:
        return print_module(tasks, parameters)

    def shares_out(self, task: Task) -> bool:
        return True

    def compile(self, source: str) -> bytes:
        return self._driver.compile(source)

    def load(self, binary: bytes) -> object:
        return _Module(self._driver, binary)

    def _kernel(self, step: Step) -> Kernel:
        team = step.task.team
        is_costly = step.task.has_totals or step.groups >= _LOOSE_BOUND
        threads = _THREADS_IF_COSTLY if is_costly else _THREADS_A_PROCESSOR
        threads = _THREADS_WITH_HISTOGRAMS if step.task.has_histograms else threads
        grid = max(min(step.groups, self._driver.processors * threads // max(team, 128)), 1)
        return Kernel(step.module.handle, f"task{step.number}", grid, team, step.arguments)

    def bind(self, steps: Sequence[Step]) -> Launcher:
        kernels = [self._kernel(step) for step in steps]
        launchers = [(self._driver.launcher(kernel), kernel.arguments) for kernel in kernels]
        uses, graphs = Counter[tuple[int, int]](), dict[tuple[int, int], Callable[[], None]]()

        def launch(first: int, stop: int, _keeps: object = steps) -> None:
            self.changes += 1
            if stop - first == 1:
                start, arguments = launchers[first]
                start()
                arguments[0] += TICKS
            elif graph := graphs.get((first, stop)):
                graph()
            else:
                with uninterrupted:
                    for start, arguments in launchers[first:stop]:
                        start()
                        arguments[0] += TICKS
                uses[first, stop] += 1
                is_due = stop > first and uses[first, stop] == USES_BEFORE_A_GRAPH and enabled("graphs")
                if is_due and (graph := self._driver.joint_launcher(kernels[first:stop], TICKS)):
                    applies("graphs")
                    graphs[first, stop] = graph

        return launch

    def bind_serial(self, step: Step) -> Callable[[], object]:
        start = self._driver.launcher(self._kernel(step))

        def launch() -> None:
            self.changes += 1
            start()

        return launch

    def chain(self, steps: Sequence[Step], halt: int) -> Callable[[int], object]:
        kernels, many = [self._kernel(step) for step in steps], max(_LONGEST_GRAPH // len(steps), 1)
        graph = functools.cache(lambda repeats: _Graph(self._driver, kernels * repeats, steps))

        def run(repeats: int) -> None:
            self.changes += 1
            long, short = divmod(repeats, many)
            for size in [many] * long + [1] * short:
                self._driver.launch_graph(graph(size).handle)

        return run

    def timed(self, work: Callable[[], object]) -> float:
        return self._driver.timed(work)

    def wait(self) -> None:
        self._driver.wait()

    def allocate(self, size: int) -> int:
        return self._driver.allocate(size)

    def reallocate(self, address: int, size: int) -> int:
        raise NotImplementedError

    def free(self, address: int) -> None:
        self._driver.free(address)

    def upload(self, address: int, array: NDArray[Any]) -> None:
        self.changes += 1
        mover = self._copier if array.nbytes > PIECE_BYTES else self._driver
        mover.upload(address, address_of(array), array.nbytes)

    def download(self, address: int, array: NDArray[Any]) -> None:
        if array.nbytes <= SMALL_BYTES:
            self._copier.download_small(address_of(array), address, array.nbytes)
        else:
            mover = self._copier if array.nbytes > PIECE_BYTES else self._driver
            mover.download(address_of(array), address, array.nbytes)

    def is_plain(self, address: int) -> bool:
        return self._driver.is_plain(address)

    def peek(self, address: int, size: int) -> int:
        return self._copier.peek(address, size)
