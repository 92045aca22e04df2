"""What an MPM collider asks of its shape: how far a point is from it, and whether a path runs into it.

`crossing(a, b)` gives how far b must move along a normal to end a skin's width clear of the surface that the
path from a meets first, and that normal. The distance is 0 if the path is free.
"""

from typing import Any

import numpy as np

import snodes as sn
from snodes.io import Mesh
from snodes.physics.checks import Array, ArrayArgument, Template
from snodes.physics.shapes import Box, Plane, Sphere

SKIN = 0.02
"""In cells. It is far more than rounding, which could otherwise put a particle on the wrong side."""
_THICK = 4
"""With this many cells, two layers of nodes lie nearer to each face than to the opposite one."""
_BAND = 4
"""How many cells either side of a mesh its distance is known for."""
_LONGEST_EDGE = 8
_FAR = 512
"""A plane that is given by a point this many cells away would be rounded too coarsely."""
_LISTED = 1.3
"""A cell lists the triangles within this many cells of its centre along each axis. That covers any path
whose middle is in the cell, and which goes no farther than from a particle to one of its nodes."""


class Convex:
    """A plane, a box or a sphere. Each lies wholly behind the tangent plane that `_surface` gives."""

    def __init__(self, shape: Plane | Box | Sphere, dx: float) -> None:
        self._given, self._dx, self._skin = shape, dx, SKIN * dx
        self.is_thin = shape._thickness() < (_THICK - 1e-6) * dx

    def place(self, offset: Array) -> None:
        is_far = isinstance(self._given, Plane) and np.abs(self._given.point).max() > _FAR * self._dx
        self._shape = self._given._moved(offset) if offset.any() or is_far else self._given

    def seal(self) -> None:
        """It needs nothing more to find crossings."""

    @sn.func
    def distance(self, x: Any) -> Any:
        return self._shape._surface(x)

    @sn.func
    def crossing(self, a: Any, b: Any, only_thin: Template) -> Any:
        """Goes from one tangent plane to the next, until the rest of the path is in front of one."""
        depth, normal = 0.0, a * 0
        for _ in range(6):
            height, outward = self._shape._surface(a)
            normal = outward.normalized(1e-30)
            fall, least = normal.dot(a - b), sn.select(height < 0, height, self._skin)
            if height - fall >= least:
                break
            if height <= 1.5 * self._skin:
                depth = least - height + fall
                break
            a += (height - self._skin) / fall * (b - a)
        return depth, normal


def _on_cells(*fields: Any) -> None:
    builder = sn.FieldsBuilder()
    builder.hash(sn.ijk).dense(sn.ijk, 4).place(*fields)
    builder.finalize()


def halved(triangles: Array, longest: float) -> Array:
    """The same surface with no edge past `longest`, so that each triangle is near few cells."""
    done = []
    while len(triangles):
        lengths = np.linalg.norm(np.roll(triangles, -1, axis=1) - triangles, axis=2)
        is_short = lengths.max(axis=1) <= longest
        done.append(triangles[is_short])
        turns = (lengths.argmax(axis=1)[:, None] + np.arange(3)) % 3
        a, b, c = np.take_along_axis(triangles, turns[..., None], axis=1)[~is_short].transpose(1, 0, 2)
        triangles = np.concatenate([np.stack([end, (a + b) / 2, c], axis=1) for end in (a, b)])
    return np.concatenate(done)


@sn.func
def _corners(triangles: Template, t: Any) -> Any:
    return [sn.Vector([triangles[t, n, axis] for axis in range(3)]) for n in range(3)]


@sn.func
def _to_triangle(x: Any, corners: Any) -> Any:
    normal = (corners[1] - corners[0]).cross(corners[2] - corners[0])
    to_edges, is_over_face = float(_BAND), normal.norm_sqr() > 1e-12
    for n in sn.static(range(3)):
        arm, edge = x - corners[n], corners[(n + 1) % 3] - corners[n]
        along = sn.math.clamp(arm.dot(edge) / (edge.norm_sqr() + 1e-30), 0, 1)
        to_edges = sn.min(to_edges, (arm - along * edge).norm())
        is_over_face = is_over_face and edge.cross(arm).dot(normal) >= 0
    return sn.select(is_over_face, abs((x - corners[0]).dot(normal)) / normal.norm(1e-30), to_edges)


class _Facets:
    """Triangles, listed by the cells that they are near. The unit is a cell, whose centre is its index."""

    def __init__(self, triangles: Array) -> None:
        a, b, c = triangles.astype(float).transpose(1, 0, 2)
        areas = np.linalg.norm(normals := np.cross(b - a, c - a), axis=1, keepdims=True)
        self._triangles, self._normals = sn.field(float, (len(a), 3, 3)), sn.Vector.field(3, float, len(a))
        self._triangles.from_numpy(triangles)
        self._normals.from_numpy(normals / np.maximum(areas, 1e-30))
        self._start, self._stop = sn.field(sn.i32), sn.field(sn.i32)
        _on_cells(self._start, self._stop)
        self._enter(False)
        self._lists = sn.field(sn.i32, self._share_out())
        self._enter(True)

    @sn.kernel
    def _enter(self, has_room: Template) -> None:
        for t in self._normals:
            a, b, c = _corners(self._triangles, t)
            low, high = sn.ceil(sn.min(a, b, c) - _LISTED, int), sn.ceil(sn.max(a, b, c) + _LISTED, int)
            normal = self._normals[t]
            for cell in sn.grouped(sn.ndrange((low.x, high.x), (low.y, high.y), (low.z, high.z))):
                if abs(normal.dot(cell - a)) <= _LISTED * abs(normal).sum():
                    slot = sn.atomic_add(self._stop[cell], 1)
                    if sn.static(has_room):
                        self._lists[slot] = t

    @sn.kernel
    def _share_out(self) -> int:
        """Turns each cell's count into an empty stretch of the lists. Gives a length for them."""
        total = 1
        for cell in sn.grouped(self._stop):
            self._start[cell] = self._stop[cell] = sn.atomic_add(total, self._stop[cell])
        return total

    @sn.func
    def crossing(self, a: Any, b: Any) -> Any:
        depth, found, soonest = 0.0, a * 0, 2.0
        cell = sn.floor((a + b) / 2 + 0.5, int)
        for slot in range(self._start[cell], self._stop[cell]):
            t = self._lists[slot]
            corners, normal = _corners(self._triangles, t), self._normals[t]
            normal *= sn.select(normal.dot(a - corners[0]) < 0, -1, 1)
            before, after = normal.dot(a - corners[0]), normal.dot(b - corners[0])
            if after < SKIN and normal.norm_sqr() > 0.5:
                when = sn.select(after < 0, before / (before - after), 1.0)
                on_plane = a + when * (b - a) - sn.max(after, 0) * normal
                is_first = when < soonest or (when == soonest and SKIN - after > depth)
                if is_first and _to_triangle(on_plane, corners) < SKIN / 4:
                    depth, found, soonest = SKIN - after, normal, when
        return depth, found


class Meshed:
    """Keeps the signed distance in cells at each cell's centre, less `_BAND` so that far cells stay inactive.

    Cells are counted from the mesh's own middle, so they are small numbers wherever it is.
    """

    def __init__(self, mesh: Mesh, dx: float) -> None:
        self._dx, inside, (low, high) = dx, mesh.fill(dx), mesh.bounds
        if not len(inside) and (high - low).max() < dx:
            raise sn.ArgumentError(f"this mesh is thinner than a cell of {dx:g} every way; check the units")
        self._middle = np.round((low + high) / 2 / dx) * dx
        _on_cells(distance := sn.field(float))
        self._distance = distance
        in_cells = (mesh.triangles - self._middle) / dx - 0.5
        self._triangles = halved(in_cells, _LONGEST_EDGE).astype(distance.dtype.numpy)
        self._measure(self._triangles)
        self._negate(np.floor((inside - self._middle) / dx).astype(np.int32))
        self._find_thin(self._triangles, are_thin := np.zeros(len(self._triangles), np.int32))
        self.is_thin = bool(are_thin.any())
        self._thin: Any = _Facets(self._triangles[are_thin > 0]) if self.is_thin else None
        self._all = self._thin if are_thin.all() else None

    def place(self, offset: Array) -> None:
        self._zero = tuple(map(float, (self._middle + offset) / self._dx + 0.5))

    def seal(self) -> None:
        self._all = self._all or _Facets(self._triangles)

    @sn.kernel
    def _measure(self, triangles: ArrayArgument) -> None:
        for t in range(triangles.shape[0]):
            a, b, c = _corners(triangles, t)
            low, high = sn.ceil(sn.min(a, b, c), int) - _BAND, sn.ceil(sn.max(a, b, c), int) + _BAND
            for cell in sn.grouped(sn.ndrange((low.x, high.x), (low.y, high.y), (low.z, high.z))):
                distance = _to_triangle(sn.cast(cell, float), [a, b, c])
                if distance < _BAND:
                    sn.atomic_min(self._distance[cell], distance - _BAND)

    @sn.kernel
    def _negate(self, inside: ArrayArgument) -> None:
        for n in range(inside.shape[0]):
            cell = sn.Vector([inside[n, axis] for axis in range(3)])
            self._distance[cell] = -2 * _BAND - self._distance[cell]

    @sn.kernel
    def _find_thin(self, triangles: ArrayArgument, are_thin: ArrayArgument) -> None:
        """A triangle is thin if, from some point of it, the solid soon ends both ways along the normal."""
        for t in range(triangles.shape[0]):
            a, b, c = _corners(triangles, t)
            normal, steps = (b - a).cross(c - a), sn.ceil(sn.max((b - a).norm(), (c - a).norm()), int)
            for i, j in sn.ndrange(steps, steps):
                if i + j < steps and normal.norm_sqr() > 1e-10:
                    x, ends = a + ((i + 1 / 3) * (b - a) + (j + 1 / 3) * (c - a)) / steps, 0
                    for side, depth in sn.ndrange(2, (1, _THICK + 1)):
                        if self._sample(x + (2 * side - 1) * depth * normal.normalized())[0] > 0.4:
                            ends |= 1 << side
                    if ends == 3:
                        are_thin[t] = 1

    @sn.func
    def _sample(self, at: Any) -> Any:
        corner = sn.floor(at, int)
        weights = [1 - (at - corner), at - corner]
        distance, outward = float(_BAND), sn.Vector.zero(float, 3)
        for i, j, k in sn.static(sn.ndrange(2, 2, 2)):
            sample = self._distance[corner + sn.Vector([i, j, k])]
            u, v, w = weights[i].x, weights[j].y, weights[k].z
            distance += u * v * w * sample
            outward += sample * sn.Vector([(2 * i - 1) * v * w, (2 * j - 1) * u * w, (2 * k - 1) * u * v])
        return distance, outward

    @sn.func
    def _in_cells(self, x: Any) -> Any:
        """The clamp keeps a mesh that is very far away within the range of the fields."""
        return sn.math.clamp(x / self._dx - sn.Vector(self._zero), -2e6, 2e6)

    @sn.func
    def distance(self, x: Any) -> Any:
        distance, outward = self._sample(self._in_cells(x))
        return distance * self._dx, outward

    @sn.func
    def crossing(self, a: Any, b: Any, only_thin: Template) -> Any:
        facets = sn.static(self._thin if only_thin else self._all)
        depth, normal = facets.crossing(self._in_cells(a), self._in_cells(b))
        return depth * self._dx, normal
