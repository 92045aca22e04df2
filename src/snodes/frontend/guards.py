"""Tells whether something that a kernel compiled in is still the same."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable
from itertools import repeat
from operator import call, is_
from types import BuiltinMethodType, MethodType
from typing import Any, Protocol

import numpy as np

from snodes.frontend.holding import always, hold
from snodes.frontend.wholes import any_parts, is_compound, parts, within
from snodes.ir.values import NUMBERS

MISSING = object()
_FLOATS, _PLAIN, _SEQUENCES = (float, np.floating), (str, *NUMBERS), (tuple, list)
_bits = struct.Struct("d").pack


def fingerprint(thing: Any, objects: list[Any]) -> Any:
    """Equal for things that compile alike. It is valid while the `objects` that it adds live."""
    if isinstance(thing, _FLOATS):
        return type(thing), _bits(thing)
    if thing is None or isinstance(thing, _PLAIN):
        return type(thing), thing
    if isinstance(thing, _SEQUENCES):
        return type(thing), *[fingerprint(each, objects) for each in thing]
    if hasattr(type(thing), "_contents"):
        methods = vars(thing).get("_methods", {})
        return fingerprint((*thing._contents(), *methods.values()), objects)
    if isinstance(thing, MethodType):
        return fingerprint((thing.__func__, thing.__self__), objects)
    if isinstance(thing, BuiltinMethodType) and thing.__self__ is not None:
        return thing.__name__, fingerprint(thing.__self__, objects)
    objects.append(thing)
    return id(thing)


class Check(Protocol):
    """Passes if `read()` is the very object `held()`, or else if it `accepts` that."""

    key: Hashable
    held: Callable[[], Any]

    @property
    def read(self) -> Callable[[], Any]: ...

    def accepts(self, now: Any) -> bool: ...


class Guard:
    """Passes while `read` gives what it gave when the kernel was compiled."""

    __slots__ = ("_entries", "_kind", "_objects", "_print", "_same", "held", "key", "read")

    def __init__(self, key: Hashable, read: Callable[[], Any], seen: Any) -> None:
        objects: list[Any] = []
        self.key, self.read, self._print = key, read, fingerprint(seen, objects)
        self._objects = [hold(each) for each in objects]
        holds_objects = isinstance(seen, tuple | list) and any(not isinstance(x, type) for x in objects)
        self._same = always(MISSING) if holds_objects else hold(seen)
        is_flat = holds_objects and len(seen) == len(objects) and all(map(is_, seen, objects))
        self._kind = type(seen) if is_flat else None
        """Of a tuple or a list that holds only objects, which are quick to compare one by one."""
        views = [parts(each) or () for each in within(seen, any_parts) if is_compound(each)]
        self._entries = [(view, list(view)) for view in views]
        """Of each vector and struct in it, which can change in place: as they are, and as they were."""
        self.held = always(MISSING) if views else self._same

    def accepts(self, now: Any) -> bool:
        if type(now) is self._kind and not self._entries:
            items = list(map(call, self._objects))
            return (
                len(now) == len(items) and all(map(is_, now, items)) and not any(map(is_, now, repeat(None)))
            )
        if now is not self._same() or now is None:
            return fingerprint(now, []) == self._print and all(each() is not None for each in self._objects)
        for view, before in self._entries:
            if not all(map(is_, view, before)) and fingerprint(list(view), []) != fingerprint(before, []):
                return False
        return True


def all_hold(checks: list[Check]) -> bool:
    """Nearly always every name still holds the very same object, which is quick to see."""
    try:
        for check in checks:
            if ((now := check.read()) is not check.held() or now is None) and not check.accepts(now):
                return False
    except Exception:  # Compiling again reports it, with the user's line.
        return False
    return True
