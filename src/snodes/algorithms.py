"""Sorting and running totals, in place and on the device."""

from typing import Annotated, Any

import snodes as sn
from snodes.errors import ArgumentError
from snodes.parallel.sorting import network_masks

__all__ = ["PrefixSumExecutor", "parallel_sort"]
Template = Annotated[Any, sn.template()]
_RUN = 64
"""How many numbers one thread adds up."""


def _first_index(field: Any, least: int = 0) -> int:
    if not isinstance(field, sn.Field) or len(field.shape or ()) != 1 or field.shape[0] < least:
        raise ArgumentError(f"expected a field with one axis and at least {least:,} cells, not {field!r}")
    return field.snode._shift[0]


@sn.kernel
def _exchange(keys: Template, values: Template, first: Template, mask: int) -> None:
    for row in range(keys.shape[0]):
        if row < row ^ mask < keys.shape[0]:
            a, b = keys[first[0] + row], keys[first[0] + (row ^ mask)]
            if a > b or (a != a and b == b):
                keys[first[0] + row], keys[first[0] + (row ^ mask)] = b, a
                if sn.static(values is not None):
                    i, j = first[1] + row, first[1] + (row ^ mask)
                    values[i], values[j] = values[j], values[i]


def parallel_sort(keys: Any, values: Any = None) -> None:
    """Sorts a field of numbers upwards, NaN last, and moves `values` with them. Equal keys take any order."""
    first = _first_index(keys), 0 if values is None else _first_index(values, keys.shape[0])
    for mask in network_masks(keys.shape[0]):
        _exchange(keys, None if values is keys else values, first, mask)


@sn.kernel
def _add_up_runs(numbers: Template, first: int, step: int, count: int) -> None:
    """Each run is of numbers that lie `step` apart."""
    for run in range((count - 1) // _RUN + 1):
        total = numbers[first + (run * _RUN + 1) * step - 1]
        for n in range(run * _RUN + 1, min(run * _RUN + _RUN, count)):
            total += numbers[first + (n + 1) * step - 1]
            numbers[first + (n + 1) * step - 1] = total


@sn.kernel
def _add_earlier_runs(numbers: Template, first: int, step: int, count: int) -> None:
    """The last of each whole run has its total already."""
    for n in range(_RUN, count):
        if n % _RUN != _RUN - 1:
            at = first + (n + 1) * step - 1
            numbers[at] = numbers[at] + numbers[first + n // _RUN * _RUN * step - 1]


class PrefixSumExecutor:
    """Makes running totals of the first `length` cells of a field."""

    def __init__(self, length: int) -> None:
        self._length = length

    def run(self, input_arr: Any) -> None:
        """Replaces each number with the sum of itself and all before it."""
        first, length = _first_index(input_arr, self._length), self._length
        steps = [_RUN**n for n in range(6) if 2 * _RUN**n <= length]
        for step in steps:
            _add_up_runs(input_arr, first, step, length // step)
        for step in reversed(steps):
            _add_earlier_runs(input_arr, first, step, length // step)
