"""Keeps the memory of a few dropped arrays for the next ones.

Fresh memory is slow: a CPU faults on each of its pages, and a GPU's driver takes far longer than a launch.
"""

from snodes.errors import OutOfMemoryError
from snodes.host import keep_heap
from snodes.ir.optimisations import applies, enabled
from snodes.runtime.backend import Backend

MOST_BYTES, _MOST_PIECES = 32 << 20, 64


class Spares:
    """A finaliser may give memory back at any point of `take`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._sizes: dict[int, int] = {}
        """By address, of all that may come back."""
        self._idle: dict[int, int] = {}
        """The same for what has, oldest first."""
        if enabled("recycling"):
            keep_heap(MOST_BYTES)

    def take(self, size: int, may_come_back: bool) -> tuple[int, bool]:
        """An address, and whether it has been used before."""
        for address, room in self._idle.copy().items() if may_come_back else ():
            if size <= room <= size + size // 4 and self._idle.pop(address, 0):
                return address, applies("recycling")
        try:
            address = self._backend.allocate(size)
        except OutOfMemoryError:
            self.free_idle()
            address = self._backend.allocate(size)
        if may_come_back and size <= MOST_BYTES and enabled("recycling"):
            self._sizes[address] = size
        return address, False

    def give_back(self, address: int, may_be_reused: bool = True) -> None:
        if not may_be_reused or address not in self._sizes:
            self._sizes.pop(address, 0)
            return self._backend.free(address)
        self._backend.wait()  # A library that borrowed it may have work queued on another stream.
        self._idle[address] = self._sizes[address]
        self.free_idle(MOST_BYTES)

    def free_idle(self, keeping: int = 0) -> None:
        while sum((idle := self._idle.copy()).values()) > keeping or len(idle) > _MOST_PIECES:
            if self._idle.pop(oldest := next(iter(idle)), 0):
                self.give_back(oldest, may_be_reused=False)
