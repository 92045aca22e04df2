"""Reads the status block: raises what kernels reported, and prints what they printed."""

from __future__ import annotations

import ctypes
import sys
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from snodes.errors import RunError
from snodes.layout import status
from snodes.layout.status import LOG, STATUS, Message
from snodes.runtime.backend import Backend


def _render(message: Message, words: Iterator[np.int64]) -> str:
    def shown(hole: status.Hole) -> str:
        word = next(words)
        return format(
            float(word.view(np.float64)) if hole.dtype.is_float else hole.dtype.wrap(int(word)), hole.spec
        )

    return "".join(part if isinstance(part, str) else shown(part) for part in message.parts)


class Reports:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._messages: list[tuple[str, Message]] = []
        self._firsts: dict[tuple[str, tuple[Message, ...]], int] = {}
        self.head = (ctypes.c_int64 * 3).from_address(int(STATUS.value)) if backend.on_host else None
        """On the host, the words that say whether there is anything to collect."""

    def register(self, kernel: str, messages: Sequence[Message]) -> int:
        """The number of the first of a program's messages."""
        key = (kernel, tuple(messages))
        if key not in self._firsts:
            self._firsts[key] = len(self._messages)
            self._messages += [(kernel, message) for message in messages]
        return self._firsts[key]

    def read(self, results: int = 0) -> NDArray[np.int64]:
        words = np.empty(status.SHARED // 8 + results, np.int64)
        self._backend.download(int(STATUS.value), words)
        return words

    def error_in(self, words: NDArray[np.int64]) -> RunError | None:
        if not words[status.ERROR_CLOCK // 8]:
            return None
        kernel, message = self._messages[int(words[status.ERROR_MESSAGE // 8])]
        assert message.error is not None
        text = f"in {kernel}: {_render(message, iter(words[status.ERROR_VALUES // 8 :]))}"
        return message.error(f"{text}\n{message.span.quote()}" if message.span else text)

    def collect(self, results: int = 0) -> NDArray[np.int64]:
        """Waits for every launch, and gives the first shared cells."""
        words = self.read(results)
        logged, error = words.item(status.LOG_LENGTH // 8), self.error_in(words)
        if logged or error:
            self._backend.upload(int(STATUS.value), np.zeros(status.ERROR_VALUES // 8, np.int64))
        if logged:
            self._print(logged)
        if error:
            raise error
        return words[status.SHARED // 8 :]

    def _print(self, logged: int) -> None:
        log = np.empty(min(logged, status.LOG_WORDS), np.int64)
        self._backend.download(int(LOG.value), log)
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
