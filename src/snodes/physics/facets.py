"""Triangles in kernels: the distance to one, and those that a path or a line of sight meets."""

import itertools
import math
from typing import Any

import numpy as np

import snodes as sn
from snodes.physics.checks import Array, Template

SKIN = 0.02
"""In cells. It is far more than rounding, which could otherwise put a particle on the wrong side."""


def on_cells(*fields: Any) -> None:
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
def corners_of(triangles: Template, t: Any) -> Any:
    return [sn.Vector([triangles[t, n, axis] for axis in range(3)]) for n in range(3)]


@sn.func
def to_triangle(x: Any, corners: Any) -> Any:
    normal = (corners[1] - corners[0]).cross(corners[2] - corners[0])
    to_edges, is_over_face = math.inf, normal.norm_sqr() > 1e-12
    for n in sn.static(range(3)):
        arm, edge = x - corners[n], corners[(n + 1) % 3] - corners[n]
        along = sn.math.clamp(arm.dot(edge) / (edge.norm_sqr() + 1e-30), 0, 1)
        to_edges = sn.min(to_edges, (arm - along * edge).norm())
        is_over_face = is_over_face and edge.cross(arm).dot(normal) >= 0
    return sn.select(is_over_face, abs((x - corners[0]).dot(normal)) / normal.norm(1e-30), to_edges)


class Facets:
    """Triangles, listed by the cells that they are near. The unit is a cell, whose centre is its index."""

    def __init__(self, triangles: Array, reach: float) -> None:
        self._reach = reach
        a, b, c = triangles.astype(float).transpose(1, 0, 2)
        areas = np.linalg.norm(normals := np.cross(b - a, c - a), axis=1, keepdims=True)
        self._triangles, self._normals = sn.field(float, (len(a), 3, 3)), sn.Vector.field(3, float, len(a))
        self._triangles.from_numpy(triangles)
        self._normals.from_numpy(normals / np.maximum(areas, 1e-30))
        self._start, self._stop = sn.field(sn.i32), sn.field(sn.i32)
        on_cells(self._start, self._stop)
        self._enter(False)
        self._lists = sn.field(sn.i32, self._share_out())
        self._enter(True)

    @sn.kernel
    def _enter(self, has_room: Template) -> None:
        for t in self._normals:
            a, b, c = corners_of(self._triangles, t)
            normal, reach = self._normals[t], self._reach
            low, high = sn.ceil(sn.min(a, b, c) - reach, int), sn.ceil(sn.max(a, b, c) + reach, int)
            for cell in sn.grouped(sn.ndrange((low.x, high.x), (low.y, high.y), (low.z, high.z))):
                if abs(normal.dot(cell - a)) <= reach * abs(normal).sum():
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
    def _facing(self, t: Any, x: Any) -> Any:
        """A triangle's normal on the side of the point."""
        normal = self._normals[t]
        return normal * sn.select(normal.dot(x - corners_of(self._triangles, t)[0]) < 0, -1, 1)

    @sn.func
    def look(self, x: Any, corner: Any) -> Any:
        """For each node, the first triangle on the way to it, or -1. Each triangle is read once for all."""
        first, soonest = sn.Vector([-1] * 27), sn.Vector([1e9] * 27)
        cell = sn.floor(corner + 1.5, int)
        for slot in range(self._start[cell], self._stop[cell]):
            t = self._lists[slot]
            a, b, c = [each - x for each in corners_of(self._triangles, t)]
            normal, turn = self._facing(t, x), sn.select(a.cross(b).dot(c) < 0, -1, 1)
            # The triangle hides what is behind it, within these three planes through the particle.
            sides, height = turn * sn.Matrix.rows([a.cross(b), b.cross(c), c.cross(a)]), -normal.dot(a)
            at_corner, fall_to_corner = sides @ (corner - x), normal.dot(x - corner)
            for n, offset in sn.static(enumerate(itertools.product(range(3), repeat=3))):
                if (at_corner + sides @ sn.Vector(offset)).min() >= 0:  # Seldom, for a small triangle.
                    fall = fall_to_corner - normal.dot(sn.Vector(offset))
                    if fall > sn.max(height - SKIN, 1e-6) and height < soonest[n] * fall:
                        first[n], soonest[n] = t, height / fall
        return first

    @sn.func
    def hiding(self, view: Any, x: Any, offset: Any) -> Any:
        t = view[offset.dot(sn.Vector([9, 3, 1]))]
        return self._facing(sn.max(t, 0), x) * (t >= 0)

    @sn.func
    def crossing(self, a: Any, b: Any) -> Any:
        depth, found, soonest = 0.0, a * 0, 2.0
        cell = sn.floor((a + b) / 2 + 0.5, int)
        for slot in range(self._start[cell], self._stop[cell]):
            t = self._lists[slot]
            corner, normal = corners_of(self._triangles, t)[0], self._facing(t, a)
            before, after = normal.dot(a - corner), normal.dot(b - corner)
            if after < SKIN and normal.norm_sqr() > 0.5:
                when = sn.select(after < 0, before / (before - after), 1.0)
                on_plane = a + when * (b - a) - sn.max(after, 0) * normal
                is_first = when < soonest or (when == soonest and SKIN - after > depth)
                if is_first and to_triangle(on_plane, corners_of(self._triangles, t)) < SKIN / 4:
                    depth, found, soonest = SKIN - after, normal, when
        return depth, found
