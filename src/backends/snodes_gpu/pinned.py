"""Copies between the host and a GPU.

A GPU reaches only *pinned* memory, which the system never moves. Given any other, a driver copies through a
pinned buffer on one thread, which is several times slower than the bus. Here each of several threads has a
buffer of its own and takes the next piece, so that the bus moves one piece while the host copies others.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import threading
import weakref
from collections.abc import Callable

from snodes.runtime.interrupts import uninterrupted
from snodes_gpu.driver import Driver, no_finalisers

PIECE_BYTES, SMALL_BYTES = 2 << 20, 4096
_MOST_THREADS = 8


def _free(driver: Driver, buffers: list[int], owner: int) -> None:
    while buffers and os.getpid() == owner:  # A forked child must not call the driver.
        driver.free_pinned(buffers.pop())


class Copier:
    """Its copies follow the work that is queued, and are over when they return."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self._buffers = driver, list[int]()
        self._small = list[int]()
        """One buffer, whose first half is for `download_small` and whose second for `peek`."""
        weakref.finalize(self, _free, driver, self._small, os.getpid()).atexit = False
        self._threads = min(os.cpu_count() or 1, _MOST_THREADS)
        weakref.finalize(self, _free, driver, self._buffers, os.getpid()).atexit = False

    def upload(self, address: int, source: int, size: int) -> None:
        def move(buffer: int, start: int, count: int) -> None:
            ctypes.memmove(buffer, source + start, count)
            self._driver.upload(address + start, buffer, count)

        self._share_out(move, size)

    def download(self, destination: int, address: int, size: int) -> None:
        def move(buffer: int, start: int, count: int) -> None:
            self._driver.download(buffer, address + start, count)
            ctypes.memmove(destination + start, buffer, count)

        self._share_out(move, size)

    def _small_buffer(self) -> int:
        if not self._small:
            self._small.append(self._driver.allocate_pinned(2 * SMALL_BYTES))
        return self._small[0]

    def download_small(self, destination: int, address: int, size: int) -> None:
        self._driver.download(buffer := self._small_buffer(), address, size)
        ctypes.memmove(destination, buffer, size)

    def peek(self, address: int, size: int) -> int:
        self._driver.start_download(buffer := self._small_buffer() + SMALL_BYTES, address, size)
        return buffer

    def _share_out(self, move: Callable[[int, int, int], None], size: int) -> None:
        starts, errors = list(range(0, size, PIECE_BYTES))[::-1], list[Exception]()

        def work(buffer: int) -> None:
            try:
                while not errors:
                    start = starts.pop()
                    move(buffer, start, min(PIECE_BYTES, size - start))
            except IndexError:
                pass
            except Exception as error:
                errors.append(error)

        count, helpers = min(self._threads, len(starts)), []
        while len(self._buffers) < count:
            self._buffers.append(self._driver.allocate_pinned(PIECE_BYTES))
        # A finaliser on a helper would wait for the lock that the caller holds.
        with uninterrupted, no_finalisers():
            with contextlib.suppress(RuntimeError):  # The system grants no more threads, so fewer will do.
                for buffer in self._buffers[1:count]:
                    (helper := threading.Thread(target=work, args=(buffer,), name="snodes copier")).start()
                    helpers.append(helper)
            work(self._buffers[0])
            for helper in helpers:
                helper.join()
        if errors:
            raise errors[0]
