"""A nozzle that pours particles, a layer at a time."""

import math

import numpy as np

import snodes as sn
from snodes.physics.checks import Array, Vector

_MOST_ACROSS = 4096


class Emitter:
    def __init__(
        self, centre: Vector, radius: float, velocity: Vector, spacing: float, start: float, stop: float
    ) -> None:
        if not any(velocity):
            raise sn.ArgumentError("an emitter's `velocity` cannot be zero")
        if not spacing <= radius <= _MOST_ACROSS * spacing:
            raise sn.ArgumentError(
                f"an emitter's `radius` must be 1 to {_MOST_ACROSS} times the particles' spacing, {spacing:g}"
            )
        self.velocity, self.layers = np.array(velocity), 0
        self._start, self._stop, self._interval = start, stop, spacing / math.hypot(*velocity)
        across = np.linalg.svd(self.velocity[None])[2][1:]
        steps = (np.arange(-math.ceil(radius / spacing), math.ceil(radius / spacing)) + 0.5) * spacing
        flat = np.stack(np.meshgrid(*[steps] * len(across)), axis=-1).reshape(-1, len(across))
        self._layer = centre + flat[np.linalg.norm(flat, axis=1) < radius] @ across

    def nozzle(self, time: float) -> Array:
        """Where particles may yet appear."""
        return np.asarray(self._layer[: None if time <= self._stop else 0])

    def next_time(self) -> float:
        """When the next layer leaves the nozzle."""
        time = self._start + (self.layers + 0.5) * self._interval
        return time if time <= self._stop else math.inf

    def due(self, time: float) -> list[Array]:
        """The layers that have left the nozzle since the last call, where they are at `time`."""
        found = []
        while (left := self.next_time()) <= time:
            found.append(self._layer + (time - left) * self.velocity)
            self.layers += 1
        return found
