"""Reads and writes of single elements from Python, with as little as possible between it and the memory."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from snodes.frontend.compound import MatrixType, StructType, Type, flatten
from snodes.frontend.matrix import Matrix
from snodes.frontend.scalars import cast
from snodes.ir.nodes import TICKS, Parameter
from snodes.ir.optimisations import enabled
from snodes.ir.statements import Pointer, lanes, parameter
from snodes.ir.types import DType, Number, in_memory, pointer, u1
from snodes.layout import upkeep
from snodes.layout.status import ATTENTION, FIRST_CELL, SHARED
from snodes.passes.launches import LaunchList
from snodes.runtime import bulk
from snodes.runtime.device import Device, Source
from snodes.runtime.growth import Precaution, Way
from snodes.runtime.program import Call, Inputs, Program, packer
from snodes.runtime.queue import Launches

_MOST_SCALARS = 64
"""That one launch moves. Their addresses are among its arguments."""
_REDO = Precaution(Way.redo)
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


class Scalars:
    """Moves scalars of these types, at addresses that the host knows. Whoever uses it holds the lock."""

    def __init__(self, device: Device, dtypes: Sequence[DType]) -> None:
        self._device, self._dtypes = device, tuple(dtypes)
        self._on_host = device.backend.on_host
        self._types: list[Any] = [np.ctypeslib.as_ctypes_type(dtype.numpy) for dtype in dtypes]
        self._cells, self._launches = packer(dtypes), dict[object, Program]()

    def read(self, addresses: Sequence[int]) -> Sequence[Number]:
        device = self._device
        if device.recorder or device.trace.is_on or len(addresses) > _MOST_SCALARS:
            return self._download(addresses)
        if self._on_host:
            return [kind.from_address(at).value for kind, at in zip(self._types, addresses, strict=False)]
        if len(addresses) == 1 and not device.queue.is_unchecked:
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
            for kind, at, x in zip(self._types, addresses, scalars, strict=False):
                kind.from_address(at).value = x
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


class Store:
    """Runs a program that stores one element. That may run twice, so nothing is decided beforehand."""

    def __init__(self, device: Device, program: Program, may_be_lent: bool) -> None:
        self._device, self._program, self._launch = device, program, program.launches[0]
        self._is_simple = (
            len(program.launches) == 1
            and not (self._launch.spoils or self._launch.asks or program.is_plain or may_be_lent)
            and not (device.pools.limit or device.trace.is_on or device.options.debug)
            and enabled("rehearsals")
        )
        self._demand = program.demand(0, [0] * len(program.inputs))
        self._turns = itertools.cycle(range(1024))

    def __call__(self, inputs: Inputs) -> None:
        """Whoever calls it holds the lock."""
        device, program = self._device, self._program
        # Now and then it goes the long way, where the queue sees that its journal is not too long.
        if not (self._is_simple and next(self._turns)):
            return bulk.run(device, program, inputs, None)
        queue, head = device.queue, device.reports.head
        clock = queue.take_time(TICKS)
        queue.forecast.follow(self._launch, self._demand)
        try:
            program.launch(clock + 1, queue.draw, inputs, 0, 1)
        finally:
            if head is None or head[ATTENTION]:
                queue.note(Launches(Call(program, inputs, clock, queue.draw), 0, 1, _REDO), True)
        if head is not None and head[ATTENTION]:
            queue.collect()
