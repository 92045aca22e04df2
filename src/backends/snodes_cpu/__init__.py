"""The CPU back end: vector LLVM IR, compiled by Numba's LLVM and run on Numba's threads."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numba
from numpy.typing import NDArray

from snodes.errors import OutOfMemoryError
from snodes.ir.nodes import Parameter, Target, Task
from snodes.runtime.backend import HOST, Arguments
from snodes_cpu.printer import may_be_shared, print_module

TARGET = Target(team=8, lockstep=True, scratch_bytes=96 << 10)
_TASK = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_NO_RESERVE = 0x4000 if os.uname().sysname == "Linux" else 0
_HUGE_PAGE = 2 << 20
_HUGE_LINES = 60_000
"""Past this, LLVM's good register allocator takes far more than linear time."""


def create(arch: str, threads: int | None, device: int) -> CpuBackend:
    return CpuBackend(threads)


@functools.cache
def _on_every_thread() -> Callable[[int, int, int, int], None]:
    """Loaded when first needed, since small programs never do."""
    from snodes_cpu.threads import on_every_thread

    return on_every_thread  # type: ignore[no-any-return]


@contextlib.contextmanager
def on_one_thread() -> Iterator[None]:
    _Executable.may_share = False
    try:
        yield
    finally:
        _Executable.may_share = True


class _Executable:
    may_share = True

    def __init__(self, engine: Any, count: int, arguments: Arguments, threads: int) -> None:
        self._engine, self._arguments, self._threads = engine, arguments, threads
        self._counter = (ctypes.c_int64 * 16)()  # It keeps a cache line to itself.
        self._addresses = ctypes.addressof(arguments), ctypes.addressof(self._counter) + 64
        addresses = [engine.get_function_address(f"task{number}") for number in range(count)]
        self._tasks = [(_TASK(address), address) for address in addresses]

    def launch(self, first: int, stop: int) -> None:
        arguments, counter = self._addresses
        for task, address in self._tasks[first:stop]:
            self._counter[8] = 0
            if task(arguments, counter, self._threads == 1 or not self.may_share):
                _on_every_thread()(address, arguments, counter, self._threads)
            self._arguments[0] += 1


class CpuBackend:
    target = TARGET
    on_host = True
    device = HOST

    def __init__(self, threads: int | None) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self._threads = min(threads or numba.config.NUMBA_NUM_THREADS, numba.config.NUMBA_NUM_THREADS)
        self._cpu, self._features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        self.identity = f"{llvmlite.__version__} {llvm.get_process_triple()} {self._cpu} {self._features}"
        self.description = f"{self._cpu}, {self._threads} threads"
        self.total_memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        self._maps: dict[int, mmap.mmap] = {}

    def _machine(self, effort: int = 2) -> Any:
        target = llvm.Target.from_triple(llvm.get_process_triple())
        # The JIT may put constants more than 2 GiB from their code, so the small code model will not do.
        return target.create_target_machine(
            self._cpu, self._features, opt=effort, reloc="static", codemodel="large", jit=True
        )

    def source(self, tasks: Sequence[Task], parameters: Sequence[Parameter]) -> str:
        return print_module(tasks, parameters)

    def compile(self, source: str) -> bytes:
        effort = 2 if source.count("\n") < _HUGE_LINES else 0
        machine, module = self._machine(effort), llvm.parse_assembly(source, llvm.create_context())
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
        builder = llvm.create_pass_builder(machine, options)
        builder.getModulePassManager().run(module, builder)
        return bytes(machine.emit_object(module))

    def load(self, binary: bytes) -> object:
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(binary))
        engine.finalize_object()
        return engine

    def bind(self, module: Any, tasks: Sequence[Task], arguments: Arguments) -> _Executable:
        if self._threads > 1 and any(map(may_be_shared, tasks)):
            _on_every_thread()
        return _Executable(module, len(tasks), arguments, self._threads)

    def timed(self, work: Callable[[], None]) -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    def wait(self) -> None:
        pass

    def allocate(self, size: int) -> int:
        try:
            memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
        except (OSError, OverflowError) as error:
            raise OutOfMemoryError(f"cannot reserve {size:,} bytes: {error}") from None
        if size > 2 * _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
            # Not at the start, so that a pool with few blocks stays small.
            with contextlib.suppress(OSError):
                memory.madvise(mmap.MADV_HUGEPAGE, _HUGE_PAGE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        self._maps[address] = memory
        return address

    def free(self, address: int) -> None:
        self._maps.pop(address).close()

    def upload(self, address: int, array: NDArray[Any]) -> None:
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, address: int, array: NDArray[Any]) -> None:
        ctypes.memmove(array.ctypes.data, address, array.nbytes)
