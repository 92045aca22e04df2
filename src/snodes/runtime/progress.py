"""Says that a kernel is being compiled, once that has taken long enough to look like a hang."""

import contextlib
import sys
import threading
from collections.abc import Iterator

PATIENCE = 2.0
"""In seconds."""
_timers: list[threading.Timer] = []


def _announce(name: str) -> None:
    # It is a whole line, with nothing that moves the cursor, so it reads the same in a log or a notebook.
    with contextlib.suppress(AttributeError, OSError, ValueError):  # There is no stream, or it is closed.
        sys.stderr.write(f"snodes: compiling `{name}`...\n")
        sys.stderr.flush()


@contextlib.contextmanager
def compiling(name: str) -> Iterator[None]:
    """Whoever enters it holds the lock. Within another, it adds nothing."""
    if _timers:
        yield
        return
    _timers.append(timer := threading.Timer(PATIENCE, _announce, [name]))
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
