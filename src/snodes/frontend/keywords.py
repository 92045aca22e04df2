"""Taichi's names for arguments that have other names here."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def synonyms(**ours: str) -> Callable[[F], F]:
    """With `synonyms(val="entry")`, a function takes `val=` for its `entry=`."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call(*ordered: Any, **named: Any) -> Any:
            return function(*ordered, **{ours.get(name, name): x for name, x in named.items()})

        vars(call)["synonyms"] = ours
        return cast(F, call)

    return decorate
