"""Lets a process fork. A child has only the thread that forked, so no other may be in mid-change."""

import contextlib
import sys
from typing import NoReturn

from snodes import host
from snodes.errors import BackendError
from snodes.runtime.device import Device
from snodes.runtime.session import LOCK

_held: list[contextlib.ExitStack] = []
_inherited: list[Device] = []
"""A parent's GPU devices. Dropping one would ask the driver to unload its modules."""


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


def _cut_off(device: Device) -> None:
    """A GPU's driver does not survive a fork, and may hang if it is called."""
    _inherited.append(device)
    calls = (
        "compile",
        "load",
        "bind",
        "bind_serial",
        "chain",
        "timed",
        "allocate",
        "upload",
        "download",
        "peek",
    )
    vars(device.backend).update(dict.fromkeys(calls, _refuse), free=lambda address: None, wait=lambda: None)
    device.backend.changes += 1  # So that no read is answered from an earlier copy.
    vars(device.memory).pop("_mover", None)
    device.memory.is_cut_off, device.memory.epoch = True, device.memory.epoch + 1  # Programs now bind again.
    device.queue.abandon()


def _start_child() -> None:
    _release()
    if Device.current and not Device.current.backend.on_host:
        _cut_off(Device.current)


host.on_fork(_hold, _release, _start_child)
