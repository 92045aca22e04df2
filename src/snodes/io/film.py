"""Draws particles as lit surfaces over a floor, and saves the frames as a GIF."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snodes.errors import ArgumentError
from snodes.io.extras import optional

Array = NDArray[Any]
_SKY, _FLOOR = np.array([246.0, 247.0, 250.0]), np.array([222.0, 224.0, 230.0])
_LIGHT = np.array([-0.35, 0.85, 0.4]) / np.linalg.norm([-0.35, 0.85, 0.4])


def _blurred(image: Array, radius: int) -> Array:
    for axis in (0, 1, 0, 1):
        image = np.mean([np.roll(image, step, axis) for step in range(-radius, radius + 1)], axis=0)
    return image


class Film:
    """A fixed view of the box from `low` to `high`, in which y is up. Each particle is a ball of `radius`."""

    def __init__(
        self, low: Any, high: Any, radius: float, *, width: int = 560, frame_seconds: float = 0.04
    ) -> None:
        self._pillow = optional("PIL.Image", "pillow")
        self._low, self._high = np.asarray(low, float), np.asarray(high, float)
        self._frame_seconds = frame_seconds
        self._frames: list[Any] = []
        toward = np.array([0.45, 0.42, 1.0]) / np.linalg.norm([0.45, 0.42, 1.0])
        right = np.cross([0, 1, 0], toward) / np.hypot(toward[0], toward[2])
        self._view = np.stack([np.cross(right, toward), right, toward])
        """To rows, columns and nearness."""
        seen = (
            np.stack(np.meshgrid(*zip(self._low, self._high, strict=True)), axis=-1).reshape(-1, 3)
            @ self._view.T
        )
        self._zoom = 0.96 * width / np.ptp(seen[:, 1])
        self._shape = int(np.ptp(seen[:, 0]) * self._zoom + 0.04 * width), width
        self._corner = seen.min(axis=0) - 0.02 * width / self._zoom
        self._radius = max(radius * self._zoom, 1.0)

    def _project(self, points: Array) -> Array:
        return np.asarray((points @ self._view.T - self._corner) * self._zoom)

    def _splat(self, points: Array) -> tuple[Array, Array]:
        """For each pixel, how near the nearest ball is, and which it is, or -1."""
        seen, reach = self._project(points), int(np.ceil(self._radius))
        visible = np.flatnonzero(
            ((seen[:, :2] >= reach) & (seen[:, :2] < np.subtract(self._shape, reach))).all(axis=1)
        )
        centres = seen[visible, 0].astype(int) * self._shape[1] + seen[visible, 1].astype(int)
        nearest = np.full(self._shape[0] * self._shape[1], -(2**62))
        np.maximum.at(nearest, centres, (16 * seen[visible, 2]).astype(np.int64) << 32 | visible)
        spread = nearest = nearest.reshape(self._shape)
        for row, column in np.ndindex(2 * reach + 1, 2 * reach + 1):
            if (square := self._radius**2 - (row - reach) ** 2 - (column - reach) ** 2) >= 0:
                bulge = int(16 * square**0.5) << 32
                spread = np.maximum(spread, np.roll(nearest, (row - reach, column - reach), (0, 1)) + bulge)
        return (spread >> 32) / 16, np.where(spread > -(2**61), spread & 0xFFFFFFFF, -1)

    def _background(self, points: Array) -> Array:
        pixels = np.stack([*np.indices(self._shape), np.zeros(self._shape)], axis=-1)
        start = (pixels / self._zoom + self._corner) @ self._view
        floor = start + (self._low[1] - start[..., 1:2]) / self._view[2, 1] * self._view[2]
        on_floor = ((floor >= self._low) & (floor <= self._high))[..., [0, 2]].all(axis=-1)
        shadow = self._splat(points - (points[:, 1:2] - self._low[1]) / _LIGHT[1] * _LIGHT)[1] >= 0
        return np.where(on_floor[..., None], _FLOOR * (1 - 0.25 * _blurred(shadow, 3))[..., None], _SKY)

    def add(self, points: Any, colours: Any) -> None:
        """Draws a frame. `colours` is one RGB triple from 0 to 255, or one for each point."""
        points = np.asarray(points, float)
        colours = np.broadcast_to(np.asarray(colours, float), points.shape)
        image = self._background(points)
        near, which = self._splat(points)
        covered = which >= 0
        slopes = []
        for axis in (
            0,
            1,
        ):  # Jumps between surfaces are left out, so each keeps its own shading up to its edge.
            slope = np.gradient(np.where(covered, near, -1e6), axis=axis)
            smooth = np.abs(slope) < 2 * self._radius
            weight = _blurred(smooth & covered, int(self._radius) + 1)
            slopes.append(_blurred(slope * smooth, int(self._radius) + 1) / np.maximum(weight, 1e-3))
        normal = np.stack([-slopes[0], -slopes[1], np.ones(self._shape)], axis=-1)[covered] @ self._view
        normal /= np.linalg.norm(normal, axis=1, keepdims=True)
        halfway = (_LIGHT + self._view[2]) / np.linalg.norm(_LIGHT + self._view[2])
        diffuse, shine = np.maximum(normal @ _LIGHT, 0), np.maximum(normal @ halfway, 0) ** 40
        image[covered] = colours[which[covered]] * (0.42 + 0.62 * diffuse[:, None]) + 60 * shine[:, None]
        self._frames.append(self._pillow.fromarray(np.clip(image, 0, 255).astype(np.uint8)).quantize(255))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the frames so far. The file is replaced only once the new one is whole."""
        if not self._frames:
            raise ArgumentError("this film has no frames yet")
        partial = Path(f"{os.fspath(path)}.partial")
        first, *rest = self._frames
        first.save(
            partial, "GIF", save_all=True, append_images=rest, duration=1000 * self._frame_seconds, loop=0
        )
        partial.replace(path)
