"""What the runtime asks of a back end.

A back end is a package with `create(arch, threads, device)`, a `TARGET` and a `print_module`.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from snodes.ir.nodes import Parameter, Target, Task

Arguments = ctypes.Array[ctypes.c_int64]
"""Eight bytes for each parameter. The first is a clock, which goes up by one after each task."""

HOST, CUDA, ROCM = (1, 0), 2, 10
"""DLPack's name for the host, and its numbers for the two kinds of GPU."""


class Executable(Protocol):
    def launch(self, first: int, stop: int) -> None:
        """Starts these tasks, in order and after all earlier work, with the arguments as they are now."""


class Backend(Protocol):
    target: Target
    identity: str
    """Everything besides the source that compiled code depends on."""
    description: str
    on_host: bool
    """Whether launches finish before they return, and addresses are the host's own.

    Such a back end's memory starts as zeros, and costs nothing until it is touched.
    """
    total_memory: int
    device: tuple[int, int]
    """The device's kind and number, as DLPack has them."""

    def source(self, tasks: Sequence[Task], parameters: Sequence[Parameter]) -> str: ...

    def compile(self, source: str) -> bytes: ...

    def load(self, binary: bytes) -> object:
        """A module, which the back end unloads when nothing refers to it."""

    def bind(self, module: Any, tasks: Sequence[Task], arguments: Arguments) -> Executable: ...

    def timed(self, work: Callable[[], None]) -> float:
        """The seconds that the device spends on what `work` launches."""

    def wait(self) -> None:
        """Waits for all the device's work, other libraries' too."""

    def allocate(self, size: int) -> int:
        """An address aligned to 256 bytes. Raises `OutOfMemoryError`."""

    def free(self, address: int) -> None:
        """Takes effect after the work that is queued."""

    def upload(self, address: int, array: NDArray[Any]) -> None: ...

    def download(self, address: int, array: NDArray[Any]) -> None:
        """Waits for the work that is queued."""
