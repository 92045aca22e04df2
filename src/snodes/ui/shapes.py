"""Points, lines or triangles, as the tables that the kernels read."""

import math
import operator
from collections.abc import Hashable
from typing import Any

import numpy as np

import snodes as sn
from snodes.errors import ArgumentError
from snodes.ui.colours import one_colour
from snodes.ui.tables import TABLE, Tables, Template, on_host

Shapes = sn.types.argpack(
    **dict.fromkeys(["points", "colours", "radii", "indices"], TABLE),
    **dict.fromkeys(["count", "corners", "first", "base"], int),
)
"""Shape n has `corners` vertices in a row, from `first + n * corners`. Any `indices` stand for the vertices,
less `base`."""
Range = tuple[int, int | None]


@sn.func
def vertex(shapes: Template, n: Any, corner: Any) -> Any:
    """A shape with few corners repeats its last."""
    at = shapes.first + n * shapes.corners + min(corner, shapes.corners - 1)
    if shapes.indices.shape[0]:
        width = shapes.indices.shape[1]
        at = shapes.indices[at // width, at % width] + shapes.base
    return at


@sn.func
def triple(table: Template, row: Any) -> Any:
    return sn.Vector([table[row, 0], table[row, 1], table[row, 2]])


@sn.func
def point(shapes: Template, at: Any) -> Any:
    """NaN, which is not drawn, where there is no such vertex."""
    found = triple(shapes.points, at)
    found.z = found.z if shapes.points.shape[1] > 2 else 0.0
    return found if 0 <= at < shapes.points.shape[0] else found * math.nan


@sn.func
def colour(shapes: Template, vertices: Any, weights: Any) -> Any:
    """Red, green, blue and opacity, between three vertices."""
    found = sn.Vector([0.0, 0.0, 0.0, 0.0])
    for corner in sn.static(range(3)):
        for channel in sn.static(range(4)):
            found[channel] += weights[corner] * shapes.colours[vertices[corner], channel]
    found.w = found.w if shapes.colours.shape[1] > 3 else 1.0
    return sn.math.clamp(found, 0.0, 1.0)


def part(name: str, wanted: Range, total: int) -> tuple[int, int]:
    """Where it starts, and how many of it there are. A count may reach past the end."""
    first, count = operator.index(wanted[0]), total if wanted[1] is None else operator.index(wanted[1])
    if first < 0 or count < 0:
        raise ArgumentError(f"the offset and the count of {name} cannot be negative, as in {wanted}")
    return first, max(min(count, total - first), 0)


def per_vertex(tables: Tables, role: Hashable, name: str, given: Any, widths: Any, vertices: int) -> Any:
    table = tables.of((role, name), name, given, widths)
    if table.shape[0] < vertices:
        raise ArgumentError(f"there are {vertices:,} vertices, but only {table.shape[0]:,} {name}")
    return table


def gather(
    tables: Tables,
    role: Hashable,
    corners: int,
    points: Any,
    colours: tuple[Any, Any],
    radii: tuple[Any, Any] = (0, None),
    indices: Any = None,
    vertex_range: Range = (0, None),
    index_range: Range = (0, None),
) -> Any:
    """Colours and radii are each one for all, and then one for each vertex or None."""
    points = tables.of((role, "points"), "points", points, (2, 3))
    (first, count), base, total = part("vertices", vertex_range, points.shape[0]), 0, points.shape[0]
    if indices is None:
        indices = tables.array("no indices", int, (0, 1))
    else:
        indices = tables.of((role, "indices"), "indices", indices, (1, 2, 3), int)
        base, (first, count) = first, part("indices", index_range, math.prod(indices.shape))
    if colours[1] is None:
        colour_table = tables.of_rows((role, "colours"), one_colour(colours[0])[None])
    else:
        colour_table = per_vertex(tables, role, "colours", colours[1], (3, 4), total)
    if radii[1] is None:
        if (radius := on_host(radii[0])).size != 1:
            raise ArgumentError(f"a radius or a width is one number here, not {radius.size:,}")
        radius_table = tables.of_rows((role, "radii"), np.reshape(radius, (1, 1)))
    else:
        radius_table = per_vertex(tables, role, "radii", radii[1], (1,), total)
    return Shapes(points, colour_table, radius_table, indices, count // corners, corners, first, base)
