"""Which cell a particle is in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from snodes.errors import ArgumentError, KernelTypeError, LayoutError
from snodes.fields.field import Field
from snodes.frontend.arrays import flat_key
from snodes.frontend.matrix import is_sequence
from snodes.ir.statements import int32
from snodes.ir.values import NUMBERS, Value, apply, cast, constant, maximum, minimum


def _per_axis(name: str, given: Any, rank: int, positive: bool = False) -> list[float]:
    numbers = list(given) if is_sequence(given) else [given] * rank
    if len(numbers) != rank or not all(
        isinstance(x, NUMBERS) and math.isfinite(x) and (x > 0 or not positive) for x in numbers
    ):
        raise ArgumentError(
            f"`{name}` must be one {'positive' if positive else 'finite'} number or {rank}, not {given!r}"
        )
    return list(map(float, numbers))


def _periods(given: Any, rank: int) -> list[int | None]:
    periods = list(given) if is_sequence(given) else [given] * rank
    if len(periods) != rank or not all(
        n is None or (isinstance(n, NUMBERS) and 1 <= n <= 2**20 and n == int(n)) for n in periods
    ):
        raise ArgumentError(f"`periodic` must give a whole number of cells, or None, for each of {rank} axes")
    return [None if n is None else int(n) for n in periods]


class Locator:
    """Particles are numbered from 0 here, whatever offset their field has."""

    def __init__(self, x: Field, cell_size: Any, origin: Any, shift: Any, periodic: Any) -> None:
        rank = len(x._components) if isinstance(x, Field) else 0
        if not 1 <= rank <= 3 or x.shape is None or len(x.shape) != 1 or not x.dtype.is_float:
            raise LayoutError("`Bins` takes a field with one index, of float vectors with 1 to 3 entries")
        self.x, self.rank = x, rank
        self.length: int = x.shape[0]
        self.size = _per_axis("cell_size", cell_size, rank, positive=True)
        self.origin, self.shift = _per_axis("origin", origin, rank), _per_axis("shift", shift, rank)
        self.periods = _periods(periodic, rank)
        self._first = x._places()[0].shift[0]

    def index(self, particle: Value) -> Value:
        """In the particles' fields."""
        return particle + int32(self._first)

    def clamped(self, count: Value) -> Value:
        return int32(minimum(maximum(count, 0), self.length))

    def position(self, particle: Value) -> list[Value]:
        return [place.read([self.index(particle)]) for place in self.x._places()]

    def floored(self, point: Any) -> list[Value]:
        """A point's cell, as floats."""
        entries, dtype = flat_key(point), self.x.dtype.computed
        if len(entries) != self.rank:
            raise KernelTypeError(f"a point of these bins has {self.rank} entries, not {len(entries)}")
        return [
            apply(
                "floor",
                (cast(x, dtype) - constant(dtype, origin)) / constant(dtype, size) - constant(dtype, shift),
            )
            for x, origin, size, shift in zip(entries, self.origin, self.size, self.shift, strict=True)
        ]

    def wrapped(self, cell: Sequence[Value]) -> list[Value]:
        return [x if n is None else x % int32(n) for x, n in zip(cell, self.periods, strict=True)]
