"""Values at points, and rays to a surface. A `field`, where there is one, overrides the grid."""

import math
from functools import partial
from typing import Annotated, Any

import snodes as sn
from snodes.frontend.assignment import scalars_of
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
    link_beside,
    value_at,
    voxel,
    within_leaf,
    within_lower,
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
def _near(grid: Template, extra: Template, base: Any, link: Any, offset: Any) -> Any:
    """The voxel at `base + offset`, given the link at `base`. `extra` is `around` and the field."""
    at = base + IVEC3(offset)
    if sn.static(extra[1] is not None):
        return element(grid, extra[1], at)
    if link > 0:
        link = link_beside(extra[0], link - 1, (base & 7) + IVEC3(offset))
    elif ((at ^ base) >> 3).any():
        link = find(grid, at)[0]
    return voxel(grid, link, within_leaf(at))


@sn.func
def _between(
    grid: Template, extra: Template, base: Any, offset: Any, order: Template, is_gradient: Template
) -> Any:
    return interpolate(partial(_near, grid, extra, base, find(grid, base)[0]), offset, order, is_gradient)


@sn.func
def sample(
    grid: Template, extra: Template, at: Any, order: Template, is_staggered: Template, is_gradient: Template
) -> Any:
    """At a point in indices. A staggered vector's entries each lie half a voxel down their axis."""
    if sn.static(not is_staggered):
        return sample_once(grid, extra, at, order, is_gradient)
    found = sn.cast(sn.Matrix.zero(sn.f32, 3, 3) if sn.static(is_gradient) else VEC3(0), _real_for(grid))
    for axis in range(3):
        part = sample_once(grid, extra, at + DVEC3([axis == n for n in range(3)]) / 2, order, is_gradient)
        if sn.static(is_gradient):
            found[axis, :] = part[axis, :]
        else:
            found[axis] = part[axis]
    return found


def _real_for(grid: Any) -> Any:
    return sn.f32 if grid.values.dtype in (sn.f32, sn.f16, sn.u8, sn.u1) else sn.f64


@sn.func
def sample_once(grid: Template, extra: Template, at: Any, order: Template, is_gradient: Template) -> Any:
    base = sn.floor(at)
    real = sn.static(_real_for(grid))
    offset = sn.cast(at - base, real)
    offset = sn.select(offset == 1, sn.cast(1 - 2.0**-24, real), offset)
    return _between(grid, extra, sn.cast(base, sn.i32), offset, order, is_gradient)


@sn.kernel
def sample_all(
    grid: Voxels, around: Array, to_index: Mapping, points: Array, how: Template, out: Array
) -> None:
    for n in range(out.shape[0]):
        found = sample(grid, (around, None), moved(to_index, DVEC3([points[n, k] for k in range(3)])), *how)
        for k, entry in sn.static(
            enumerate(scalars_of(found @ to_index.linear if sn.static(how[2]) else found))
        ):
            out[n, k] = entry


@sn.func
def _height(grid: Template, extra: Template, at: Any, surface: Template) -> Any:
    return signed(sample_once(grid, extra, at, 1, False), surface[0], surface[1])


@sn.func
def _clip(box: Any, start: Any, way: Any) -> Any:
    ends = sn.Matrix.rows([(box[k, :] - start) / sn.select(way == 0, 1e-300, way) for k in range(2)])
    return max(min(ends[0, :], ends[1, :]).max(), 0), max(ends[0, :], ends[1, :]).min()


@sn.func
def _leap(offset: Any, cell: Any, span: Any, is_rising: Any, slowness: Any) -> Any:
    """How far it is to leave the tile that has this voxel, from a point so far off the voxel's centre."""
    gaps = sn.select(is_rising, (~cell & span - 1) - offset, (cell & span - 1) + offset) + sn.f32(0.5)
    return (max(gaps, sn.f32(1e-3)) * slowness).min() * sn.f32(1 + 1e-6) + sn.f32(0.01)


@sn.func
def cast(grid: Template, extra: Template, box: Any, start: Any, direction: Any, surface: Template) -> Any:
    """How many times `direction` it is to the first change of side within the box. All is in indices.

    `surface` is a level, the factor that makes a value less that negative inside, and whether the product
    is a distance in voxels. If so, a step in a leaf is as long as that allows.
    """
    length = direction.norm()
    way = direction / length
    time, end = _clip(box, start, way)
    # `last` is the height before the last step, and whether that was interpolated.
    step, last, is_found = sn.f32(0), sn.Vector([math.nan] * 2, sn.f32), False
    heights, node, node_span, slowness = last, sn.i32(0), sn.i32(0), 1 / max(abs(VEC3(way)), sn.f32(1e-30))
    visited = sn.floor(start + time * way + 0.5, sn.i32) ^ 128
    while time <= end and end < 1e15:
        at = start + time * way
        cell = sn.floor(at + 0.5, sn.i32)
        if ((cell ^ visited) >> 7).any():
            node, node_span = find(grid, cell, 128)
        visited, link, span = cell, node, node_span
        if node > 0:
            link, span = grid.links[node + within_lower(cell)], 8
        height, is_exact = signed(voxel(grid, link, within_leaf(cell)), surface[0], surface[1]), False
        if sn.static(extra[1] is not None):
            height = signed(element(grid, extra[1], cell), surface[0], surface[1])
            link, span = _with_field(extra[1], cell, link, span)
        ahead = min(abs(height) - sn.f32(0.6), _LONGEST_STEP)
        if link <= 0:
            ahead = _leap(VEC3(at - cell), cell, span, VEC3(way) >= 0, slowness)
        elif not surface[2] or abs(height) < 1.2:
            height, is_exact = _height(grid, extra, at, surface), True
            ahead = max(min(abs(height) * sn.f32(1.3), 1) if surface[2] else 0, sn.f32(_SHORTEST_STEP))
        if last[0] == last[0] and (height < 0) != (last[0] < 0):
            is_found, heights = (
                True,
                sn.Vector([last[0], height if is_exact and last[1] else math.nan], sn.f32),
            )
            break
        time, step, last = time + ahead, ahead, sn.Vector([height, is_exact], sn.f32)
    found = sn.f64(math.inf)
    if is_found:
        step = min(step, _LONGEST_STEP)
        found = (
            time - step + _refined(grid, extra, start + (time - step) * way, way, step, heights, surface)
        ) / length
    return found


@sn.func
def _with_field(field: Template, cell: Any, link: Any, span: Any) -> Any:
    """A tile ends where the field has nodes, and is a leaf where that has one."""
    for up, (size, within) in sn.static(enumerate([(4096, 128), (128, 8), (8, 8)])):
        if sn.is_active(field.parent(4 - up), cell // size):
            link, span = 1 if size == 8 else link, min(span, within)
    return link, span


@sn.func
def _refined(
    grid: Template, extra: Template, start: Any, way: Any, reach: Any, heights: Any, surface: Template
) -> Any:
    """By false position. Unless the heights at both ends are known, two turns first measure them."""
    ends, guess = sn.Vector([0, reach], sn.f32), sn.f32(0)
    if heights[1] == heights[1]:
        guess = reach * heights[0] / (heights[0] - heights[1])
    for turn in range(2 if heights[1] == heights[1] else 0, 12):
        height = _height(grid, extra, start + guess * way, surface)
        if turn == 0 or (turn > 1 and (height < 0) == (heights[0] < 0)):
            ends[0], heights[0], heights[1] = guess, height, heights[1] / (2 if turn > 3 else 1)
        else:
            ends[1], heights[1], heights[0] = guess, height, heights[0] / (2 if turn > 3 else 1)
        share = max(min(heights[0] / (heights[0] - heights[1]), 1), 0) if heights[0] != heights[1] else 0
        following = ends[0] + share * (ends[1] - ends[0]) if turn else reach
        is_done, guess = turn > 1 and abs(following - guess) < 0.01, following
        if is_done:
            break
    return guess


@sn.kernel
def cast_all(
    grid: Voxels,
    around: Array,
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
        out[n] = cast(grid, (around, None), box, moved(to_index, origin), way, (level, scale, is_distance))
