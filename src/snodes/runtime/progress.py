"""Says that a kernel is being compiled, once that has taken long enough to look like a hang."""

import contextlib
import threading
from collections.abc import Iterator

from snodes.runtime.logs import notice

PATIENCE = 2.0
"""In seconds."""
_timers: list[threading.Timer] = []


@contextlib.contextmanager
def compiling(name: str) -> Iterator[None]:
    """Whoever enters it holds the lock. Within another, it adds nothing."""
    if _timers:
        yield
        return
    _timers.append(timer := threading.Timer(PATIENCE, notice, [f"compiling `{name}`..."]))
    try:
        timer.daemon = True
        with contextlib.suppress(RuntimeError):  # The system grants no more threads.
            timer.start()
        yield
    finally:
        _timers.clear()
        timer.cancel()
        if timer.is_alive():
            timer.join(0.1)  # No longer, because a finaliser on that thread may be waiting for the lock.
