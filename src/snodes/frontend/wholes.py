"""Takes apart and rebuilds tuples, lists, dicts, vectors and structs, whatever they hold.

Vectors and structs are known by their attributes, because their modules import this one.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterator
from itertools import chain
from typing import Any

import numpy as np

LONGEST = 20_000
"""A container with more items than this is a table of data, and is not searched."""
_PLAIN = {int, float, bool, complex, bytes, type(None), np.float64, np.float32, np.int64, np.int32}
_MANY_ROWS = 256


def has_only_numbers(items: Collection[Any]) -> bool:
    """Whether the items are plain numbers, or many rows of them. It is far quicker than a walk."""
    if len(items) > _MANY_ROWS and {list, tuple}.issuperset(map(type, items)):
        return _PLAIN.issuperset(map(type, chain.from_iterable(items)))
    return _PLAIN.issuperset(map(type, items))


def is_table(items: Collection[Any]) -> bool:
    """Whether there is nothing to find among the items."""
    return len(items) > LONGEST or has_only_numbers(items)


def is_compound(thing: Any) -> bool:
    """Whether it is a vector, a matrix or a struct."""
    return hasattr(type(thing), "_contents") and ("entries" in vars(thing) or "_members" in vars(thing))


def parts(thing: Any) -> Collection[Any] | None:
    """What is directly inside it, as a view that follows later changes."""
    kind = type(thing)
    if kind is tuple or kind is list:
        return thing  # type: ignore[no-any-return]
    if kind is dict:
        return thing.values()  # type: ignore[no-any-return]
    if kind is np.ndarray:
        return thing.ravel() if thing.dtype == object else None
    if is_compound(thing):
        return thing.entries if "entries" in vars(thing) else thing._members.values()  # type: ignore[no-any-return]
    return None


def any_parts(thing: Any) -> Collection[Any] | None:
    """As `parts`, but also of containers that `maker` cannot rebuild, such as a named tuple."""
    if isinstance(thing, dict):
        return dict.values(thing)
    return thing if isinstance(thing, tuple | list | deque) else parts(thing)


def within(thing: Any, parts: Callable[[Any], Collection[Any] | None] = parts) -> Iterator[Any]:
    """The thing and everything inside it, to any depth, but for the items of tables."""
    waiting, opened = [thing], set()
    while waiting:
        yield (each := waiting.pop())
        if type(each) not in (int, float) and id(each) not in opened and (inside := parts(each)) is not None:
            opened.add(id(each))
            waiting.extend(() if is_table(inside) else inside)


def maker(whole: Any) -> Callable[[list[Any]], Any]:
    """A function that makes the same kind of whole from other parts. It keeps none of the present ones."""
    kind = type(whole)
    if kind is tuple or kind is list:
        return kind
    if kind is dict:
        keys = list(whole)
        return lambda new: dict(zip(keys, new, strict=True))
    if kind is not np.ndarray and "_members" in vars(whole):
        return whole._with([None] * len(whole._members))._with  # type: ignore[no-any-return]
    shape = whole.shape

    def make(new: list[Any]) -> Any:
        if kind is np.ndarray:
            are_numbers = all(isinstance(each, np.generic) for each in new)
            return (np.array(new) if are_numbers else np.fromiter(new, object)).reshape(shape)
        matrix = object.__new__(kind)
        vars(matrix).update(shape=shape, entries=new)
        return matrix

    return make
