"""The GPU back end: one HIP C++ printer, run by a HIP driver on AMD cards and a CUDA driver on NVIDIA's."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from snodes.errors import BackendError
from snodes.ir.nodes import Parameter, Target, Task, walk
from snodes.runtime.backend import Arguments
from snodes_gpu.driver import Driver
from snodes_gpu.printer import print_module

TARGET = Target(team=128, lockstep=False, scratch_bytes=40 << 10)
_THREADS_A_PROCESSOR = 8192
"""Several times what fits at once, so that the hardware evens out groups of unequal cost."""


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
        self.handle = driver.load(binary)
        weakref.finalize(self, driver.unload, self.handle).atexit = False


class _Executable:
    def __init__(self, module: _Module, launchers: list[Callable[[], None]], arguments: Arguments) -> None:
        self._module, self._launchers, self._arguments = module, launchers, arguments

    def launch(self, first: int, stop: int) -> None:
        for launch in self._launchers[first:stop]:
            launch()
            self._arguments[0] += 1


class GpuBackend:
    target = TARGET
    on_host = False

    def __init__(self, driver: Driver) -> None:
        self._driver, self.device = driver, driver.device
        self.identity, self.description, self.total_memory = driver.identity, driver.name, driver.total_memory

    def source(self, tasks: Sequence[Task], parameters: Sequence[Parameter]) -> str:
        return print_module(tasks, parameters)

    def compile(self, source: str) -> bytes:
        return self._driver.compile(source)

    def load(self, binary: bytes) -> object:
        return _Module(self._driver, binary)

    def _grid(self, task: Task) -> int:
        groups = next((op.args[0].high for op in walk(task.body) if op.code == "groups"), 1)
        return max(min(groups, self._driver.processors * _THREADS_A_PROCESSOR // max(task.team, 128)), 1)

    def bind(self, module: _Module, tasks: Sequence[Task], arguments: Arguments) -> _Executable:
        launchers = [
            self._driver.launcher(module.handle, f"task{number}", self._grid(task), task.team, arguments)
            for number, task in enumerate(tasks)
        ]
        return _Executable(module, launchers, arguments)

    def timed(self, work: Callable[[], None]) -> float:
        return self._driver.timed(work)

    def wait(self) -> None:
        self._driver.wait()

    def allocate(self, size: int) -> int:
        return self._driver.allocate(size)

    def free(self, address: int) -> None:
        self._driver.free(address)

    def upload(self, address: int, array: NDArray[Any]) -> None:
        self._driver.upload(address, array.ctypes.data, array.nbytes)

    def download(self, address: int, array: NDArray[Any]) -> None:
        self._driver.download(array.ctypes.data, address, array.nbytes)
