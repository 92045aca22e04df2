"""Obstacles that act on the velocities of an MPM grid."""

from typing import Any

import numpy as np

import snodes as sn
from snodes.io import Mesh
from snodes.physics.checks import Array, ArrayArgument, Vector
from snodes.physics.shapes import Plane

_BAND = 4
"""How many cells either side of a mesh its distance is known for."""
_LONGEST_EDGE = 8


class Collider:
    def __init__(self, shape: Any, dx: float, friction: float, sticky: bool, velocity: Vector) -> None:
        self.shape, self.velocity = shape, velocity
        self._region = _MeshDistance(shape, dx) if isinstance(shape, Mesh) else shape
        self._slack, self._friction, self._sticky = 1e-3 * dx, friction, sticky

    def points(self, spacing: float, time: float) -> Array:
        """To draw. A plane would hide the scene."""
        if isinstance(self.shape, Plane):
            return np.empty((0, len(self.velocity)))
        return np.asarray(self.shape.fill(spacing) + time * np.array(self.velocity))

    @sn.func
    def respond(self, x: Any, v: Any, time: Any) -> Any:
        """The velocity that a node at `x` is left with."""
        own = sn.Vector(self.velocity)
        distance, outward = self._region._surface(x - time * own)
        if distance <= self._slack:
            if sn.static(self._sticky):
                v = own
            else:
                normal = outward.normalized(1e-30)
                approach = (own - v).dot(normal)
                if approach > 0:
                    sliding = v - own + approach * normal
                    v = own + sliding * sn.max(1 - self._friction * approach / sliding.norm(1e-30), 0)
        return v


def _halved(triangles: Array, longest: float) -> Array:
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
def _to_triangle(x: Any, corners: Any) -> Any:
    normal = (corners[1] - corners[0]).cross(corners[2] - corners[0])
    to_edges, is_over_face = float(_BAND), normal.norm_sqr() > 1e-12
    for n in sn.static(range(3)):
        arm, edge = x - corners[n], corners[(n + 1) % 3] - corners[n]
        along = sn.math.clamp(arm.dot(edge) / (edge.norm_sqr() + 1e-30), 0, 1)
        to_edges = sn.min(to_edges, (arm - along * edge).norm())
        is_over_face = is_over_face and edge.cross(arm).dot(normal) >= 0
    return sn.select(is_over_face, abs((x - corners[0]).dot(normal)) / normal.norm(1e-30), to_edges)


class _MeshDistance:
    """The signed distance in cells at each cell's centre, less `_BAND`, so that far cells stay inactive."""

    def __init__(self, mesh: Mesh, dx: float) -> None:
        self._dx, inside = dx, mesh.fill(dx)
        if not len(inside):
            raise sn.ArgumentError(f"this mesh is thinner than a cell of {dx:g}, so nothing would hit it")
        self._distance, builder = sn.field(float), sn.FieldsBuilder()
        builder.hash(sn.ijk).dense(sn.ijk, 4).place(self._distance)
        builder.finalize()
        self._measure(_halved(mesh.triangles / dx - 0.5, _LONGEST_EDGE).astype(self._distance.dtype.numpy))
        self._negate(np.floor(inside / dx).astype(np.int32))

    @sn.kernel
    def _measure(self, triangles: ArrayArgument) -> None:
        for t in range(triangles.shape[0]):
            a, b, c = [sn.Vector([triangles[t, n, axis] for axis in range(3)]) for n in range(3)]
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

    @sn.func
    def _surface(self, x: Any) -> Any:
        at = x / self._dx - 0.5
        corner = sn.floor(at, int)
        weights = [1 - (at - corner), at - corner]
        distance, outward = float(_BAND), sn.Vector.zero(float, 3)
        for i, j, k in sn.static(sn.ndrange(2, 2, 2)):
            sample = self._distance[corner + sn.Vector([i, j, k])]
            u, v, w = weights[i].x, weights[j].y, weights[k].z
            distance += u * v * w * sample
            outward += sample * sn.Vector([(2 * i - 1) * v * w, (2 * j - 1) * u * w, (2 * k - 1) * u * v])
        return distance * self._dx, outward
