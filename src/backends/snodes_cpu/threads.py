"""The process's worker threads. Each stays inside a native loop of `sharing.py`, without the GIL."""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import llvmlite.binding as llvm

from snodes_cpu import compiler, sharing

_STACK_BYTES = 8 << 20
"""Tasks keep their tiles and tables on the stack, so a small default will not do."""
_SEAT_BYTES = 8 * sharing.SEAT_WORDS


class Pool:
    """Only one thread at a time may use it, which the runtime's lock sees to."""

    def __init__(self) -> None:
        # These loops mostly wait, so optimising them would only delay the first kernel.
        self._engine = compiler.load(compiler.compile_text(sharing.source(), optimise=False))
        self.run: Callable[[int, int, int, int, int], int] = self._function("run", 5, ctypes.c_int64)
        self._work, self._dismiss = self._function("work", 3), self._function("dismiss", 1)
        self._make_bell = self._function("make_bell", 1)
        self._make_bell(self._engine.get_global_value_address("callers_bell"))
        self._seats, self._workers = (
            ctypes.c_int64.from_address(self._engine.get_global_value_address(name))
            for name in ("seats", "workers")
        )
        self._memory = (ctypes.c_char * 0)()
        self._started: list[threading.Thread] = []
        self.threads = 1
        """How many were last asked for, the caller included."""

    def _function(self, name: str, arguments: int, result: Any = None) -> Any:
        kind = ctypes.CFUNCTYPE(result, *[ctypes.c_void_p] * arguments)
        return kind(self._engine.get_function_address(name))

    def _addresses(self) -> range:
        start = ctypes.addressof(self._memory)
        return range(start, start + len(self._memory), _SEAT_BYTES)

    def dismiss(self) -> None:
        self.threads, self._workers.value = 1, 0
        for seat in self._addresses():
            self._dismiss(seat)
        while self._started:
            self._started.pop().join()

    def resize(self, threads: int) -> None:
        self.dismiss()
        memory = (ctypes.c_char * (_SEAT_BYTES * (threads - 1)))()
        for offset in range(0, len(memory), _SEAT_BYTES):
            self._make_bell(ctypes.addressof(memory) + offset)
        self._memory, self._seats.value = memory, ctypes.addressof(memory)
        usual = threading.stack_size(_STACK_BYTES)
        try:
            with contextlib.suppress(RuntimeError):  # The system grants no more threads, so fewer will do.
                for seat in self._addresses():
                    self._start(seat)
        finally:
            threading.stack_size(usual)
        self.threads, self._workers.value = threads, len(self._started)

    def _start(self, seat: int) -> None:
        # The thread holds the seats' memory, in case Ctrl-C keeps it from being joined.
        given = seat, self._memory, len(self._addresses())
        thread = threading.Thread(target=self._work, args=given, name="snodes worker", daemon=True)
        thread.start()
        self._started.append(thread)


@functools.cache
def pool() -> Pool:
    return Pool()


@contextlib.contextmanager
def ready_to_fork() -> Iterator[None]:
    """No worker exists and no thread is inside LLVM. Afterwards, each process starts the workers it needs."""
    if pool.cache_info().currsize:
        pool().dismiss()
    with llvm.ffi.lib._lock:
        yield
