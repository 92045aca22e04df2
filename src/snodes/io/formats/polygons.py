"""Cuts faces with any number of corners into triangles."""

import numpy as np

from snodes.io.clouds import Array

_MOST_CORNERS = 20_000
"""Of a face that is not convex."""


def triangles(vertices: Array, sizes: Array, corners: Array) -> Array:
    """`corners` lists the vertices of one face after another, and `sizes` says how many each has."""
    if len(wrong := corners[(corners < 0) | (corners >= len(vertices))]):
        raise ValueError(f"a face uses vertex {wrong[0]}, counting from 0, but there are {len(vertices)}")
    if not np.isfinite(vertices[corners]).all():
        raise ValueError("a vertex is not finite")
    starts, found = np.cumsum(sizes) - sizes, [np.empty((0, 3, 3))]
    for size in np.unique(sizes[sizes >= 3]):
        faces = vertices[corners[starts[sizes == size, None] + np.arange(size)]]
        found.append(faces if size == 3 else _cut(faces))
    return np.concatenate(found)


def _cut(faces: Array) -> Array:
    """A fan from the first corner serves, unless one of its triangles faces backwards."""
    fans = faces[:, [(0, n, n + 1) for n in range(1, faces.shape[1] - 1)]]
    areas = np.cross(fans[:, :, 1] - fans[:, :, 0], fans[:, :, 2] - fans[:, :, 0])
    normals = areas.sum(axis=1)
    for n in np.flatnonzero((np.einsum("ftx,fx->ft", areas, normals) < 0).any(axis=1)):
        axis = np.abs(normals[n]).argmax()
        flat = (faces[n] - faces[n, 0])[:, [(axis + 1) % 3, (axis + 2) % 3]]
        fans[n] = faces[n][_ears(flat if normals[n, axis] > 0 else flat[:, ::-1])]
    return np.asarray(fans.reshape(-1, 3, 3))


def _turn(a: Array, b: Array, points: Array) -> Array:
    """Positive for points to the left of the way from a to b."""
    return np.asarray((b[0] - a[0]) * (points[..., 1] - a[1]) - (b[1] - a[1]) * (points[..., 0] - a[0]))


def _is_ear(ear: Array, outline: Array) -> bool:
    a, b, c = ear
    if (turn := _turn(a, b, c)) <= 0:
        return bool(turn == 0 and (a - b) @ (c - b) >= 0)  # A spike or a repeated corner covers nothing.
    covered = outline[np.min([_turn(a, b, outline), _turn(b, c, outline), _turn(c, a, outline)], axis=0) >= 0]
    return bool((covered[:, None] == ear).all(axis=2).any(axis=1).all())


def _ears(outline: Array) -> Array:
    """Clips corners off an anticlockwise outline. One that crosses itself runs out of ears, and loses any."""
    if len(outline) > _MOST_CORNERS:
        raise ValueError(f"a face that is not convex has over {_MOST_CORNERS:,} corners; save triangles")
    left, found, at, misses = np.arange(len(outline)), [], 0, 0
    while len(left) > 3:
        ear = left.take([at - 1, at, at + 1], mode="wrap")
        if misses >= len(left) or _is_ear(outline[ear], outline[left]):
            found.append(ear)
            left, misses = np.delete(left, at), 0
        else:
            misses += 1
        at = (at + 1) % len(left)
    return np.array([*found, left])
