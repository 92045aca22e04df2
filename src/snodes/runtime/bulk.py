"""Fills and copies arrays with launches, which take their turn in the queue and can be replayed."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from numpy.typing import NDArray

from snodes.ir.nodes import Parameter
from snodes.ir.statements import Pointer, parameter
from snodes.ir.types import UNSIGNED, i64, pointer, u64
from snodes.ir.values import Value
from snodes.layout import upkeep
from snodes.passes.launches import LaunchList
from snodes.runtime.device import Device, Source
from snodes.runtime.program import Inputs, Program

MOST_SCALARS = 256
"""In an element that a launch can take among its arguments."""
_TO, _FROM, _COUNT = Parameter("to", pointer), Parameter("from", pointer), Parameter("count", i64)
_programs: weakref.WeakKeyDictionary[Device, dict[Hashable, Program]] = weakref.WeakKeyDictionary()


class Arrays:
    """The ndarrays of one call, which a captured step keeps alive."""

    borrows = False

    def __init__(self, *arrays: Any) -> None:
        self._arrays = arrays

    def is_current(self) -> bool:
        return all(each._is_alive for each in self._arrays)

    def what_differs(self, other: Any) -> str:
        return "the ndarray, the index or the value"


def _program(device: Device, name: str, more: Sequence[Parameter], do: Callable[[Value], None]) -> Program:
    """It does `do` for each number below a count."""

    def build() -> None:
        with upkeep.spread(device.backend.schedule, parameter(_COUNT)) as number:
            do(number)

    programs, key = _programs.setdefault(device, {}), (name, len(more), more[0].type)
    if key not in programs:
        task = upkeep.task(name, device.backend.schedule.team, build, obeys_halts=True)
        programs[key] = device.program(f"ndarray.{name}", LaunchList.of(task), [_TO, _COUNT, *more])
    return programs[key]


def run(device: Device, program: Program, inputs: Inputs, source: Source | None) -> None:
    """For a program that is given addresses, which may be of memory that is lent."""
    device.memory.wait_for_borrowers()
    device.run(program, inputs, source)
    if device.memory.loans:
        device.queue.settle_if_needed()
        device.memory.wait_for_borrowers()


def fill(device: Device, array: Any, count: int, element: NDArray[Any]) -> None:
    """Stores the element so many times, from the start of the ndarray."""
    word = UNSIGNED[8 * element.itemsize]
    scalars = [Parameter(f"scalar{n}", word) for n in range(element.size)]

    def store(number: Value) -> None:
        start = Pointer(_TO.op).at(number, element.nbytes)
        for position, scalar in enumerate(scalars):
            (start + position * word.size).store(parameter(scalar), region=_TO)

    inputs = [array._address, count, *element.reshape(-1).view(word.numpy).tolist()]
    run(device, _program(device, "fill", scalars, store), inputs, Arrays(array))


def copy(device: Device, destination: Any, source: Any) -> None:
    """Both ndarrays are of one size. Their memory is padded to whole words."""

    def move(number: Value) -> None:
        word = Pointer(_FROM.op).at(number, 8).load(u64, region=_FROM)
        Pointer(_TO.op).at(number, 8).store(word, region=_TO)

    inputs = [destination._address, -(-source._nbytes // 8), source._address]
    run(device, _program(device, "copy_from", [_FROM], move), inputs, Arrays(destination, source))
