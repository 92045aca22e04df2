"""Values at points, and rays to a surface. A *source* is a grid's arrays, and any field that overrides them."""

import math
from functools import partial
from typing import Annotated, Any

import snodes as sn
from snodes.spatial.sampling import interpolate
from snodes.volumes.bands import signed
from snodes.volumes.grids import (
    DVEC3,
    IVEC3,
    VEC3,
    Array,
    Double,
    Template,
    Voxels,
    find,
    value_at,
    voxel,
    within_leaf,
)
from snodes.volumes.transforms import Mapping, moved

_SHORTEST_STEP, _LONGEST_STEP = 0.3, 3.0
Table = Annotated[Any, sn.types.ndarray(boundary="clamp")]
BOX = sn.types.matrix(2, 3, sn.f64)


@sn.func
def element(grid: Template, field: Template, indices: Any) -> Any:
    at = IVEC3(indices)
    found = value_at(grid, at)
    if sn.static(field is not None):  # noqa: SIM102
        if sn.is_active(field.parent(), at):
            found = field[at]
    return found


@sn.func
def _near(grid: Template, field: Template, base: Any, link: Any, offset: Any) -> Any:
    """The voxel at `base + offset`, given the link at `base`."""
    at = base + IVEC3(offset)
    if sn.static(field is not None):
        return element(grid, field, at)
    if ((at ^ base) >> 3).any():
        link = find(grid, at)[0]
    return voxel(grid, link, within_leaf(at))


@sn.func
def _between(
    grid: Template, field: Template, base: Any, offset: Any, order: Template, is_gradient: Template
) -> Any:
    return interpolate(partial(_near, grid, field, base, find(grid, base)[0]), offset, order, is_gradient)


@sn.func
def sample(
    grid: Template, field: Template, at: Any, order: Template, is_staggered: Template, is_gradient: Template
) -> Any:
    """At a point in indices. A staggered vector's entries each lie half a voxel down their axis."""
    if sn.static(not is_staggered):
        return sample_once(grid, field, at, order, is_gradient)
    found = sn.cast(sn.Matrix.zero(sn.f32, 3, 3) if sn.static(is_gradient) else VEC3(0), _real_for(grid))
    for axis in range(3):
        part = sample_once(grid, field, at + DVEC3([axis == n for n in range(3)]) / 2, order, is_gradient)
        if sn.static(is_gradient):
            found[axis, :] = part[axis, :]
        else:
            found[axis] = part[axis]
    return found


def _real_for(grid: Any) -> Any:
    return sn.f32 if grid.values.dtype in (sn.f32, sn.f16, sn.u8, sn.u1) else sn.f64


@sn.func
def sample_once(grid: Template, field: Template, at: Any, order: Template, is_gradient: Template) -> Any:
    base = sn.floor(at)
    real = sn.static(_real_for(grid))
    offset = sn.math.clamp(sn.cast(at - base, real), 0, 1 - 2.0**-24 if sn.static(real is sn.f32) else 1)
    return _between(grid, field, sn.cast(base, sn.i32), offset, order, is_gradient)


@sn.kernel
def sample_all(grid: Voxels, to_index: Mapping, points: Array, how: Template, out: Array) -> None:
    for n in out:
        found = sample(grid, None, moved(to_index, DVEC3(points[n, 0], points[n, 1], points[n, 2])), *how)
        out[n] = found @ to_index.linear if sn.static(how[2]) else found


@sn.func
def _height(grid: Template, field: Template, at: Any, surface: Template) -> Any:
    return signed(sample_once(grid, field, at, 1, False), surface[0], surface[1])


@sn.func
def _clip(box: Any, start: Any, way: Any) -> Any:
    ends = sn.Matrix.rows([(box[k, :] - start) / sn.select(way == 0, 1e-300, way) for k in range(2)])
    return max(min(ends[0, :], ends[1, :]).max(), 0), max(ends[0, :], ends[1, :]).min()


@sn.func
def _leap(at: Any, cell: Any, span: Any, way: Any) -> Any:
    """How far it is to leave the tile that has this voxel."""
    wall = (cell & -span) + sn.select(way > 0, span - 1, 0)
    gaps = abs(VEC3(DVEC3(wall) - at) + sn.select(way > 0, sn.f32(0.5), sn.f32(-0.5)))
    return sn.select(way == 0, sn.f32(1e30), gaps / abs(way)).min() * sn.f32(1 + 1e-6) + sn.f32(0.01)


@sn.func
def cast(grid: Template, field: Template, box: Any, start: Any, direction: Any, surface: Template) -> Any:
    """How many times `direction` it is to the first change of side within the box. All is in indices.

    `surface` is a level, the factor that makes a value less that negative inside, and whether the product is a
    distance in voxels. If so, a step in a leaf is as long as that allows.
    """
    length = direction.norm()
    way = direction / length
    time, end = _clip(box, start, way)
    found, before, last = sn.f64(math.inf), time, sn.f32(math.nan)
    while time <= end and abs(time) + end < 1e15:
        at = start + time * way
        cell = sn.floor(at + 0.5, sn.i32)
        link, span = find(grid, cell)
        height, step = signed(voxel(grid, link, within_leaf(cell)), surface[0], surface[1]), sn.f32(0)
        if sn.static(field is not None):
            height = signed(element(grid, field, cell), surface[0], surface[1])
            link, span = _with_field(field, cell, link, span)
        if link <= 0:
            step = _leap(at, cell, span, VEC3(way))
        elif surface[2] and abs(height) > 1.8:
            step = min(abs(height) - sn.f32(0.9), _LONGEST_STEP)
        else:
            height = _height(grid, field, at, surface)
            step = max(min(abs(height), 1) if surface[2] else 0, sn.f32(_SHORTEST_STEP))
        if last == last and (height < 0) != (last < 0):
            found, before = time, max(before, time - _LONGEST_STEP)
            break
        before, time, last = time, time + step, height
    if found < math.inf:
        found = _refined(grid, field, start + before * way, way, sn.f32(found - before), surface) + before
    return found / length if found < math.inf else found


@sn.func
def _with_field(field: Template, cell: Any, link: Any, span: Any) -> Any:
    """A tile ends where the field has nodes, and is a leaf where that has one."""
    for up, (size, within) in sn.static(enumerate([(4096, 128), (128, 8), (8, 8)])):
        if sn.is_active(field.parent(4 - up), cell // size):
            link, span = 1 if size == 8 else link, min(span, within)
    return link, span


@sn.func
def _refined(grid: Template, field: Template, start: Any, way: Any, reach: Any, surface: Template) -> Any:
    """By false position. The first two turns measure the ends."""
    ends, heights, guess = sn.Vector([0, reach], sn.f32), sn.Vector([0, 0], sn.f32), sn.f32(0)
    for turn in range(12):
        height = _height(grid, field, start + guess * way, surface)
        if turn == 0 or (turn > 1 and (height < 0) == (heights[0] < 0)):
            ends[0], heights[0], heights[1] = guess, height, heights[1] / (2 if turn > 3 else 1)
        else:
            ends[1], heights[1], heights[0] = guess, height, heights[0] / (2 if turn > 3 else 1)
        share = max(min(heights[0] / (heights[0] - heights[1]), 1), 0) if heights[0] != heights[1] else 0
        following = ends[0] + share * (ends[1] - ends[0]) if turn else reach
        is_done, guess = turn > 1 and abs(following - guess) < 2e-3, following
        if is_done:
            break
    return guess


@sn.kernel
def cast_all(
    grid: Voxels,
    to_index: Mapping,
    box: Annotated[Any, BOX],
    origins: Table,
    directions: Table,
    level: Double,
    scale: Double,
    is_distance: bool,
    out: Array,
) -> None:
    for n in out:
        origin, direction = [DVEC3([rows[n, k] for k in range(3)]) for rows in (origins, directions)]
        way = to_index.linear @ direction.normalized()
        out[n] = cast(grid, None, box, moved(to_index, origin), way, (level, scale, is_distance))
