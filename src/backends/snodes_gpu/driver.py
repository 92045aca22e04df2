"""What the GPU back end asks of a vendor's runtime."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from snodes.errors import BackendError
from snodes.runtime.backend import Arguments


def check_device(device: int, count: int) -> None:
    if device >= count:
        raise BackendError(f"there is no device {device}: {count} can be seen, numbered from 0")


@contextmanager
def no_finalisers() -> Iterator[None]:
    """Freeing memory waits for the device, and a wait would end a capture."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


class Kernel(NamedTuple):
    module: object
    symbol: str
    grid: int
    team: int
    arguments: Arguments


class Driver(Protocol):
    name: str
    identity: str
    """The compiler's version and options, with the exact target."""
    processors: int
    total_memory: int
    device: tuple[int, int]

    def is_plain(self, address: int) -> bool: ...

    def compile(self, source: str) -> bytes: ...

    def load(self, binary: bytes) -> object: ...

    def unload(self, module: object) -> None: ...

    def launcher(self, kernel: Kernel) -> Callable[[], None]:
        """A function that queues the kernel, with a copy of the arguments as they are when it is called."""

    def joint_launcher(self, kernels: Sequence[Kernel], ticks: int) -> Callable[[], None] | None:
        """As `launcher` for each in turn, adding `ticks` to its first argument, if it knows a quicker way."""

    def make_graph(self, kernels: Sequence[Kernel]) -> object:
        """The kernels one after another, with their arguments as they are now."""

    def launch_graph(self, graph: object) -> None: ...

    def destroy_graph(self, graph: object) -> None: ...

    def timed(self, work: Callable[[], object]) -> float:
        """The seconds between events recorded before and after the work."""

    def wait(self) -> None: ...

    def allocate(self, size: int) -> int: ...

    def free(self, address: int) -> None: ...

    def allocate_pinned(self, size: int) -> int:
        """Memory of the host's that the GPU can copy to and from directly."""

    def free_pinned(self, address: int) -> None: ...

    def upload(self, address: int, source: int, size: int) -> None:
        """Any thread may copy, and the source may change as soon as this returns."""

    def download(self, destination: int, address: int, size: int) -> None: ...

    def start_download(self, destination: int, address: int, size: int) -> None:
        """To pinned memory, in its turn."""
