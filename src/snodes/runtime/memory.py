"""Gives buffers their device memory, and zeroes and copies it."""

from __future__ import annotations

import ctypes
import weakref
from functools import cached_property

from snodes.ir.nodes import PADDING, Parameter, Task
from snodes.ir.statements import Pointer, parameter
from snodes.ir.types import Number, i64, pointer, u8, u64
from snodes.ir.values import constant
from snodes.layout import upkeep
from snodes.layout.buffers import Buffer, round_up
from snodes.layout.status import CLOCK, SHARED, Workspace
from snodes.passes.merge import merge_accesses
from snodes.runtime.backend import Backend, Launcher, Step
from snodes.runtime.linker import Linker
from snodes.runtime.spares import Spares

_PIECE = 16
_TO, _FROM, _PIECES = Parameter("to", pointer), Parameter("from", pointer), Parameter("pieces", i64)


class Loan:
    """While anything refers to this, a buffer's memory stays, though the buffer may be released."""


class Memory:
    def __init__(self, backend: Backend, linker: Linker) -> None:
        self._backend, self._linker, self._spares = backend, linker, Spares(backend)
        self._arguments = (ctypes.c_int64 * 4)()
        self.values: weakref.WeakKeyDictionary[Parameter, Number] = weakref.WeakKeyDictionary()
        """Each buffer's address, and the other values that launches share, such as capacities."""
        self.sizes: dict[Buffer, int] = {}
        """Of each buffer that has memory."""
        self.epoch = 0
        """Goes up whenever one of the values changes."""
        self.is_open, self.is_cut_off = True, False
        """False after `reset`, and true in a forked child of a process that uses a GPU."""
        self.pool_bytes = 0
        self.bytes = 0
        """In all buffers."""
        self.loans: dict[Buffer, weakref.ref[Loan]] = {}
        self.loans_made = 0
        self.other_streams: set[Buffer] = set()
        """The buffers that are lent to a stream that does not wait for ours."""

    def address(self, buffer: Buffer) -> int:
        return int(self.values[buffer])

    def holds(self, buffer: Buffer, address: int) -> bool:
        return buffer in self.sizes and 0 <= address - self.address(buffer) < self.sizes[buffer]

    def settle(self, name: Parameter, number: Number) -> None:
        """Gives a parameter its value for every launch from now on."""
        assert not isinstance(name, Buffer) or number % name.alignment == 0, name
        self.values[name] = number
        self.epoch += 1

    def allocate(self, buffer: Buffer, size: int, zeroed: bool = True) -> None:
        """Replaces the buffer's memory. If that fails, it keeps what it had."""
        self.resize(buffer, size, keep=0, zeroed=zeroed)

    def resize(self, buffer: Buffer, size: int, keep: int, zeroed: bool = True) -> None:
        """Past its first `keep` bytes, which stay, the buffer must hold only zeros."""
        size, keep = round_up(max(size, 1), _PIECE), round_up(keep, _PIECE)
        if keep and self._backend.remaps:
            address = self._backend.reallocate(self.address(buffer), size + PADDING)
            self.bytes -= self.sizes[buffer]
        else:
            address, is_used = self._spares.take(size + PADDING, buffer.is_short_lived)
            self.copy(address, int(self.values.get(buffer, 0)), keep)
            if zeroed and (is_used or not self._backend.on_host):
                self.zero(address + keep, size + _PIECE - keep)  # A workspace has a word past its end.
            self.release(buffer)
        self.bytes, self.sizes[buffer] = self.bytes + size, size
        self.settle(buffer, address)
        if isinstance(buffer, Workspace):
            self.settle(buffer.size, size)

    def release(self, *buffers: Buffer) -> None:
        for buffer in buffers:
            if size := self.sizes.pop(buffer, 0):
                address, self.bytes, self.epoch = (
                    int(self.values.pop(buffer)),
                    self.bytes - size,
                    self.epoch + 1,
                )
                if loan := self._loan(buffer):
                    weakref.finalize(loan, self._spares.give_back, address, False).atexit = False
                else:
                    self._spares.give_back(address)

    def close(self) -> None:
        del self.sizes[SHARED]  # It is a part of the status.
        self.release(*self.sizes)
        self._spares.free_idle()
        self.is_open, self.epoch = False, self.epoch + 1

    def _loan(self, buffer: Buffer) -> Loan | None:
        found = self.loans.get(buffer)
        return found() if found else None

    def lend(self, buffer: Buffer, to_other_stream: bool) -> Loan:
        def forget(_: object) -> None:
            self.loans.pop(buffer, None)
            self.other_streams.discard(buffer)

        self.loans_made += 1
        if (loan := self._loan(buffer)) is None:
            self.loans[buffer] = weakref.ref(loan := Loan(), forget)
        if to_other_stream:
            self.other_streams.add(buffer)
        return loan

    def wait_for_borrowers(self) -> None:
        if self.other_streams:
            self._backend.wait()

    def zero(self, address: int, size: int) -> None:
        if self._backend.on_host:
            ctypes.memset(address, 0, size)
        else:
            self._move(0, address, 0, -(-size // _PIECE))

    def copy(self, destination: int, source: int, size: int) -> None:
        if self._backend.on_host:
            ctypes.memmove(destination, source, size)
        else:
            bulk = 0 if (destination | source) % _PIECE else size - size % _PIECE
            self._move(1, destination, source, bulk // _PIECE)
            self._move(2, destination + bulk, source + bulk, size - bulk)

    def _move(self, task: int, destination: int, source: int, pieces: int) -> None:
        if pieces:
            self._arguments[1:] = [destination, source, pieces]
            self._mover(task, task + 1)

    @cached_property
    def _mover(self) -> Launcher:
        def mover(copies: bool) -> Task:
            def build() -> None:
                with upkeep.spread(self._backend.schedule, parameter(_PIECES)) as piece:
                    source, destination = (Pointer(each.op).at(piece, _PIECE) for each in (_FROM, _TO))
                    words = [
                        (source + at).load(u64, region=_FROM) if copies else constant(u64, 0) for at in (0, 8)
                    ]
                    for at, word in zip((0, 8), words, strict=True):
                        (destination + at).store(word, region=_TO)

            task = upkeep.task("copy" if copies else "zero", self._backend.schedule.team, build)
            merge_accesses(task.body)
            return task

        def copy_bytes() -> None:
            with upkeep.spread(self._backend.schedule, parameter(_PIECES)) as byte:
                source, destination = (Pointer(each.op).at(byte, 1) for each in (_FROM, _TO))
                destination.store(source.load(u8, region=_FROM), region=_TO)

        tasks = [
            mover(False),
            mover(True),
            upkeep.task("copy bytes", self._backend.schedule.team, copy_bytes),
        ]
        module = self._linker.link(tasks, [CLOCK, _TO, _FROM, _PIECES])
        return self._backend.bind(
            [Step(module, n, x, i64.high, self._arguments) for n, x in enumerate(tasks)]
        )
