"""Wendland's C2 kernel, and the bins that find the particles within its reach."""

import math
from typing import Any

import snodes as sn


class Smoothing:
    """Values are multiplied by a particle's volume. `periods` has a length or None for each axis."""

    def __init__(self, spacing: float, h: float, periods: tuple[float | None, ...]) -> None:
        dimensions = len(periods)
        self.h, self.support, self.periods = h, 2 * h, periods
        self.peak = (7 / 4 if dimensions == 2 else 21 / 16) / math.pi * (spacing / h) ** dimensions
        self.steepness = 5 * self.peak / h**2
        # Half-size cells hold far fewer particles out of reach, but pay only if each still holds several.
        self.reach = 2 if (h / spacing) ** dimensions >= 8 else 1
        least = self.support / self.reach
        self.cells = [length and int(length / least + 1e-9) for length in periods]
        if any(n is not None and n < 2 * self.reach + 1 for n in self.cells):
            raise sn.ArgumentError(
                f"a period must be at least {(2 * self.reach + 1) * least:g} at this spacing"
            )
        self.cell_size = [
            length / n if length and n else least for length, n in zip(periods, self.cells, strict=True)
        ]

    def bins(self, x: Any, carry: Any) -> sn.Bins:
        return sn.Bins(x, self.cell_size, carry=carry, periodic=self.cells)

    @sn.func
    def value(self, square: Any) -> Any:
        """At this squared distance."""
        q = sn.min(sn.sqrt(square) * (1 / self.support), 1)
        return self.peak * (1 - q) ** 4 * (1 + 4 * q)

    @sn.func
    def slope(self, square: Any) -> Any:
        """Minus the derivative over the distance, in units of `steepness`, and one over the distance."""
        inverse = sn.rsqrt(square + (0.001 * self.h) ** 2)
        return (1 - square * inverse * (1 / self.support)) ** 3, inverse

    @sn.func
    def wrapped(self, x: Any) -> Any:
        for axis, length in sn.static(enumerate(self.periods)):
            if sn.static(length is not None):
                x[axis] -= length * sn.floor(x[axis] / length)
        return x
