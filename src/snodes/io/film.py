"""Draws particles, flat in 2D and as lit surfaces over a floor in 3D, and saves the frames as a GIF."""

from __future__ import annotations

import functools
import io
import os
from typing import Any

import numpy as np

from snodes.errors import ArgumentError
from snodes.extras import optional
from snodes.io import files
from snodes.io.clouds import Array, in_space
from snodes.ui import flat, solid
from snodes.ui.camera import View
from snodes.ui.picture import Picture
from snodes.ui.screens import Screen, Viewing
from snodes.ui.shapes import gather

_SKY, _FLOOR = np.array([246.0, 247.0, 250.0]), np.array([222.0, 224.0, 230.0])
_LIGHT = np.array([-0.35, 0.85, 0.4]) / np.linalg.norm([-0.35, 0.85, 0.4])
_LARGEST_RADIUS = 16


def _blurred(image: Array, radius: int) -> Array:
    for _ in range(4):
        sums = np.cumsum(np.pad(image, [(0, 0), (radius + 1, radius)]), axis=1)
        image = (sums[:, 2 * radius + 1 :] - sums[:, : -2 * radius - 1]).T / (2 * radius + 1)
    return image


def _bytes(colours: Array) -> Array:
    return np.clip(colours, 0, 255).astype(np.uint8)


class Film:
    """A fixed view of the box from `low` to `high`, in which y is up. Each particle is a ball of `radius`.

    The longer side of a frame has `size` pixels. A GIF counts in hundredths of a second and browsers need
    two, so `frame_seconds` is rounded to that.
    """

    def __init__(
        self, low: Any, high: Any, radius: float, *, size: int = 640, frame_seconds: float = 0.04
    ) -> None:
        self._pillow = optional("PIL.Image", "pillow")
        if (
            np.shape(low) not in ((2,), (3,))
            or np.shape(high) != np.shape(low)
            or not np.less(low, high).all()
        ):
            raise ArgumentError(f"the view needs a 2D or 3D `low` below its `high`, not {low} and {high}")
        if not (radius > 0 and frame_seconds > 0 and 64 <= size <= 4096):
            raise ArgumentError("`radius` and `frame_seconds` must be above 0, and `size` from 64 to 4096")
        self._is_flat, self._milliseconds = len(low) == 2, 10 * max(round(100 * frame_seconds), 2)
        self._low, self._high = in_space([low, high])
        self._frames: list[Any] = []
        toward = np.array([0, 0, 1] if self._is_flat else [0.45, 0.42, 1.0])
        toward = toward / np.linalg.norm(toward)
        right = np.cross([0, 1, 0], toward) / np.hypot(toward[0], toward[2])
        self._view = np.stack([np.cross(right, toward), right, toward])
        """To rows, columns and nearness."""
        corners = np.stack(np.meshgrid(*zip(self._low, self._high, strict=True)), axis=-1).reshape(-1, 3)
        seen = corners @ self._view.T
        self._zoom = 0.96 * size / np.ptp(seen[:, :2], axis=0).max()
        self._shape = tuple(round(np.ptp(along) * self._zoom + 0.04 * size) for along in seen.T[:2])
        self._corner = seen.min(axis=0) - 0.02 * size / self._zoom
        self._radius = np.clip(radius * self._zoom, 0.5 if self._is_flat else 1.0, _LARGEST_RADIUS)
        self._picture = Picture(self._shape[::-1], _SKY / 255)

    def _project(self, points: Array) -> Array:
        return np.asarray((points @ self._view.T - self._corner) * self._zoom)

    def _splat(self, points: Array) -> tuple[Array, Array]:
        """For each pixel, how near the nearest ball is, and which it is, or -1."""
        balls = gather(
            self._picture.tables, 0, 1, self._project(points), ((1, 1, 1), None), (self._radius, None)
        )
        reach = 4.0 * sum(self._shape)
        to_eye = np.array([[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0], [0, 0, 0, 1]])
        view = View(to_eye, (1, 1), (0, 0), -reach, reach, False)
        solid.find_nearest(self._picture, view, [solid.Body(balls)])
        depths, which = solid.nearest(self._picture, view)
        return -depths, which

    @functools.cached_property
    def _on_floor(self) -> Array:
        pixels = np.stack([*np.indices(self._shape), np.zeros(self._shape)], axis=-1)
        start = (pixels / self._zoom + self._corner) @ self._view
        floor = start + (self._low[1] - start[..., 1:2]) / self._view[2, 1] * self._view[2]
        return np.asarray(((floor >= self._low) & (floor <= self._high))[..., [0, 2]].all(axis=-1))

    def _background(self, points: Array) -> Array:
        shadow = self._splat(points - (points[:, 1:2] - self._low[1]) / _LIGHT[1] * _LIGHT)[1] >= 0
        return np.where(self._on_floor[..., None], _FLOOR * (1 - 0.25 * _blurred(shadow, 3))[..., None], _SKY)

    def add(self, points: Any, colours: Any) -> None:
        """Draws a frame. `colours` is one RGB triple from 0 to 255, or one for each point."""
        points = in_space(points).astype(float)
        if np.shape(colours) not in ((3,), points.shape):
            raise ArgumentError(
                f"the colours must have the shape (3,) or {points.shape}, not {np.shape(colours)}"
            )
        colours = np.broadcast_to(np.asarray(colours, float), points.shape)
        image = self._flat(points, colours) if self._is_flat else _bytes(self._lit(points, colours))
        self._frames.append((frame := self._pillow.fromarray(image)).quantize(255))
        if Viewing.shows_films or Viewing.record:
            self._show(np.asarray(frame.convert("RGBA")))

    def _show(self, pixels: Array) -> None:
        """Closing the window does not stop the run."""
        if self._screen.running:
            self._screen.show(lambda: pixels)
        else:
            self._screen.close()

    @functools.cached_property
    def _screen(self) -> Screen:
        return Screen("snodes", self._picture.size, Viewing.shows_films)

    def _flat(self, points: Array, colours: Array) -> Array:
        places = self._project(points)[:, 1::-1] / self._picture.size * [1, -1] + [0, 1]
        discs = gather(self._picture.tables, 0, 1, places, (None, colours / 255), (self._radius, None))
        self._picture.clear()
        flat.draw(self._picture, discs, margin=0.5)
        return self._picture.pixels()[..., :3]

    def _lit(self, points: Array, colours: Array) -> Array:
        image = self._background(points)
        near, which = self._splat(points)
        covered = which >= 0
        slopes = []
        for axis in (0, 1):
            # Jumps between surfaces are left out, so each keeps its own shading up to its edge.
            slope = np.gradient(np.where(covered, near, -1e6), axis=axis)
            smooth = np.abs(slope) < 2 * self._radius
            weight = _blurred(smooth & covered, int(self._radius) + 1)
            slopes.append(_blurred(slope * smooth, int(self._radius) + 1) / np.maximum(weight, 1e-3))
        normal = np.stack([-slopes[0], -slopes[1], np.ones(self._shape)], axis=-1)[covered] @ self._view
        normal /= np.linalg.norm(normal, axis=1, keepdims=True)
        halfway = (_LIGHT + self._view[2]) / np.linalg.norm(_LIGHT + self._view[2])
        diffuse, shine = np.maximum(normal @ _LIGHT, 0), np.maximum(normal @ halfway, 0) ** 40
        image[covered] = colours[which[covered]] * (0.42 + 0.62 * diffuse[:, None]) + 60 * shine[:, None]
        return image

    def load(self, path: str | os.PathLike[str], frames: int) -> None:
        """Starts from the first `frames` frames of a GIF that `save` wrote, to go on with a stopped run."""
        found: list[Any] = []
        with self._pillow.open(path) as gif:
            for number in range(gif.n_frames):
                gif.seek(number)
                repeats = max(round(gif.info["duration"] / self._milliseconds), 1)  # Equal ones merge.
                found += [gif.convert("RGB").quantize(255)] * repeats
        self._frames = found[:frames]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the frames so far. The file is replaced only once the new one is whole."""
        if not self._frames:
            raise ArgumentError("this film has no frames yet")
        gif, (first, *rest) = io.BytesIO(), self._frames
        first.save(gif, "GIF", save_all=True, append_images=rest, duration=self._milliseconds, loop=0)
        files.replace(path, gif.getvalue())
