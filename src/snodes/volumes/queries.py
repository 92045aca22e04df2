"""Answers about a grid, for Python's arrays or for one point in a kernel."""

import contextvars
import math
from typing import Any

import numpy as np

import snodes as sn
from snodes.errors import ArgumentError
from snodes.frontend.arrays import flat_key
from snodes.ir.builder import building
from snodes.volumes import reading, transforms
from snodes.volumes.checks import points_of
from snodes.volumes.fields import active_tiles
from snodes.volumes.grids import DVEC3, IVEC3, Array, Grid, Voxels, on_device
from snodes.volumes.outline import Host, Outline
from snodes.volumes.transforms import Transform

_EVERYWHERE = [[-(2.0**31)] * 3, [2.0**31 - 1] * 3]


def activity(grid: Grid) -> tuple[Outline, Host, Host]:
    return grid.outline, grid.arrays.active.to_numpy(), grid.palette_active


def summary(grid: Grid, name: str) -> Any:
    voxels, tiles = grid.arrays.values.to_numpy()[grid.arrays.active.to_numpy() != 0], active_tiles(grid)
    values, is_real = grid.palette[tiles.numbers], grid.palette.dtype.kind == "f"
    if name == "sum":
        wide = float if is_real else object if voxels.itemsize == 8 else np.int64
        found = np.asarray(voxels.sum(axis=0, dtype=wide), object if not is_real else float)
        found = found + (tiles.spans**3).astype(found.dtype) @ values.astype(wide).astype(found.dtype)
    elif len(voxels) + len(values):
        found = getattr(np.concatenate([voxels, values]), name)(axis=0)
    else:
        return None
    return sn.Vector(np.asarray(found).tolist()) if np.ndim(found) else np.asarray(found).item()


def _real(given: Any) -> Any:
    """A kernel gets a result in the precision of its question."""
    return sn.f64 if any(getattr(x, "dtype", None) is sn.f64 for x in flat_key(given)) else float


def moved(transform: Transform, given: Any, backwards: bool) -> Any:
    if building():
        return sn.cast(transforms.moved(transform.mapping(backwards), given), _real(given))
    return (transform.to_index if backwards else transform.to_world)(points_of("points", given))


@sn.kernel
def _elements(grid: Voxels, indices: Array, out: Array) -> None:
    for n in out:
        out[n] = reading.element(grid, None, indices[n])


def element(grid: Grid, field: Any, key: Any) -> Any:
    if building():
        return reading.element(grid.arrays, field, sn.Vector(flat_key(key)))
    indices = points_of(
        "indices", np.stack(np.broadcast_arrays(*key), axis=-1) if type(key) is tuple else key
    )
    if not ((indices % 1 == 0) & (indices >= -(2**31)) & (indices < 2**31)).all():
        raise ArgumentError("a voxel's indices are whole numbers of 32 bits; `sample` takes any point")
    _elements(
        grid.arrays,
        on_device(indices.reshape(-1, 3), IVEC3),
        out := sn.ndarray(grid.element, indices.size // 3),
    )
    found = out.to_numpy().reshape(indices.shape[:-1] + out.element_shape)
    return found if indices.ndim > 1 else sn.Vector(found.tolist()) if found.ndim else found.item()


def sample(grid: Grid, field: Any, transform: Transform, given: Any, how: tuple[int, bool, bool]) -> Any:
    """`how` is the order, whether it is staggered, and whether the gradient is wanted."""
    to_index = transform.mapping(backwards=True)
    if how[2] and transform.frustum is not None:
        raise ArgumentError("a frustum has no gradients here; `resample` this volume first")
    if building():
        found = reading.sample(grid.arrays, (grid.around, field), transforms.moved(to_index, given), *how)
        return sn.cast(found @ to_index.linear, _real(given)) if how[2] else found
    points, dtype = points_of("points", given, may_be_single=True), grid.arrays.values.dtype.computed
    inner = grid.palette.shape[1:] + (3,) * how[2]
    dtype = dtype if dtype.is_float or how[0] == 0 else sn.f64
    found = np.empty(points.shape[:-1] + inner, dtype.numpy)
    reading.sample_all(
        grid.arrays, grid.around, to_index, points.reshape(-1, 3), how, found.reshape(-1, math.prod(inner))
    )
    return found[()]


def _box(grid: Grid) -> list[list[float]]:
    """Beyond it is only the background."""
    tiles = (
        grid.outline.tiles() if grid.palette_active.any() or len(grid.palette) != 2 else active_tiles(grid)
    )
    lows, highs = (
        np.concatenate([grid.leaves, tiles.origins]),
        [grid.leaves + 8, tiles.origins + tiles.spans[:, None]],
    )
    return (
        [(lows.min(axis=0) - 5.0).tolist(), (np.concatenate(highs).max(axis=0) + 4.0).tolist()]
        if len(lows)
        else [[0.0] * 3] * 2
    )


def cast(grid: Grid, field: Any, transform: Transform, origins: Any, directions: Any, surface: Any) -> Any:
    if transform.frustum is not None:
        raise ArgumentError("rays are not straight in a frustum's voxels; `resample` this volume first")
    to_index = transform.mapping(backwards=True)
    if building():
        box = reading.BOX(_EVERYWHERE if field is not None else contextvars.Context().run(_box, grid))
        start, way = transforms.moved(to_index, origins), to_index.linear @ DVEC3(directions).normalized()
        return sn.cast(
            reading.cast(grid.arrays, (grid.around, field), box, start, way, surface), _real(origins)
        )
    given = [
        points_of(*pair, may_be_single=True) for pair in (("origins", origins), ("directions", directions))
    ]
    try:
        shape = np.broadcast_shapes(*(each.shape for each in given))
    except ValueError:
        raise ArgumentError(f"{given[0].shape} origins do not go with {given[1].shape} directions") from None
    rows = [(x if x.size == 3 else np.broadcast_to(x, shape)).reshape(-1, 3) for x in given]
    found = np.empty(shape[:-1])
    reading.cast_all(grid.arrays, grid.around, to_index, _box(grid), *rows, *surface, found.reshape(-1))
    return found[()]
