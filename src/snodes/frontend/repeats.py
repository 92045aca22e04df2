"""Makes a call of plain Python again before a launch, so that a new result needs no compilation."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from enum import Enum
from functools import partial
from operator import is_
from types import BuiltinMethodType, MethodType, ModuleType
from typing import Any

import numpy as np

from snodes.errors import KernelTypeError
from snodes.frontend.context import compilation
from snodes.frontend.guards import fingerprint
from snodes.frontend.holding import always, hold
from snodes.frontend.reach import Reach
from snodes.frontend.watch import Hidden, hidden_in, is_typed_constant
from snodes.frontend.wholes import maker, parts
from snodes.ir.builder import Builder
from snodes.ir.nodes import Op
from snodes.ir.types import DType
from snodes.ir.values import NUMBERS

_CONSTANTS = (*NUMBERS, complex, str, bytes, type(None), Enum, type, DType)


def _reader(thing: Any) -> Callable[[], Any]:
    """Gives the argument as a compilation would see it at a later call, and keeps no tree alive."""
    if isinstance(thing, Hidden):
        return thing.compute
    if isinstance(thing, MethodType):
        function, owner = _reader(thing.__func__), _reader(thing.__self__)
        return lambda: MethodType(function(), owner())
    if isinstance(thing, BuiltinMethodType) and not isinstance(thing.__self__, ModuleType | None):
        name, owner = thing.__name__, _reader(thing.__self__)
        return lambda: getattr(owner(), name)
    is_pythons = isinstance(thing, list | dict) and compilation().containers.depth(thing) < 0
    if (inside := parts(thing)) is not None and (not is_pythons or hidden_in(thing)):
        make, readers = maker(thing), list(map(_reader, inside))
        return lambda: make([read() for read in readers])
    if isinstance(thing, slice | np.ndarray | None) or (
        isinstance(thing, set | tuple) and all(isinstance(each, _CONSTANTS) for each in thing)
    ):
        return always(thing)
    return partial(_alive, hold(thing))


def _alive(held: Callable[[], Any]) -> Any:
    if (thing := held()) is None:
        raise ReferenceError
    return thing


class _Refusing(Builder):
    """Stands in for a compilation, so that a repeated call that now touches a field fails instead."""

    def emit(self, *_: Any, **__: Any) -> Op:
        raise KernelTypeError("this call no longer gives a constant")


class Repeat:
    """Gives a call's result, and makes the call again if a number or a table behind it has changed."""

    def __init__(self, function: Any, ordered: Any, named: Any) -> None:
        """Make it before the first call, which may change the arguments."""
        self._function, self._ordered = _reader(function), list(map(_reader, ordered))
        self._named = {name: _reader(each) for name, each in named.items()}

    def begin(self, inputs: list[Callable[[], Any]], result: Any) -> None:
        self._inputs, self._seen, self._result = inputs, [read() for read in inputs], _kept(result)

    def __call__(self) -> Any:
        now = [read() for read in self._inputs]
        if not all(map(is_, now, self._seen)) and fingerprint(now, []) != fingerprint(self._seen, []):
            if not all(map(_is_data, now)):
                raise KernelTypeError("this call may now read attributes that nothing watches")
            ordered, named = [read() for read in self._ordered], {k: x() for k, x in self._named.items()}
            with _Refusing():
                result = self._function()(*ordered, **named)
            self.begin(self._inputs, result)
        return self._result()


def _is_data(thing: Any) -> bool:
    if type(thing) is np.ndarray:
        return bool(thing.dtype != object)
    return all(isinstance(each, NUMBERS) for each in (thing if type(thing) in (list, tuple) else [thing]))


def _attribute(held: Callable[[], Any], name: str) -> Any:
    return getattr(held(), name)


def changing_tables(reach: Reach) -> dict[Hashable, Callable[[], Any]]:
    """How to read each name in reach that keeps being bound to another array or list of numbers."""
    changing = compilation().watcher.changing
    found = {key: read for key, read in reach.variables.items() if key in changing}
    for owner, name in reach.attributes:
        if (id(owner), name) in changing and hasattr(owner, name):
            found[id(owner), name] = partial(_attribute, hold(owner), name)
    return {key: read for key, read in found.items() if _is_data(x := read()) and not isinstance(x, NUMBERS)}


def _kept(result: Any) -> Callable[[], Any]:
    if (inside := parts(result)) is not None:
        make, readers = maker(result), list(map(_kept, inside))
        return lambda: make([read() for read in readers])
    return always(result) if is_constant(result) else partial(_alive, hold(result))


def is_constant(thing: Any) -> bool:
    return isinstance(thing, (*_CONSTANTS, np.ndarray)) or is_typed_constant(thing)
