"""Lets one piece of code serve a kernel, where it is inlined, and Python, where it is launched."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from snodes.errors import ArgumentError
from snodes.frontend.compound import Type, convert
from snodes.frontend.references import as_index
from snodes.ir.builder import building
from snodes.ir.types import i64
from snodes.runtime.compiled import Compiled, Routines
from snodes.runtime.session import LOCK


def python_indices(key: Sequence[Any]) -> list[int]:
    try:
        return [min(max(operator.index(x), -(2**62)), 2**62) for x in key]
    except TypeError:
        raise ArgumentError(f"indices must be integers, not {list(key)}") from None


def in_either_scope(
    routines: Routines,
    name: Any,
    body: Callable[..., Any],
    key: Sequence[Any],
    *more: tuple[Type, Any],
    returns: Type | None = None,
) -> Any:
    """Calls `body` with a list of indices, and then each further value in its type."""
    if building():
        return body(list(map(as_index, key)), *(convert(kind, x) for kind, x in more))
    given = [*python_indices(key), *(convert(kind, x) for kind, x in more)]
    with LOCK:
        return routine(routines, name, body, key, *more, returns=returns)(given)


def routine(
    routines: Routines,
    name: Any,
    body: Callable[..., Any],
    key: Sequence[Any],
    *more: tuple[Type, Any],
    returns: Type | None = None,
) -> Compiled:
    """What `in_either_scope` calls from Python. Its inputs are the indices, and then the further scalars."""
    rank = len(key)
    return routines.find(
        (*name, rank) if isinstance(name, tuple) else (name, rank),
        lambda *given: body(list(given[:rank]), *given[rank:]),
        *[(i64, x) for x in key],
        *more,
        returns=returns,
    )
