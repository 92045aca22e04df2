"""What the runtime asks of a back end.

A back end is a package with `create(arch, threads, device)`, a `SCHEDULE` and a `print_module`.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from snodes.ir.nodes import Parameter, Task
from snodes.ir.schedule import Schedule

Arguments = ctypes.Array[ctypes.c_int64]
"""Eight bytes for each parameter. The first is the time."""

HOST, CUDA, ROCM = (1, 0), 2, 10
"""DLPack's name for the host, and its numbers for the two kinds of GPU."""


def address_of(array: NDArray[Any]) -> int:
    """`array.ctypes` costs as much as a launch."""
    if array.flags.writeable and array.size:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    return int(array.ctypes.data)


class Step(NamedTuple):
    """One task of a module, which has at most so many groups, with its arguments."""

    module: Any
    number: int
    task: Task
    groups: int
    arguments: Arguments


Launcher = Callable[[int, int], object]
"""Starts the steps from `first` up to `stop`, in order and after all earlier work."""


class Backend(Protocol):
    schedule: Schedule
    identity: str
    """Everything besides the source that compiled code depends on."""
    description: str
    on_host: bool
    """Whether launches finish before they return, and addresses are the host's own.

    Such a back end's memory starts as zeros.
    """
    remaps: bool
    """Whether memory costs nothing until it is touched, and `reallocate` works."""
    total_memory: int
    device: tuple[int, int]
    """The device's kind and number, as DLPack has them."""
    changes: int
    """Unless it is `on_host`, this goes up with every launch and upload."""

    def source(self, tasks: Sequence[Task], parameters: Sequence[Parameter]) -> str: ...

    def shares_out(self, task: Task) -> bool:
        """Whether its groups may ever be worth more than one team."""

    def compile(self, source: str) -> bytes: ...

    def load(self, binary: bytes) -> object:
        """A module, which the back end unloads when nothing refers to it."""

    def bind(self, steps: Sequence[Step]) -> Launcher:
        """Each launch takes the arguments as they are then, and adds `TICKS` to their time."""

    def bind_serial(self, step: Step) -> Callable[[], object]:
        """As `bind`, but quicker, for a brief task that has no groups. Its time stays as it is."""

    def chain(self, steps: Sequence[Step], halt: int) -> Callable[[int], object]:
        """A function that starts all the steps so many times, with no Python in between.

        Their arguments never change. It may stop early once the word at the address `halt` is not zero.
        """

    def timed(self, work: Callable[[], object]) -> float:
        """The seconds that the device spends on what `work` launches."""

    def wait(self) -> None:
        """Waits for all the device's work, other libraries' too."""

    def allocate(self, size: int) -> int:
        """An address aligned to 256 bytes. Raises `OutOfMemoryError`."""

    def reallocate(self, address: int, size: int) -> int:
        """The same memory with a new size, perhaps at another address. Nothing is copied."""

    def free(self, address: int) -> None:
        """Takes effect after the work that is queued."""

    def upload(self, address: int, array: NDArray[Any]) -> None: ...

    def download(self, address: int, array: NDArray[Any]) -> None:
        """Waits for the work that is queued."""

    def is_plain(self, address: int) -> bool:
        """Whether kernels can work in another library's memory there, which it says is on this device."""

    def peek(self, address: int, size: int) -> int:
        """Where on the host these bytes, up to 4096, will be, from the next download until the next peek."""
