"""Refuses a change to a Python container that should depend on how the kernel runs.

    found = []
    if a > 0:             # Known only when the kernel runs,
        found.append(1)   # but this happens once, while it is compiled.

A change is sound if every block that was opened since the container was made runs exactly once.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from operator import is_
from typing import Any

import numpy as np

from snodes.errors import KernelSyntaxError
from snodes.frontend.wholes import LONGEST, parts, within

CONTAINERS = (list, dict, set, deque, bytearray, np.ndarray, Iterator)


def contents(container: Any) -> Any:
    """A shallow copy, for `has_changed`."""
    if isinstance(container, np.ndarray | bytearray):
        return np.asarray(container).tobytes() if np.size(container) <= LONGEST else b""
    if isinstance(container, Iterator):
        return b""
    if len(container) > LONGEST:
        return len(container).to_bytes(8)
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def has_changed(container: Any, before: Any) -> bool:
    now = contents(container)
    if isinstance(now, bytes) or isinstance(before, bytes):
        return bool(now != before)
    return len(now) != len(before) or not all(map(is_, now, before))


def complaint(thing: Any) -> str:
    return (
        f"this changes a Python {type(thing).__name__} once, while the kernel is compiled, but it is under "
        "an `if`, a loop or a jump that is decided when the kernel runs; make that `static`, or keep the "
        "values in a vector or a field"
    )


class Containers:
    """Where each container that a compilation has met was made."""

    def __init__(self) -> None:
        self.runs_once: list[bool] = []
        """For each block that is open, whether the rest of it runs exactly once when it is reached."""
        self._depths: dict[int, tuple[int, Any]] = {}

    def note(self, whole: Any, depth: int | None = None) -> Any:
        """Records that the kernel made the containers in `whole` that are new, or with -1 that Python did."""
        if isinstance(whole, (tuple, *CONTAINERS)) and id(whole) not in self._depths:
            depth = len(self.runs_once) if depth is None else depth
            for found in within(whole):
                rows = () if (inside := parts(found)) is None or len(inside) > LONGEST else inside
                for each in (found, *rows):  # The walk passes over the rows of a table.
                    if isinstance(each, (tuple, *CONTAINERS)):
                        self._depths.setdefault(id(each), (depth, each))
        return whole

    def depth(self, thing: Any) -> int:
        return self._depths.get(id(thing), (-1,))[0]

    def is_frozen(self, thing: Any) -> bool:
        return not all(self.runs_once[max(self.depth(thing), 0) :])

    def refuse_change(self, thing: Any) -> None:
        if self.is_frozen(thing):
            raise KernelSyntaxError(complaint(thing))

    def clear(self) -> None:
        self._depths.clear()
