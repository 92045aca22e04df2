"""References that keep no tree alive.

Python has no weak reference to a dict, a list or a `SimpleNamespace`. Each of those is held in one place, and
is let go at the next compilation or full collection after that has become the only reference to it.
"""

from __future__ import annotations

import gc
import itertools
import sys
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

_ATOMS = (int, float, complex, str, bytes, range, np.generic, type(None))


class _Keeper:
    def __init__(self, thing: Any) -> None:
        self.thing = thing
        self.on_death: weakref.WeakSet[Callable[[Any], object]] = weakref.WeakSet()

    def references(self) -> int:
        return sys.getrefcount(self.thing)


_ALONE = _Keeper([]).references()
_keepers: dict[int, _Keeper] = {}


def always(thing: Any) -> Callable[[], Any]:
    """A strong reference, which is called as a weak one is."""
    return itertools.repeat(thing).__next__


def is_strong(held: Callable[[], Any]) -> bool:
    return type(getattr(held, "__self__", None)) is itertools.repeat


def hold(thing: Any, on_death: Callable[[Any], object] | None = None) -> Callable[[], Any]:
    """A function that gives `thing`, or None once the rest of the program has dropped it."""
    if isinstance(thing, _ATOMS):
        return always(thing)
    if type(thing).__weakrefoffset__:
        return weakref.ref(thing, on_death)
    keeper = _keepers.setdefault(id(thing), _Keeper(thing))
    held = partial(getattr, keeper, "thing")
    if on_death:  # As with a weak reference, the callback lives only as long as the reference does.
        vars(held)["on_death"] = on_death
        keeper.on_death.add(on_death)
    return held


def let_go() -> None:
    """Drops what only `hold` refers to. That may leave more of the same, which was inside it."""
    while lonely := [key for key, keeper in _keepers.copy().items() if keeper.references() <= _ALONE]:
        for key in lonely:
            if keeper := _keepers.pop(key, None):
                for notify in list(keeper.on_death):  # First, because another object may take over the id.
                    notify(None)
                keeper.thing = None


def _before_collecting(phase: str, info: dict[str, int]) -> None:
    if phase == "start" and info["generation"] == 2:
        let_go()


gc.callbacks.append(_before_collecting)
