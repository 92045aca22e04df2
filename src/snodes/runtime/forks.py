"""Lets a process fork. A child has only the thread that forked, so no other may be in mid-change."""

import contextlib
import os
import sys
from collections import defaultdict
from typing import NoReturn

from snodes.errors import BackendError
from snodes.runtime.session import LOCK, Session

_held: list[contextlib.ExitStack] = []
_inherited: list[Session] = []
"""A parent's GPU sessions. Dropping one would ask the driver to unload its modules."""


def _hold() -> None:
    """Waits for the kernel or the compilation that another thread may be in."""
    while True:
        with contextlib.suppress(KeyboardInterrupt):  # Python would ignore it here, and fork at once.
            LOCK.acquire()
            break
    _held.append(held := contextlib.ExitStack())
    held.callback(LOCK.release)
    # The back end has no hook of its own, because that would run first, without the lock.
    if threads := sys.modules.get("snodes_cpu.threads"):
        held.enter_context(threads.ready_to_fork())


def _release() -> None:
    _held.pop().close()


def _refuse(*_: object) -> NoReturn:
    raise BackendError(
        "a forked process cannot use its parent's GPU; start it with "
        '`multiprocessing.get_context("spawn")`, or call `sn.init(sn.cpu)` in it'
    )


def _cut_off(session: Session) -> None:
    """A GPU's driver does not survive a fork, and may hang if it is called."""
    _inherited.append(session)
    refused = dict.fromkeys(("compile", "load", "bind", "timed", "allocate", "upload", "download"), _refuse)
    vars(session.backend).update(refused, free=lambda address: None, wait=lambda: None)
    vars(session.memory).pop("_mover", None)
    session.unchecked = False
    session.timings = defaultdict(list)  # Programs that are already bound now launch through `timed`.


def _start_child() -> None:
    _release()
    if Session.current and not Session.current.backend.on_host:
        _cut_off(Session.current)


os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_start_child)
