"""The CPU back end: vector LLVM IR, compiled by llvmlite and run on a pool of threads."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from snodes import host
from snodes.errors import OutOfMemoryError
from snodes.ir.nodes import TICKS, Parameter, Task
from snodes.ir.schedule import Schedule
from snodes.runtime.backend import HOST, Launcher, Step, address_of
from snodes_cpu import compiler
from snodes_cpu.printer import may_be_shared, print_module
from snodes_cpu.threads import pool

SCHEDULE = Schedule(team=host.LANES, lockstep=True, scratch_bytes=96 << 10)
_ENTRY_BYTES = 16


def create(arch: str, threads: int | None, device: int) -> CpuBackend:
    return CpuBackend(threads)


@contextlib.contextmanager
def _reserving(size: int) -> Iterator[None]:
    try:
        yield
    except (OSError, OverflowError) as error:
        raise OutOfMemoryError(f"cannot reserve {size:,} bytes: {error}") from None


def _table(steps: Sequence[Step]) -> ctypes.Array[ctypes.c_int64]:
    rows = [(x.module.get_function_address(f"task{x.number}"), ctypes.addressof(x.arguments)) for x in steps]
    return (ctypes.c_int64 * (2 * len(rows)))(*(word for row in rows for word in row))


class CpuBackend:
    schedule = SCHEDULE
    on_host, changes = True, 0
    device = HOST

    def __init__(self, threads: int | None) -> None:
        self._threads, self._pool, self._may_share = host.count_threads(threads), pool(), False
        self.identity, self.total_memory = compiler.identity(), host.total_memory()
        self.description = f"{compiler.processor()[0]}, {self._threads} threads"
        if "-f16c" in compiler.processor()[1].split(","):
            self.schedule = self.schedule._replace(converts_halves=False)
        self.remaps = host.reserves_freely()
        self._maps: dict[int, mmap.mmap] = {}

    def source(self, tasks: Sequence[Task], parameters: Sequence[Parameter]) -> str:
        return print_module(tasks, parameters)

    def shares_out(self, task: Task) -> bool:
        return may_be_shared(task)

    def compile(self, source: str) -> bytes:
        return compiler.compile_text(source)

    def load(self, binary: bytes) -> object:
        return compiler.load(binary)

    def bind(self, steps: Sequence[Step]) -> Launcher:
        self._may_share = self._may_share or any(step.groups > 1 for step in steps)
        start, run = ctypes.addressof(table := _table(steps)), self.run

        def launch(first: int, stop: int, _keeps: object = (table, steps)) -> None:
            run(start + first * _ENTRY_BYTES, stop - first, 1, 0, TICKS)

        return launch

    def bind_serial(self, step: Step) -> Callable[[], object]:
        """It keeps the GIL, since letting go would cost more than the task."""
        task = ctypes.PYFUNCTYPE(None)(step.module.get_function_address(f"task{step.number}"))
        return functools.partial(task, ctypes.byref(step.arguments), None, None)

    def chain(self, steps: Sequence[Step], halt: int) -> Callable[[int], object]:
        table = _table(steps)
        return lambda repeats: self.run(ctypes.addressof(table), len(steps), repeats, halt)

    def run(self, entries: int, count: int, repeats: int, stop: int, ticks: int = 0) -> int:
        """Runs a table of tasks `repeats` times without the GIL, and gives how many times it did.

        `entries` is the address of `count` pairs of 64-bit words: a task, and the address of its arguments.
        Each task ends before the next begins, and then its time goes on by `ticks`.
        Between two repeats, and only there, the 64-bit word at the
        address `stop` is read, and ends the run unless it is zero. The caller holds the runtime's lock.
        """
        if self._may_share and self._pool.threads != self._threads:  # Small programs start no thread.
            self._pool.resize(self._threads)
        return self._pool.run(entries, count, repeats, stop, ticks)

    def timed(self, work: Callable[[], object]) -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    def wait(self) -> None:
        pass

    def allocate(self, size: int) -> int:
        with _reserving(size):
            return self._keep(host.reserve(size))

    def reallocate(self, address: int, size: int) -> int:
        with _reserving(size):
            host.remap(self._maps[address], size)
        return self._keep(self._maps.pop(address))

    def _keep(self, memory: mmap.mmap) -> int:
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        self._maps[address] = memory
        return address

    def free(self, address: int) -> None:
        self._maps.pop(address).close()

    def upload(self, address: int, array: NDArray[Any]) -> None:
        ctypes.memmove(address, address_of(array), array.nbytes)

    def is_plain(self, address: int) -> bool:
        return True

    def peek(self, address: int, size: int) -> int:
        return address

    def download(self, address: int, array: NDArray[Any]) -> None:
        ctypes.memmove(address_of(array), address, array.nbytes)
