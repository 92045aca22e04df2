"""A number or a vector that a user gives as it is, or as a `func` of the position and the time."""

from typing import Any

import snodes as sn
from snodes.physics.checks import Array


class Prescribed:
    def __init__(self, given: Any) -> None:
        self.given = given
        self._origin: tuple[float, ...] = ()

    def place(self, origin: Array) -> None:
        self._origin = tuple(origin.tolist()) if origin.any() else ()

    @sn.func
    def at(self, x: Any, time: Any) -> Any:
        """The user's function takes a place in the world, which far from zero needs double precision."""
        if sn.static(isinstance(self.given, tuple)):
            return sn.Vector(self.given)
        elif sn.static(not callable(self.given)):
            return float(self.given)
        elif sn.static(len(self._origin) > 0):
            return sn.cast(self.given(sn.cast(x, sn.f64) + sn.Vector(self._origin, sn.f64), time), float)
        else:
            return self.given(x, time)
