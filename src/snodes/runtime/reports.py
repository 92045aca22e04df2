"""Reads the status block: raises what kernels reported, and prints what they printed."""

from __future__ import annotations

import ctypes
import sys
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from snodes.errors import OutOfMemoryError, RunError
from snodes.layout import status
from snodes.layout.status import FIRST_CELL, LOG, SHARED, SHARED_BYTES, STATUS, STATUS_WORDS, Message
from snodes.runtime.backend import Backend
from snodes.runtime.memory import Memory

Words = NDArray[np.int64]
FIRST_RESULT = STATUS_WORDS + FIRST_CELL // 8
_LOG_LENGTH = STATUS_WORDS


def _render(message: Message, words: Iterator[np.int64]) -> str:
    def shown(hole: status.Hole) -> str:
        word = next(words)
        return format(
            float(word.view(np.float64)) if hole.dtype.is_float else hole.dtype.wrap(int(word)), hole.spec
        )

    return "".join(part if isinstance(part, str) else shown(part) for part in message.parts)


class Reports:
    def __init__(self, backend: Backend, memory: Memory) -> None:
        self._backend, self._memory = backend, memory
        self._messages: list[tuple[str, Message]] = []
        self._firsts: dict[tuple[str, tuple[Message, ...]], int] = {}
        self._warned: set[int] = set()
        memory.allocate(STATUS, 8 * STATUS_WORDS + SHARED_BYTES)
        self.address = memory.address(STATUS)
        memory.settle(SHARED, self.address + 8 * STATUS_WORDS)
        memory.sizes[SHARED] = SHARED_BYTES
        self.head = (ctypes.c_int64 * STATUS_WORDS).from_address(self.address) if backend.on_host else None
        """On the host, the status itself."""
        self.results = (ctypes.c_char * (SHARED_BYTES - FIRST_CELL)).from_address(
            self.address + 8 * FIRST_RESULT
        )
        """On the host, the shared cells themselves."""

    def register(self, kernel: str, messages: Sequence[Message]) -> int:
        """The number of the first of a program's messages."""
        key = (kernel, tuple(messages))
        if key not in self._firsts:
            self._firsts[key] = len(self._messages)
            self._messages += [(kernel, message) for message in messages]
        return self._firsts[key]

    def read(self, results: int = 0) -> Words:
        """Waits for every launch. Gives the status, and the first shared cells."""
        words = np.empty(FIRST_RESULT + results, np.int64)
        self._backend.download(self.address, words)
        return words

    def resume(self, words: Words) -> None:
        """Forgets a halt and its error, because the launch will run again."""
        head = words[: status.WARNING].copy()
        head[[status.HALT, status.WANTING, status.ERROR]] = 0
        self._backend.upload(self.address, head)

    def deliver(self, words: Words) -> None:
        """Prints, warns and raises what the words tell of, and lets kernels run again."""
        self._backend.upload(self.address, np.zeros(_LOG_LENGTH + 1, np.int64))
        if logged := words.item(_LOG_LENGTH):
            self._print(logged)
        if words[status.HALT]:
            try:
                self._warn(words)
            finally:
                raise self._error(words)
        self._warn(words)

    def _error(self, words: Words) -> RunError:
        if not words[status.ERROR]:
            return OutOfMemoryError("there is no memory for a kernel's working space")
        kernel, message = self._messages[words.item(status.ERROR) - 1]
        assert message.error is not None
        text = f"in {kernel}: {_render(message, iter(words[status.ERROR_VALUES :]))}"
        return message.error(f"{text}\n{message.span.quote()}" if message.span else text)

    def _warn(self, words: Words) -> None:
        if (number := words.item(status.WARNING)) and number not in self._warned:
            self._warned.add(number)
            kernel, message = self._messages[number - 1]
            text = f"in {kernel}: {_render(message, iter(words[status.WARNING_VALUES :]))}"
            file, line = (message.span.file, message.span.line) if message.span else (kernel, 0)
            warnings.warn_explicit(f"{text}, on line {line}", RuntimeWarning, file, line)

    def _print(self, logged: int) -> None:
        log = np.empty(min(logged, status.LOG_WORDS), np.int64)
        self._backend.download(self._memory.address(LOG), log)
        words, lines = iter(log), []
        try:
            for number in words:
                lines.append(_render(self._messages[number][1], words))
        except (RuntimeError, StopIteration):  # The log ends within this line.
            pass
        sys.stdout.write("".join(lines))
        if logged > status.LOG_WORDS:
            warnings.warn(
                f"kernels printed more than {status.LOG_WORDS:,} values at once; the rest is lost",
                stacklevel=1,
            )
