"""Finds the regions of unknowns that touch no fixed value, and takes the mean of each off its right side.

Regions are joined as in a union-find: the greater of two roots is hung on the lesser, until no pair is left.
"""

from typing import Annotated, Any

import snodes as sn
from snodes.linalg.multigrid import Level, Template

Array = Annotated[Any, sn.types.ndarray()]


@sn.kernel
def _number(level: Template, numbers: Template, parents: Array) -> None:
    count = 0
    for at in sn.grouped(numbers):
        if level.diagonal[at] > 0:
            own = sn.atomic_add(count, 1)
            numbers[at], parents[own] = own, own


@sn.kernel
def _join(level: Template, numbers: Template, parents: Array) -> int:
    """Gives 1 if it joined any. Afterwards each cell's parent is a root."""
    has_joined = 0
    for at in sn.grouped(numbers):
        for step in sn.static(level.steps[::2]):
            if level.diagonal[at] > 0 and level.diagonal[at + step] > 0:
                a, b = parents[int(numbers[at])], parents[int(numbers[at + step])]
                if a != b:
                    sn.atomic_min(parents[max(a, b)], min(a, b))
                    has_joined = 1
    for n in parents:
        while parents[n] != parents[parents[n]]:
            parents[n] = parents[parents[n]]
    return has_joined


@sn.kernel
def _take_off_means(
    level: Template, numbers: Template, wanted: Template, parents: Array, sums: Array
) -> None:
    for at in sn.grouped(numbers):
        if level.diagonal[at] > 0:
            excess = level.diagonal[at] - sum([int(level.diagonal[at + step] > 0) for step in level.steps])
            sums[parents[int(numbers[at])]] += sn.Vector([excess, wanted[at], 1])
    for at in sn.grouped(numbers):
        excess, total, count = sums[parents[int(numbers[at])]]
        if level.diagonal[at] > 0 and excess == 0:
            wanted[at] = wanted[at] - total / count
        numbers[at] = 0


def balance(level: Level, spare: Any, wanted: Any, count: int) -> None:
    """`spare` is a field of zeros on the finest level, which has so many unknowns."""
    _number(level, spare, parents := sn.ndarray(sn.i32, count))
    while _join(level, spare, parents):
        pass
    _take_off_means(level, spare, wanted, parents, sn.ndarray(sn.types.vector(3, sn.f64), count))
