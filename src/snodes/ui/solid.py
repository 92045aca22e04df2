"""Draws lit balls, lines and triangles in space.

Each pixel keeps the greatest *key* that any shape offers it: nearness in the high half, and the shape's
number in the low half. Then the pixel is shaded once, for that shape. All of it is in the eye's coordinates,
where x is to the right, y is up and z is depth.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

import snodes as sn
from snodes.errors import ArgumentError
from snodes.ui import raster
from snodes.ui.camera import View
from snodes.ui.picture import Picture, lay_over
from snodes.ui.shapes import Shapes, colour, point, triple, vertex
from snodes.ui.tables import TABLE, Array, Host, Table, Template

_View = sn.types.struct(
    to_eye=sn.math.mat4, scale=sn.math.vec2, centre=sn.math.vec2, near=float, far=float, is_perspective=bool
)
_Job = sn.types.argpack(
    shapes=Shapes,
    corners=sn.template(),
    view=_View,
    **dict.fromkeys(["normals", "transforms"], TABLE),
    **dict.fromkeys(["large", "keys"], sn.types.ndarray()),
    **dict.fromkeys(["first_instance", "count", "first_number"], int),
    **dict.fromkeys(["two_sided", "is_wireframe"], bool),
)
Job = Annotated[Any, _Job]
_LEAST_PIXELS = 0.71
"""A ball of this radius covers the centre of at least one pixel."""
_MOST = 2**31 - 1


class Body(NamedTuple):
    """Shapes that are drawn once, or once for each of some rows of `transforms`."""

    shapes: Any
    normals: Any = None
    transforms: Any = None
    instances: tuple[int, int] = (0, 1)
    two_sided: bool = False
    is_wireframe: bool = False


@sn.func
def _project(view: Any, at: Any) -> Any:
    return view.centre + view.scale * at.xy / (at.z if view.is_perspective else 1.0)


@sn.func
def _ray(view: Any, x: Any, y: Any) -> Any:
    """Its start and its step for a unit of depth."""
    seen = (sn.Vector([x, y]) + 0.5 - view.centre) / view.scale
    start, step = (seen * 0, seen) if view.is_perspective else (seen, seen * 0)
    return sn.Vector([start.x, start.y, 0.0]), sn.Vector([step.x, step.y, 1.0])


@sn.func
def _moved(matrix: Any, at: Any) -> Any:
    return (matrix @ sn.Vector([at.x, at.y, at.z, 1.0])).xyz


@sn.func
def _to_eye(job: Template, n: Any) -> Any:
    matrix = job.view.to_eye
    if sn.static(job.corners == 3) and job.transforms.shape[0]:
        row = job.first_instance + n // job.shapes.count
        matrix = matrix @ sn.Matrix([[job.transforms[row, 4 * i + j] for j in range(4)] for i in range(4)])
    return matrix


@sn.func
def _cut(view: Any, a: Any, b: Any) -> Any:
    """How far to go from `a` towards `b` to be past the near plane."""
    return (view.near - a.z) / (b.z - a.z) if a.z < view.near <= b.z else 0.0


@sn.func
def _outline(job: Template, n: Any) -> Any:
    view, matrix = job.view, _to_eye(job, n)
    own = n % job.shapes.count if sn.static(job.corners == 3) else n
    vertices = sn.Vector([vertex(job.shapes, own, min(corner, job.corners - 1)) for corner in range(3)])
    a, b, c = [_moved(matrix, point(job.shapes, vertices[corner])) for corner in range(3)]
    radius, reach, cuts = job.shapes.radii[vertices[0], 0], 0.01, sn.Vector([0.0, 1.0])
    is_seen = max(a.z, b.z, c.z) >= view.near and min(a.z, b.z, c.z) <= view.far
    if sn.static(job.corners == 1):
        is_seen, zoom = is_seen and radius > 0, abs(view.scale).max()
        radius = max(radius, _LEAST_PIXELS / zoom * (a.z if view.is_perspective else 1.0))
        reach = radius * zoom
        if view.is_perspective:
            reach *= a.norm() / a.z / max(a.z - radius, view.near)
    elif sn.static(job.corners == 2):
        cuts = sn.Vector([_cut(view, a, b), 1 - _cut(view, b, a)])
        a, b = a + cuts[0] * (b - a), a + cuts[1] * (b - a)
        c, radius = b, max(radius / 2, 0.5)
        reach = radius
    elif job.is_wireframe:
        reach = 0.5
    p, q, r = _project(view, a), _project(view, b), _project(view, c)
    if sn.static(job.corners == 3) and view.is_perspective and min(a.z, b.z, c.z) < view.near:
        p, q, r, reach = view.centre, view.centre, view.centre, 1e6  # It may be anywhere.
    is_seen = is_seen and (abs(a) + abs(b) + abs(c)).sum() < math.inf
    return p, q, r, reach if is_seen else math.nan, (a, b, c, radius, cuts, vertices)


@sn.func
def _meet_ball(view: Any, centre: Any, radius: Any, x: Any, y: Any) -> Any:
    start, step = _ray(view, x, y)
    middle = (centre - start).dot(step) / step.norm_sqr()
    inside = radius**2 - (start + middle * step - centre).norm_sqr()
    return middle - sn.sqrt(inside / step.norm_sqr()) if inside >= 0 else math.inf


@sn.func
def _meet_line(view: Any, a: Any, b: Any, radius: Any, x: Any, y: Any) -> Any:
    along, distance = raster.nearest_on(_project(view, a), _project(view, b), sn.Vector([x, y]) + 0.5)
    if view.is_perspective:
        along = along * a.z / (along * a.z + (1 - along) * b.z)
    return a.z + along * (b.z - a.z) if distance <= radius else math.inf, along


@sn.func
def _meet_triangle(view: Any, a: Any, b: Any, c: Any, x: Any, y: Any) -> Any:
    """It is widened by as much as rounding could open between two neighbours."""
    start, step = _ray(view, x, y)
    area, turn = step.dot((b - a).cross(c - a)), (a - start).cross(step)
    u, v = turn.dot(c - a) / area, -turn.dot(b - a) / area
    slack = 4e-7 * a.norm() * ((b - a).norm() + (c - a).norm()) / abs(area)
    weights = sn.Vector([1 - u - v, u, v])
    is_met = weights.min() >= -min(slack, 0.05)
    return weights.dot(sn.Vector([a.z, b.z, c.z])) if is_met else math.inf, weights


@sn.func
def _meet(job: Template, shape: Template, x: Any, y: Any) -> Any:
    """The depth, which is infinite for a miss, and the weights of the three vertices."""
    a, b, c, radius, cuts, _ = shape
    depth, weights = math.inf, sn.Vector([1.0, 0.0, 0.0])
    if sn.static(job.corners == 1):
        depth = _meet_ball(job.view, a, radius, x, y)
    elif sn.static(job.corners == 2):
        depth, along = _meet_line(job.view, a, b, radius, x, y)
        weights.y = cuts[0] + along * (cuts[1] - cuts[0])
        weights.x = 1 - weights.y
    elif job.is_wireframe:
        ends = sn.Matrix.rows([a, b, c, a])
        for edge in range(3):
            found, along = _meet_line(job.view, ends[edge, :], ends[edge + 1, :], 0.5, x, y)
            if found < depth:
                depth, weights = found, weights * 0
                weights[edge], weights[(edge + 1) % 3] = 1 - along, along
    else:
        depth, weights = _meet_triangle(job.view, a, b, c, x, y)
    return depth, weights


@sn.func
def _offer(job: Template, shape: Template, n: Any, x: Any, y: Any) -> None:
    depth = _meet(job, shape, x, y)[0]
    if job.view.near <= depth <= job.view.far:
        bits = sn.bit_cast(sn.cast(depth - job.view.near, sn.f32), sn.i32)
        key = sn.cast(_MOST - bits, sn.i64) << 32 | job.first_number + n
        if key > job.keys[y, x]:
            sn.atomic_max(job.keys[y, x], key)


@sn.kernel
def _cover(job: Job, is_second: bool) -> None:
    size = sn.Vector([job.keys.shape[1], job.keys.shape[0]])
    raster.scan(job, job.count, size, is_second, _outline, _offer)


@sn.func
def _normal(job: Template, n: Any, vertices: Any, weights: Any) -> Any:
    given = sum(weights[k] * triple(job.normals, vertices[k]) for k in range(3))
    return _to_eye(job, n)[:3, :3].inverse().transpose() @ given


@sn.kernel
def _shade(job: Job, lights: Table, layer: Array) -> None:
    """A row of `lights` is a place and a colour. The first is the ambient light."""
    for y, x in layer:
        n = int(job.keys[y, x] & _MOST) - job.first_number
        if job.keys[y, x] and 0 <= n < job.count:
            shape = _outline(job, n)[4]
            weights = _meet(job, shape, x, y)[1]
            paint, light = colour(job.shapes, shape[5], weights), sn.Vector([1.0, 1.0, 1.0])
            if sn.static(job.corners != 2):
                start, step = _ray(job.view, x, y)
                depth = sn.bit_cast(sn.cast(_MOST - (job.keys[y, x] >> 32), sn.i32), sn.f32) + job.view.near
                at = start + depth * step
                normal = at - shape[0] if sn.static(job.corners == 1) else _normal(job, n, shape[5], weights)
                normal, light = normal / max(normal.norm(), 1e-30), light * 0
                for row in range(lights.shape[0]):
                    facing = normal.dot((triple(lights, row) - at).normalized())
                    facing = 1.0 if row == 0 else abs(facing) if job.two_sided else max(facing, 0.0)
                    light += facing * sn.Vector([lights[row, 3 + k] for k in range(3)])
            lay_over(layer, x, y, min(paint.xyz * light, 1.0), paint.w)


@sn.kernel
def add_up_normals(shapes: Annotated[Any, Shapes], normals: Array) -> None:
    """Each vertex gets the mean direction of its triangles."""
    for row, axis in normals:
        normals[row, axis] = 0
    for n in range(shapes.count):
        vertices = [vertex(shapes, n, corner) for corner in range(3)]
        a, b, c = [point(shapes, each) for each in vertices]
        normal = (b - a).cross(c - a)
        if 0 < normal.norm() < math.inf:
            for corner, axis in sn.static(sn.ndrange(3, 3)):
                normals[vertices[corner], axis] += normal[axis] / normal.norm()


def _keys(picture: Picture) -> Any:
    return picture.tables.array("keys", sn.i64, picture.size[::-1])


def find_nearest(picture: Picture, view: View, bodies: Sequence[Body]) -> list[Any]:
    """Fills the keys, and gives the jobs."""
    (keys := _keys(picture)).fill(0)
    jobs, number, nothing = [], 0, picture.tables.array("no rows", float, (0, 1))
    for body in bodies:
        if number + (count := body.shapes.count * body.instances[1]) > _MOST:
            raise ArgumentError("a scene holds at most 2**31 - 1 shapes")
        if count:
            job = _Job(
                *(body.shapes, body.shapes.corners, _View(*view)),
                *(nothing if x is None else x for x in (body.normals, body.transforms)),
                *(raster.list_for(picture.tables, count), keys, body.instances[0], count, number),
                *(body.two_sided, body.is_wireframe),
            )
            _cover(job, False)
            _cover(job, True)
            jobs.append(job)
            number += count
    return jobs


def draw(picture: Picture, view: View, bodies: Sequence[Body], lights: Host) -> None:
    places = lights[:, :3] @ view.to_eye[:3, :3].T + view.to_eye[:3, 3]
    table = picture.tables.of_rows("lights", np.hstack([places, lights[:, 3:]]))
    for job in find_nearest(picture, view, bodies):
        _shade(job, table, picture.layer)


def nearest(picture: Picture, view: View) -> tuple[Host, Host]:
    """For each pixel, the depth and the number of the nearest shape, or infinity and -1."""
    keys = _keys(picture).to_numpy()
    depths = np.where(keys, _MOST - (keys >> 32), 0).astype(np.int32).view(np.float32) + view.near
    return np.where(keys, depths, np.inf), np.where(keys, keys & _MOST, -1)
