"""Gives buffers their device memory, and zeroes and copies it."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cached_property

from snodes.ir.nodes import PADDING, Parameter, Task
from snodes.ir.statements import Pointer, parameter
from snodes.ir.types import i64, pointer, u64
from snodes.ir.values import constant
from snodes.layout import upkeep
from snodes.layout.pool import CLOCK, Buffer, Pool, round_up
from snodes.passes.merge import merge_accesses
from snodes.runtime.backend import Arguments, Backend, Executable

_PIECE = 16
_TO, _FROM, _PIECES = Parameter("to", pointer), Parameter("from", pointer), Parameter("pieces", i64)

Link = Callable[[list[Task], list[Parameter], Arguments], Executable]


class Memory:
    def __init__(self, backend: Backend, link: Link) -> None:
        self._backend, self._link = backend, link
        self._arguments = (ctypes.c_int64 * 4)()
        self.epoch = 0
        """Goes up whenever an address or a capacity changes."""
        self.pools: set[Pool] = set()
        self.pool_bytes = 0
        self.bytes = 0
        """In all buffers."""

    def allocate(self, buffer: Buffer, size: int, zeroed: bool = True) -> None:
        """Replaces the buffer's memory. If that fails, it keeps what it had."""
        self.resize(buffer, size, keep=0, zeroed=zeroed)

    def resize(self, buffer: Buffer, size: int, keep: int, zeroed: bool = True) -> None:
        size, keep = round_up(max(size, 1), _PIECE), round_up(keep, _PIECE)
        address = self._backend.allocate(size + PADDING)
        self.bytes += size
        self.copy(address, int(buffer.value), keep)
        if zeroed and not self._backend.on_host:
            self.zero(address + keep, size - keep)
        self.release(buffer)
        buffer.value, buffer.size = address, size
        self.epoch += 1

    def ensure(self, buffer: Buffer, size: int) -> None:
        """Makes room in a buffer whose contents no longer matter."""
        if buffer.size < size or not buffer.size:
            self.release(buffer)
            self.allocate(buffer, size + size // 8, zeroed=False)

    def release(self, *buffers: Buffer) -> None:
        for buffer in buffers:
            if buffer.size:
                self.bytes -= buffer.size
                address, buffer.value, buffer.size = int(buffer.value), 0, 0
                self.epoch += 1
                self._backend.free(address)

    def zero(self, address: int, size: int) -> None:
        if self._backend.on_host:
            ctypes.memset(address, 0, size)
        else:
            self._move(0, address, 0, size)

    def copy(self, destination: int, source: int, size: int) -> None:
        """On a GPU, both addresses are multiples of 16, and the size is rounded up to one."""
        if self._backend.on_host:
            ctypes.memmove(destination, source, size)
        else:
            self._move(1, destination, source, size)

    def _move(self, task: int, destination: int, source: int, size: int) -> None:
        if size:
            self._arguments[1:] = [destination, source, -(-size // _PIECE)]
            self._mover.launch(task, task + 1)

    @cached_property
    def _mover(self) -> Executable:
        def mover(copies: bool) -> Task:
            def build() -> None:
                with upkeep.spread(self._backend.target, parameter(_PIECES)) as piece:
                    source, destination = (Pointer(each.op).at(piece, _PIECE) for each in (_FROM, _TO))
                    words = [
                        (source + at).load(u64, region=_FROM) if copies else constant(u64, 0) for at in (0, 8)
                    ]
                    for at, word in zip((0, 8), words, strict=True):
                        (destination + at).store(word, region=_TO)

            task = upkeep.task("copy" if copies else "zero", self._backend.target.team, build)
            merge_accesses(task.body)
            return task

        return self._link([mover(False), mover(True)], [CLOCK, _TO, _FROM, _PIECES], self._arguments)
