"""Notices when a global or an attribute that a kernel compiled in has changed."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Collection, Hashable
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from snodes.ir.nodes import Op, Parameter
from snodes.ir.types import DType, Number
from snodes.ir.values import NUMBERS, Value, value

_MISSING = object()


def hold(thing: Any, on_death: Callable[[Any], object] | None = None) -> Callable[[], Any]:
    """A reference that keeps no tree alive: a weak one, where Python has them."""
    try:
        return weakref.ref(thing, on_death)
    except TypeError:
        return itertools.repeat(thing).__next__


def fingerprint(thing: Any, objects: list[Any]) -> Any:
    """Equal for things that compile alike. It is valid while the `objects` that it adds live."""
    if isinstance(thing, float | np.floating):
        return float, float(thing).hex()
    if thing is None or isinstance(thing, (str, *NUMBERS)):
        return type(thing), thing
    if isinstance(thing, MethodType):
        return fingerprint((thing.__func__, thing.__self__), objects)
    if isinstance(thing, tuple | list):
        return type(thing), *(fingerprint(each, objects) for each in thing)
    if hasattr(type(thing), "_contents"):
        return fingerprint(thing._contents(), objects)
    objects.append(thing)
    return id(thing)


class Guard:
    """Holds while `read` gives what it gave when the kernel was compiled."""

    __slots__ = ("_objects", "_print", "held", "key", "read")

    def __init__(self, key: Hashable, read: Callable[[], Any], seen: Any) -> None:
        objects: list[Any] = []
        self.key, self.read, self._print = key, read, fingerprint(seen, objects)
        self._objects = [hold(each) for each in objects]
        self.held = hold(_MISSING if objects and isinstance(seen, tuple | list) else seen)

    def holds(self) -> bool:
        try:
            now = self.read()
        except Exception:  # Compiling again reports it, with the user's line.
            return False
        if now is self.held() and now is not None:
            return True
        return fingerprint(now, []) == self._print and all(each() is not None for each in self._objects)


def _kind(number: Any) -> DType | None:
    return value(number).dtype if isinstance(number, NUMBERS) else None


def all_hold(guards: list[Guard]) -> bool:
    """Nearly always every name still holds the very same object, which is quick to see."""
    try:
        for guard in guards:
            if ((now := guard.read()) is not guard.held() or now is None) and not guard.holds():
                return False
    except Exception:
        return False
    return True


class Hidden(Value):
    """A Python number that keeps changing. The host computes it at each call, just as it would a constant.

    Using it where only a constant will do compiles its present value in.
    """

    __slots__ = ("_parameters", "_watcher", "compute")

    def __init__(self, watcher: Watcher, compute: Callable[[], Any]) -> None:
        self._watcher, self.compute = watcher, compute
        self._parameters: dict[DType, Parameter] = {}
        watcher.guard(object(), lambda: _kind(compute()))

    @property
    def dtype(self) -> DType:
        return value(self.compute()).dtype

    @property
    def op(self) -> Op:
        return self.ready_for(self.dtype).op

    def ready_for(self, dtype: DType) -> Value:
        if dtype not in self._parameters:
            compute = self.compute
            self._parameters[dtype] = parameter = Parameter(f"hidden{len(self._watcher.hidden)}", dtype)
            self._watcher.hidden[parameter] = lambda: dtype(compute())
        return Value(self._parameters[dtype].op)

    def derive(self, function: Callable[..., Any], *operands: Any) -> Hidden:
        readers = [x.compute if isinstance(x, Hidden) else partial(lambda y: y, x) for x in operands]
        return Hidden(self._watcher, lambda: function(*[read() for read in readers]))

    def pin(self) -> Any:
        return self._watcher.guard(object(), self.compute)

    def __bool__(self) -> bool:
        return bool(self.pin())

    def __index__(self) -> int:
        return range(self.pin()).stop

    def __float__(self) -> float:
        return float(self.pin())


def on_host(function: Callable[..., Any], *operands: Any) -> Any:
    """`function` of Python numbers, some of which may be hidden."""
    hidden = next((x for x in operands if isinstance(x, Hidden)), None)
    return function(*operands) if hidden is None else hidden.derive(function, *operands)


def is_host(thing: Any) -> bool:
    return isinstance(thing, (*NUMBERS, Hidden))


class Watcher:
    def __init__(self, changing: Collection[Hashable]) -> None:
        self.guards: dict[Hashable, Guard] = {}
        self.hidden: dict[Parameter, Callable[[], Number]] = {}
        self._changing = changing
        self._seen: dict[Hashable, Hidden] = {}

    def guard(self, key: Hashable, read: Callable[[], Any]) -> Any:
        seen = read()
        if key not in self.guards:
            self.guards[key] = Guard(key, read, seen)
        return seen

    def read(self, key: Hashable, read: Callable[[], Any]) -> Any:
        """What a name holds now, for the compiler to use."""
        if (
            key not in self._changing
            or not isinstance(now := read(), NUMBERS)
            or isinstance(now, bool | np.bool_)
        ):
            return self.guard(key, read)
        if key not in self._seen:
            self._seen[key] = Hidden(self, read)
        return self._seen[key]

    def attribute(self, owner: Any, name: str) -> Any:
        held = hold(owner)
        return self.read((id(owner), name), lambda: getattr(held(), name))
