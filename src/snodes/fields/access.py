"""`x[i, j]` from Python, where the index is in range. The rest goes the way that a kernel's access does.

In a dense field Python works out the addresses. In any other, it starts a compiled walk.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import index, mul
from typing import Any

from snodes.fields.elements import Elements
from snodes.fields.scopes import routine
from snodes.frontend.arrays import flat_key
from snodes.frontend.assignment import assign
from snodes.frontend.compound import assemble, leaves
from snodes.ir.types import DType
from snodes.layout.storage import Place
from snodes.runtime.compiled import Compiled
from snodes.runtime.direct import Scalars, Store, scalars_for
from snodes.runtime.session import session

Locator = Callable[[Sequence[int]], int]
"""Gives how far an element is from a fixed address."""


def _locator(place: Place) -> Locator:
    level, first = place.level, place.shift
    start = place.offset_of(first)
    assert start is not None
    if any(sum(each.sizes.get(axis, 1) > 1 for each in level.path) > 1 for axis in level.axes):
        return place.offset_of  # type: ignore[return-value]
    steps = ([x + (n == axis) for n, x in enumerate(first)] for axis in range(len(first)))
    strides = [(place.offset_of(step) or start) - start for step in steps]
    return lambda indices: sum(map(mul, indices, strides))


class Access:
    """For one field, which it does not keep alive. Whoever uses it holds the lock."""

    def __init__(self, field: Elements) -> None:
        self._places = places = field._places()
        self._type, self.device = field._type, session()
        self._memory, self._epoch = self.device.memory, -1
        pairs = zip(places[0].level.bounds.values(), places[0].shift, strict=True)
        self._ranges = [range(low + by, high + by) for (low, high), by in pairs]
        self._is_dense = all(place.offset_of(place.shift) is not None for place in places)
        self._is_scalar = isinstance(self._type, DType)
        self._getter: Compiled | None = None
        self._store: Store | None = None
        if self._is_dense:
            self._scalars = Scalars(self.device, [place.dtype for place in places])
            firsts = {place.level: place for place in reversed(places)}
            self._locators = list(map(_locator, firsts.values()))
            self._which = [list(firsts).index(place.level) for place in places]

    def indices(self, key: Any) -> list[int] | None:
        """None unless they are integers that name an element."""
        try:
            found = [*map(index, key)] if type(key) is tuple else [] if key is None else [index(key)]
        except TypeError:
            try:
                found = [*map(index, flat_key(key))]
            except TypeError:
                return None
        if self._epoch != self._memory.epoch:
            self._refresh()
        ranges = self._ranges
        return found if len(found) == len(ranges) and all(map(range.__contains__, ranges, found)) else None

    def _refresh(self) -> None:
        for place in self._places:
            place.level.layout.check_alive()
        if self._is_dense:
            self._starts = [
                (self._address(place) - self._locators[which](place.shift), which)
                for place, which in zip(self._places, self._which, strict=True)
            ]
        self._epoch = self._memory.epoch

    def _address(self, place: Place) -> int:
        return self._memory.address(place.level.home.data) + (place.offset_of(place.shift) or 0)

    def _addresses(self, indices: list[int]) -> list[int]:
        if self._is_scalar:
            return [self._starts[0][0] + self._locators[0](indices)]
        offsets = [locate(indices) for locate in self._locators]
        return [start + offsets[which] for start, which in self._starts]

    def read(self, field: Elements, indices: list[int]) -> Any:
        if self._is_dense:
            scalars = self._scalars.read(self._addresses(indices))
            return scalars[0] if self._is_scalar else assemble(self._type, iter(scalars))
        if self._getter is None:
            self._getter = routine(field._routines, "get", field._at, indices, returns=self._type)
        self._memory.wait_for_borrowers()
        self.device.run(self._getter.program, indices)
        return self._getter.result()

    def write(self, field: Elements, indices: list[int], new: Any) -> None:
        scalars = scalars_for(self._type, new)
        if self._is_dense:
            return self._scalars.write(self._addresses(indices), scalars)
        if self._store is None:
            zero = assemble(self._type, (dtype(0) for dtype in leaves(self._type)))
            setter = routine(field._routines, "set", partial(store, field), indices, (self._type, zero))
            self._store = Store(self.device, setter.program, any(x.always_there for x in self._places))
        self._store(indices + scalars)


def store(field: Elements, indices: Any, new: Any) -> None:
    assign(field._at(indices), new)
