"""`x[i, j]` from Python, where the index is in range. The rest goes the way that a kernel's access does.

In a dense field Python works out the addresses. In any other, it starts a compiled walk. On the CPU, each of
the two first tries the key and the value as they are, and only if they do not fit has them checked.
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
from snodes.ir.types import DType, u1
from snodes.layout.storage import Place
from snodes.runtime.direct import Scalars, Window, scalars_for, window
from snodes.runtime.session import session
from snodes.runtime.tensors import Tensor
from snodes.runtime.walks import Fetch, Store

Locator = Callable[[Sequence[int]], int]
"""Gives how far an element is from a fixed address."""


def _strides(place: Place) -> list[int] | None:
    """Of a dense place, unless several levels share an axis."""
    level, first, start = place.level, place.shift, place.offset_of(place.shift) or 0
    if any(sum(each.sizes.get(axis, 1) > 1 for each in level.path) > 1 for axis in level.axes):
        return None
    steps = ([x + (n == axis) for n, x in enumerate(first)] for axis in range(len(first)))
    return [(place.offset_of(step) or start) - start for step in steps]


def _locator(place: Place) -> Locator:
    if (strides := _strides(place)) is None:
        return place.offset_of  # type: ignore[return-value]
    return lambda indices: sum(map(mul, indices, strides))


class Access:
    """For one field, which it does not keep alive. Whoever uses it holds the lock."""

    def __init__(self, field: Elements) -> None:
        self._places = places = field._places()
        self._type, self._device = field._type, session()
        self._memory, self._epoch = self._device.memory, -1
        pairs = zip(places[0].level.bounds.values(), places[0].shift, strict=True)
        self._ranges = [range(low + by, high + by) for (low, high), by in pairs]
        self._is_dense = all(x.is_plain and x.offset_of(x.shift) is not None for x in places)
        self._is_scalar = isinstance(self._type, DType)
        self._is_flag = self._type is u1
        self._window: Window | None = None
        self._fetch: Fetch | None = None
        self._store: Store | None = None
        self._takes_numbers = False
        """Whether a Python number may go to `_store` as it is."""
        if self._is_dense:
            self._scalars = Scalars(self._device, places[0].level.home.data, [x.dtype for x in places])
            firsts = {place.level: place for place in reversed(places)}
            self._locators = list(map(_locator, firsts.values()))
            self._which = [list(firsts).index(place.level) for place in places]
            place, strides = places[0], _strides(places[0])
            if self._is_scalar and not self._is_flag and strides is not None and not any(place.shift):
                tensor = Tensor(self._address(place), place.dtype.numpy, field.shape, tuple(strides))
                self._window = window(self._device, place.level.home.data, tensor)

    def _indices(self, key: Any) -> list[int] | None:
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

    def _addresses(self, indices: Sequence[int]) -> list[int]:
        if self._is_scalar:
            return [self._starts[0][0] + self._locators[0](indices)]
        offsets = [locate(indices) for locate in self._locators]
        return [start + offsets[which] for start, which in self._starts]

    def read(self, field: Elements, key: Any) -> Any:
        """None if the key names no element. Changing what it gives does not change the field."""
        if self._window and (found := self._window.read(key)) is not None:
            return found
        scalars: Sequence[Any] | None = None
        if self._fetch:
            scalars = self._fetch.quickly(key if type(key) is tuple else (key,))
        if scalars is None:
            if (indices := self._indices(key)) is None:
                return None
            if self._is_dense:
                scalars = self._scalars.read(self._addresses(indices))
            else:
                self._fetch = fetch = self._fetch or self._compile_fetch(field)
                scalars = fetch.quickly(indices) or fetch.call(indices)
        if self._is_scalar:
            return bool(scalars[0]) if self._is_flag and not self._is_dense else scalars[0]
        return assemble(self._type, iter(scalars))

    def write(self, field: Elements, key: Any, new: Any) -> bool:
        """Gives False, with nothing done, if the key names no element or a step is being captured."""
        if self._window and self._window.write(key, new):
            return True
        # On the host the walk itself raises for an index out of range, so Python need not look.
        is_raw = self._takes_numbers and type(new) in (float, int)
        if is_raw and self._store.quickly(*(key if type(key) is tuple else (key,)), new):  # type: ignore[union-attr]
            return True
        if (indices := self._indices(key)) is None or self._device.recorder:
            return False
        scalars = scalars_for(self._type, new)
        if self._is_dense:
            self._scalars.write(self._addresses(indices), scalars)
        else:
            walk = self._store or self._compile_store(field)
            if not walk.quickly(*indices, *scalars):
                walk.call(*indices, *scalars)
        return True

    def _compile_fetch(self, field: Elements) -> Fetch:
        with self._device.off_tape():
            getter = routine(field._routines, "get", field._at, self._places[0].shift, returns=self._type)
        return Fetch(self._device, getter.program, getter.cells)

    def _compile_store(self, field: Elements) -> Store:
        zero, first = assemble(self._type, (dtype(0) for dtype in leaves(self._type))), self._places[0].shift
        setter = routine(field._routines, "set", partial(store, field), first, (self._type, zero))
        walk = Store(self._device, setter.program, any(place.always_there for place in self._places))
        self._store, self._takes_numbers = (
            walk,
            self._is_scalar and not self._is_flag and self._device.backend.on_host,
        )
        return walk


def store(field: Elements, indices: Any, new: Any) -> None:
    assign(field._at(indices), new)
