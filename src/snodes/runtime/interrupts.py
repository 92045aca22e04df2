"""Holds Ctrl-C back while a tree is between two consistent states."""

import _signal as signal  # type: ignore[import-not-found]  # The wrapper costs more than a launch.
import threading
from typing import Any


class _Uninterrupted:
    """A context that may be nested. Whoever enters it holds the lock."""

    def __init__(self) -> None:
        self._depth = 0
        self._handler: Any = None
        self._pending: tuple[Any, ...] = ()

    def _note(self, *details: Any) -> None:
        self._pending = details

    def __enter__(self) -> None:
        if not self._depth and threading.current_thread() is threading.main_thread():
            handler = signal.getsignal(signal.SIGINT)
            if callable(handler):
                signal.signal(signal.SIGINT, self._note)
                self._handler = handler
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth and self._handler:
            handler, self._handler = self._handler, None
            try:
                signal.signal(signal.SIGINT, handler)
            finally:
                pending, self._pending = self._pending, ()
            if pending:
                handler(*pending)


uninterrupted = _Uninterrupted()
