"""Reads and writes single elements from Python, where the host knows their addresses."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from operator import attrgetter, call
from typing import Any

import numpy as np

from snodes.frontend.compound import MatrixType, StructType, Type, flatten
from snodes.frontend.matrix import Matrix
from snodes.frontend.scalars import cast
from snodes.ir.nodes import Parameter
from snodes.ir.statements import Pointer, lanes, parameter
from snodes.ir.types import SCALARS, DType, Number, in_memory, pointer, u1
from snodes.layout import upkeep
from snodes.layout.buffers import Buffer
from snodes.layout.status import FIRST_CELL, SHARED
from snodes.passes.launches import LaunchList
from snodes.runtime import bulk
from snodes.runtime.device import Device, Source
from snodes.runtime.program import Program, packer
from snodes.runtime.tensors import Tensor

_MOST_SCALARS = 64
"""That one launch moves. Their addresses are among its arguments."""
_VIEWS: dict[DType, Any] = {x: np.ctypeslib.as_ctypes_type(x.numpy).from_address for x in SCALARS}
_MISFITS = (IndexError, TypeError, ValueError, NotImplementedError)
_value_of = attrgetter("value")
_programs: weakref.WeakKeyDictionary[Device, dict[object, Program]] = weakref.WeakKeyDictionary()


def _fitted(x: Any, dtype: DType) -> Any:
    if (type(x) is float and dtype.is_float and -3e38 < x < 3e38) or (
        type(x) is int and dtype.low <= x <= dtype.high
    ):
        return x
    return cast(x, dtype)


def scalars_for(kind: Type, new: Any) -> list[Any]:
    """As `flatten`, but quicker, and a float may still have to be rounded."""
    if type(kind) is DType:
        return [_fitted(new, kind)]
    if type(kind) is MatrixType:
        if isinstance(new, Matrix):
            entries = new.entries if new.shape == kind.shape else None
        else:
            is_row = type(new) in (list, tuple) and (len(new),) == kind.shape
            entries = new if is_row and {*map(type, new)} <= {int, float} else None
        if entries is not None:
            dtype = kind.dtype
            return [_fitted(x, dtype) for x in entries]
    if type(kind) is StructType:
        parts = zip(kind.parts(), kind.split(new), strict=True)
        return [x for part, each in parts for x in scalars_for(part, each)]
    return flatten(kind, new)


class Window:
    """An array of scalars on the host, which Python indexes itself. Whoever uses it holds the lock.

    It declines whatever is unusual, and leaves errors to the longer way.
    """

    def __init__(self, device: Device, buffer: Buffer, tensor: Tensor) -> None:
        self._device, self._buffer, self._sizes = device, buffer, device.memory.sizes
        self._view: Any = tensor.view().data

    def read(self, key: Any) -> Any:
        """None if it declines."""
        if self._buffer in self._sizes and not self._device.recorder:
            try:
                if key is None:
                    return self._view[()]
                if (key if type(key) is int else min(key) if type(key) is tuple else -1) >= 0:
                    return self._view[key]
            except _MISFITS:
                pass
        return None

    def write(self, key: Any, new: Any) -> bool:
        """False if it declines."""
        if type(new) in (float, int) and self._buffer in self._sizes and not self._device.recorder:
            try:
                if key is None or (key if type(key) is int else min(key) if type(key) is tuple else -1) >= 0:
                    self._view[() if key is None else key] = new
                    return True
            except _MISFITS:
                pass
        return False


def window(device: Device, buffer: Buffer, tensor: Tensor) -> Window | None:
    """The profiler must see each read, as it would on a GPU."""
    return Window(device, buffer, tensor) if device.backend.on_host and not device.trace.is_on else None


class Scalars:
    """Moves scalars of these types, at addresses that the host knows. Whoever uses it holds the lock.

    The first of them lies in the buffer.
    """

    def __init__(self, device: Device, buffer: Buffer, dtypes: Sequence[DType]) -> None:
        self._device, self._buffer, self._dtypes = device, buffer, tuple(dtypes)
        self._on_host = device.backend.on_host
        self._views = [_VIEWS[dtype] for dtype in dtypes]
        self._cells, self._launches = packer(dtypes), dict[object, Program]()

    def read(self, addresses: Sequence[int]) -> Sequence[Number]:
        device = self._device
        if device.recorder or device.trace.is_on:
            return self._download(addresses)
        if self._on_host:
            return [*map(_value_of, map(call, self._views, addresses))]
        if (gap := device.page.find(self._buffer, addresses)) is not None:
            return [view(address + gap).value for view, address in zip(self._views, addresses, strict=True)]
        if len(addresses) > _MOST_SCALARS or len(addresses) == 1:
            return self._download(addresses)
        # A launch puts them beside the status, so that one copy brings both.
        bulk.run(device, self._program(0, writes=False), addresses, None)
        found = self._cells.unpack_from(device.queue.collect(len(addresses)).data)
        if u1 in self._dtypes:
            return [bool(x) if dtype is u1 else x for x, dtype in zip(found, self._dtypes, strict=True)]
        return found

    def _download(self, addresses: Sequence[int]) -> list[Number]:
        """Scalars of one type that lie side by side take one copy."""
        first, size = self._dtypes[0], self._dtypes[0].size
        if len(addresses) == 1:
            self._device.download(addresses[0], array := np.empty(1, first.numpy))
            return [array.item()]
        if all(x is first for x in self._dtypes) and all(
            at == addresses[0] + n * size for n, at in enumerate(addresses)
        ):
            runs = [(addresses[0], np.empty(len(addresses), first.numpy))]
        else:
            runs = [(at, np.empty(1, x.numpy)) for at, x in zip(addresses, self._dtypes, strict=True)]
        for address, array in runs:
            self._device.download(address, array)
        return [x for _, array in runs for x in array.tolist()]

    def write(
        self, addresses: Sequence[int], scalars: Sequence[Number], source: Source | None = None
    ) -> None:
        """On a GPU, and in a step that is being captured, a launch does it in its turn."""
        device = self._device
        if self._on_host and not device.recorder:
            for n, view in enumerate(self._views):
                view(addresses[n]).value = scalars[n]
            return
        for first in range(0, len(addresses), _MOST_SCALARS):
            inputs = [*addresses[first : first + _MOST_SCALARS], *scalars[first : first + _MOST_SCALARS]]
            bulk.run(device, self._program(first, writes=True), inputs, source)

    def _program(self, first: int, writes: bool) -> Program:
        if (program := self._launches.get((first, writes))) is None:
            dtypes = tuple(map(in_memory, self._dtypes[first : first + _MOST_SCALARS]))
            programs = _programs.setdefault(self._device, {})
            if (dtypes, writes) not in programs:
                programs[dtypes, writes] = _mover(self._device, dtypes, writes)
            program = self._launches[first, writes] = programs[dtypes, writes]
        return program


def _mover(device: Device, dtypes: Sequence[DType], writes: bool) -> Program:
    """It takes the addresses, and if it `writes` the scalars too."""
    addresses = [Parameter(f"address{n}", pointer, dtype.size) for n, dtype in enumerate(dtypes)]
    scalars = [Parameter(f"scalar{n}", dtype) for n, dtype in enumerate(dtypes)]

    def build() -> None:
        with lanes(1):
            for n, (address, scalar) in enumerate(zip(addresses, scalars, strict=True)):
                if writes:
                    Pointer(address.op).store(parameter(scalar), region=address)
                else:
                    found = Pointer(address.op).load(scalar.type, region=address)
                    (SHARED.start + (FIRST_CELL + 8 * n)).store(found, region=SHARED)

    name = "set" if writes else "get"
    task = upkeep.task(name, 1, build, obeys_halts=True)
    return device.program(f"element.{name}", LaunchList.of(task), addresses + scalars * writes)
