"""A first look at a volume: a lit surface for a level set, and otherwise a cloud."""

import itertools
from typing import Any

import numpy as np

import snodes as sn
from snodes.errors import ArgumentError
from snodes.volumes.formats.contents import LEVEL_SET
from snodes.volumes.grids import DVEC3, Array, Double, Template
from snodes.volumes.outline import Host
from snodes.volumes.volume import Volume

_TOWARDS_EYE, _TOWARDS_LIGHT = (np.array(x) / np.linalg.norm(x) for x in ((0.9, 0.45, 1), (0.1, 0.85, 0.6)))
_SKY, _CLAY, _SMOKE = (0.08, 0.09, 0.12), (0.92, 0.76, 0.6), (0.9, 0.93, 1.0)
_STEPS, _SHADOW_STEPS, _THICKEST = 384, 6, 24
"""Across the view, towards the light, and how many times the densest fog would dim a ray by e on its way."""


@sn.func
def _density(volume: Template, point: Any) -> Any:
    found = sn.cast(volume.sample(point), sn.f64) - volume.background
    return found.norm() if sn.static(isinstance(found, sn.Matrix)) else abs(found)


@sn.kernel
def _march(volume: Template, starts: Array, step: Double, dimming: Double, out: Array) -> None:
    """For each ray, the light that it gathers, and the share of the sky that gets through."""
    for x, y in sn.ndrange(out.shape[0], out.shape[1]):
        start, light, through = DVEC3([starts[x, y, k] for k in range(3)]), sn.f64(0), sn.f64(1)
        for n in range(_STEPS):
            point = start - (n + 0.5) * step * DVEC3(_TOWARDS_EYE)
            lost = through * (1 - sn.exp(-dimming * _density(volume, point)))
            if lost > 1e-5:
                shade = sn.f64(0)
                for k in range(1, _SHADOW_STEPS + 1):
                    shade += 4 * k * _density(volume, point + 2 * k * k * step * DVEC3(_TOWARDS_LIGHT))
                light, through = light + lost * (0.25 + 0.75 * sn.exp(-dimming * shade)), through - lost
        out[x, y, 0], out[x, y, 1] = light, through


def render(volume: Volume, size: int) -> Host:
    """An image, indexed [x, y], of all that is active, with y up."""
    if not 1 <= size <= 8192 or (box := volume.bounds()) is None:
        raise ArgumentError("a picture has 1 to 8192 pixels a side, and needs a volume with active voxels")
    corners = volume.to_world(list(itertools.product(*np.transpose(box) + np.array([-1, 1]))))
    centre = (corners.min(axis=0) + corners.max(axis=0)) / 2
    radius, right = np.linalg.norm(corners - centre, axis=1).max(), np.cross((0, 1, 0), _TOWARDS_EYE)
    right /= np.linalg.norm(right)
    across = np.stack([right, np.cross(_TOWARDS_EYE, right)])
    pixels = (np.moveaxis(np.indices((size, size)), 0, -1) + 0.5) * 2 / size - 1
    starts = centre + radius * _TOWARDS_EYE + abs((corners - centre) @ across.T).max() * pixels @ across
    if volume.kind == LEVEL_SET:
        is_hit = np.isfinite(depths := volume.cast(starts, -_TOWARDS_EYE))
        normals = volume.sample_gradient(starts[is_hit] - depths[is_hit, None] * _TOWARDS_EYE)
        normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
        image = np.full((size, size, 3), _SKY)
        light = 0.15 + 0.2 * abs(normals @ _TOWARDS_EYE) + 0.65 * np.maximum(normals @ _TOWARDS_LIGHT, 0)
        image[is_hit] = light[:, None] * _CLAY
        return image
    extremes = [np.ravel(np.array(x, float) - volume.background) for x in (volume.min(), volume.max())]
    dimming = _THICKEST / _STEPS / (np.linalg.norm(np.abs(extremes).max(axis=0)) or 1)
    _march(volume, starts, 2 * radius / _STEPS, dimming, found := np.zeros((size, size, 2)))
    return np.asarray(found @ [_SMOKE, _SKY])
