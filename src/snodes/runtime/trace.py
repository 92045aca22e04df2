"""What happened when, under `init(kernel_profiler=True)`."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import FrameType
from typing import Any, Literal, NamedTuple

from snodes.ir.nodes import Task
from snodes.runtime.backend import Backend, Launcher

Kind = Literal["call", "loop", "compile", "wait", "growth"]


class Event(NamedTuple):
    kind: Kind
    name: str
    start: float
    seconds: float
    """On the device for a loop, and on the host for the others."""
    details: dict[str, Any]


def users_frame() -> FrameType:
    """The innermost one outside the library."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("snodes", "contextlib"):
        frame = frame.f_back
    return frame


class Trace:
    def __init__(self, backend: Backend, is_on: bool) -> None:
        self._backend, self.is_on = backend, is_on
        self.events: list[Event] = []

    def span(self, kind: Kind, name: str, **details: Any) -> AbstractContextManager[dict[str, Any]]:
        """Gives the details, to add to."""
        return self._span(kind, name, details) if self.is_on else nullcontext(details)

    @contextmanager
    def _span(self, kind: Kind, name: str, details: dict[str, Any]) -> Iterator[dict[str, Any]]:
        began = time.perf_counter()
        try:
            yield details
        finally:
            self.events.append(Event(kind, name, began, time.perf_counter() - began, details))

    def wait(self, reason: str, size: int = 0) -> AbstractContextManager[object]:
        """For a place where the host would wait for a GPU, with or without the profiler."""
        if not self.is_on:
            return nullcontext()
        frame = users_frame()
        return self._span(
            "wait", reason, {"file": frame.f_code.co_filename, "line": frame.f_lineno, "bytes": size}
        )

    @contextmanager
    def call(self, name: str) -> Iterator[None]:
        first = len(self.events)
        with self._span("call", name, {}) as details:
            try:
                yield
            finally:
                details["on_device"] = sum(
                    event.seconds for event in self.events[first:] if event.kind == "loop"
                )

    def timing(self, kernel: str, tasks: Sequence[Task], launcher: Launcher) -> Launcher:
        """Launches one task at a time, and waits for each."""

        def launch(first: int, stop: int) -> None:
            for number, task in enumerate(tasks[first:stop], first):
                began = time.perf_counter()
                seconds = self._backend.timed(lambda n=number: launcher(n, n + 1))  # type: ignore[misc]
                where = {"file": task.span.file, "line": task.span.line} if task.span else {}
                details = {"kernel": kernel, "number": number, **where}
                self.events.append(Event("loop", task.name, began, seconds, details))

        return launch if self.is_on else launcher
