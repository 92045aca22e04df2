"""Draws circles, lines and triangles in the plane, all at once and yet as if in order.

The first pass finds the last shape that covers each pixel wholly. The second sums the later ones that cover
it in part, such as smooth edges. Those are mixed by their opacity, with no regard to their order.
"""

from typing import Annotated, Any

import snodes as sn
from snodes.ui import raster
from snodes.ui.picture import Picture, lay_over
from snodes.ui.shapes import Shapes, colour, point, vertex
from snodes.ui.tables import Array, Template

_Job = sn.types.argpack(
    shapes=Shapes, unit=float, margin=float, **dict.fromkeys(["large", "last", "sums"], sn.types.ndarray())
)
"""A radius is `unit` times its number plus `margin` pixels, and the edge fades over the last pixel."""
Job = Annotated[Any, _Job]
_OPAQUE = 0.998


@sn.func
def _size(job: Template) -> Any:
    return sn.Vector([job.last.shape[1], job.last.shape[0]])


@sn.func
def _outline(job: Template, n: Any) -> Any:
    """A shape whose last two vertices are the same is a line with round ends, or a circle."""
    vertices = sn.Vector([vertex(job.shapes, n, corner) for corner in range(3)])
    a, b, c = [point(job.shapes, vertices[corner]).xy * _size(job) for corner in range(3)]
    radius = job.shapes.radii[vertices[0], 0] * job.unit
    radius = radius + job.margin if radius > 0 and vertices[1] == vertices[2] else 0.0
    return a, b, c, radius + 0.01, (a, b, c, radius, vertices)


@sn.func
def _paint(job: Template, shape: Template, x: Any, y: Any) -> Any:
    """Its colour there, with an opacity that counts how much of the pixel it covers."""
    a, b, c, radius, vertices = shape
    pixel, weights, cover = sn.Vector([x, y]) + 0.5, sn.Vector([0.0, 0.0, 0.0]), 0.0
    if vertices[1] == vertices[2]:
        along, distance = raster.nearest_on(a, b, pixel)
        weights, cover = sn.Vector([1 - along, along, 0.0]), sn.math.clamp(radius - distance, 0.0, 1.0)
    else:
        area = (b - a).cross(c - a)
        weights = sn.Vector([(c - b).cross(pixel - b), (a - c).cross(pixel - c), (b - a).cross(pixel - a)])
        slack = 1e-4 * sn.Vector([(c - b).norm(), (a - c).norm(), (b - a).norm()])  # Against cracks.
        if area != 0 and (weights * sn.math.sign(area) + slack).min() >= 0:
            weights, cover = weights / area, 1.0
    found = sn.Vector([0.0, 0.0, 0.0, 0.0])
    if cover > 0:
        found = colour(job.shapes, vertices, weights)
        found.w *= cover
    return found


@sn.func
def _visit(job: Template, shape: Template, n: Any, x: Any, y: Any) -> None:
    if n >= job.last[y, x]:
        paint = _paint(job, shape, x, y)
        if paint.w >= _OPAQUE:
            sn.atomic_max(job.last[y, x], n + 1)
        elif paint.w > 0 and job.sums.shape[0]:
            job.sums[y, x] -= sn.log(1 - paint.w) * sn.Vector([paint.x, paint.y, paint.z, 1.0])


@sn.kernel
def _cover(job: Job, is_second: bool) -> None:
    """With no `sums` it is the first pass."""
    raster.scan(job, job.shapes.count, _size(job), is_second, _outline, _visit)


@sn.kernel
def _resolve(job: Job, layer: Array) -> None:
    """Leaves `last` and `sums` as zeros."""
    for y, x in layer:
        if job.last[y, x]:
            paint = _paint(job, _outline(job, job.last[y, x] - 1)[4], x, y)
            layer[y, x], job.last[y, x] = [paint.x, paint.y, paint.z, 1.0], 0
        total = job.sums[y, x]
        if total.w > 0:
            lay_over(layer, x, y, total.xyz / total.w, 1 - sn.exp(-total.w))
            job.sums[y, x] = 0


def draw(picture: Picture, shapes: Any, unit: float = 1, margin: float = 0) -> None:
    """Points run from 0 to 1 across the picture."""
    if shapes.count:
        tables, layer = picture.tables, picture.layer
        last, large = tables.array("last", int, layer.shape), raster.list_for(tables, shapes.count)
        for shape in ((0, 0), layer.shape):
            job = _Job(shapes, unit, margin, large, last, tables.array(shape, sn.math.vec4, shape))
            _cover(job, False)
            _cover(job, True)
        _resolve(job, layer)
