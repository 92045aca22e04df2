"""What an MPM collider asks of its shape: how far a point is from it, and whether a path runs into it.

`crossing(a, b)` gives how far b must move along a normal to end a skin's width clear of the surface that the
path from a meets first, and that normal. The distance is 0 if the path is free.

`look(x, corner)` gives whether the surface may hide any of a particle's nodes from it, and a view. From that
view `hiding` gives, for each node, the normal of the surface in between, or zero.
"""

from typing import Any

import numpy as np

import snodes as sn
from snodes.io import Mesh
from snodes.physics.checks import Array, ArrayArgument
from snodes.physics.facets import SKIN, Facets, corners_of, halved, on_cells, to_triangle
from snodes.physics.regions import Shape
from snodes.physics.shapes import Plane

_THICK = 4
"""With this many cells, two layers of nodes lie nearer to each face than to the opposite one."""
_BAND = 4
"""How many cells either side of a mesh its distance is known for."""
_LONGEST_EDGE = 8
_MOST_STEPS = 300
"""Of half a skin each, they reach from a particle to its farthest node."""
_FAR = 512
"""A plane that is given by a point this many cells away would be rounded too coarsely."""
_PATHS, _NODES = 1.0, 1.55
"""How far from a cell's centre, along each axis, its lists of triangles reach. The first covers a step whose
middle is in the cell. The second covers a particle's nodes, if the middle one is."""


class Convex:
    """A shape that lies wholly behind the tangent plane that `_surface` gives."""

    def __init__(self, shape: Shape, dx: float) -> None:
        self._given, self._dx, self._skin = shape._ready(dx / 2), dx, SKIN * dx
        self.is_thin = (shape._thickness() or 0) < (_THICK - 1e-6) * dx

    def place(self, offset: Array) -> None:
        is_far = isinstance(self._given, Plane) and np.abs(self._given.point).max() > _FAR * self._dx
        self._shape = self._given._moved(offset) if offset.any() or is_far else self._given

    def seal(self) -> None:
        """It needs nothing more to find crossings."""

    @sn.func
    def distance(self, x: Any) -> Any:
        return self._shape._surface(x)

    @sn.func
    def look(self, x: Any, corner: Any) -> Any:
        return self._shape._surface(x)[0] < 1.5 * x.n**0.5 * self._dx, 0

    @sn.func
    def hiding(self, view: Any, x: Any, node: Any, offset: Any) -> Any:
        depth, normal = self.crossing(x, node)
        return normal * (depth > 0)

    @sn.func
    def crossing(self, a: Any, b: Any) -> Any:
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


class Traced(Convex):
    """Any shape with a distance. It counts as thin, since its parts may be.

    That also gives the right normal where two parts meet: it is taken outside, where a path comes from.
    """

    @sn.func
    def crossing(self, a: Any, b: Any) -> Any:
        """Walks the path in steps that the distance says are free."""
        depth, normal, gone, length = 0.0, a * 0, 0.0, (b - a).norm(1e-30)
        for _ in range(_MOST_STEPS):
            x = a + gone / length * (b - a)
            height, outward = self._shape._surface(x)
            if height <= 1.5 * self._skin:
                normal = outward.normalized(1e-30)
                least = sn.select(height < 0 and gone == 0, height, self._skin)
                short = least - height + normal.dot(x - b)
                # Over a flush cut the distance falls to zero although nothing is there.
                is_solid = self._shape._surface(x - (sn.max(height, 0) + self._skin / 20) * normal)[0] < 0
                if short > 0 and (is_solid or height < 0):
                    depth = short
                    break
            if gone >= length or height > length - gone + self._skin:
                break
            gone = sn.min(gone + sn.max(abs(height) - self._skin, self._skin / 2), length)
        return depth, normal


def surface_of(shape: Shape | Mesh, dx: float) -> "Convex | Meshed":
    if isinstance(shape, Mesh):
        return Meshed(shape, dx)
    return Convex(shape, dx) if shape._thickness() else Traced(shape, dx)


class Meshed:
    """Keeps the signed distance in cells at each cell's centre, less `_BAND` so that far cells stay inactive.

    Cells are counted from the mesh's own middle, so they are small numbers wherever it is.
    """

    def __init__(self, mesh: Mesh, dx: float) -> None:
        self._dx, inside, (low, high) = dx, mesh.fill(dx), mesh.bounds
        if not len(inside) and (high - low).max() < dx:
            raise sn.ArgumentError(f"this mesh is thinner than a cell of {dx:g} every way; check the units")
        self._middle = np.round((low + high) / 2 / dx) * dx
        on_cells(distance := sn.field(float))
        self._distance = distance
        in_cells = (mesh.triangles - self._middle) / dx - 0.5
        self._triangles = halved(in_cells, _LONGEST_EDGE).astype(distance.dtype.numpy)
        self._measure(self._triangles)
        self._negate(np.floor((inside - self._middle) / dx).astype(np.int32))
        self._find_thin(self._triangles, are_thin := np.zeros(len(self._triangles), np.int32))
        self.is_thin = bool(are_thin.any())
        self._thin: Any = Facets(self._triangles[are_thin > 0], _NODES) if self.is_thin else None
        self._all: Any = None

    def place(self, offset: Array) -> None:
        self._zero = tuple(map(float, (self._middle + offset) / self._dx + 0.5))

    def seal(self) -> None:
        self._all = self._all or Facets(self._triangles, _PATHS)

    @sn.kernel
    def _measure(self, triangles: ArrayArgument) -> None:
        for t in range(triangles.shape[0]):
            a, b, c = corners_of(triangles, t)
            low, high = sn.ceil(sn.min(a, b, c), int) - _BAND, sn.ceil(sn.max(a, b, c), int) + _BAND
            for cell in sn.grouped(sn.ndrange((low.x, high.x), (low.y, high.y), (low.z, high.z))):
                distance = to_triangle(sn.cast(cell, float), [a, b, c])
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
            a, b, c = corners_of(triangles, t)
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
    def look(self, x: Any, corner: Any) -> Any:
        view = self._thin.look(self._in_cells(x), self._in_cells(corner))
        return view.max() >= 0, view

    @sn.func
    def hiding(self, view: Any, x: Any, node: Any, offset: Any) -> Any:
        return self._thin.hiding(view, self._in_cells(x), offset)

    @sn.func
    def crossing(self, a: Any, b: Any) -> Any:
        depth, normal = self._all.crossing(self._in_cells(a), self._in_cells(b))
        return depth * self._dx, normal
