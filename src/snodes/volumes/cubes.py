"""Works out the triangles for each way in which a cube's corners can be inside (Lorensen and Cline, 1987).

Corner c is at the bits of c, with x the highest. Edge `3 * c + axis` runs from corner c up that axis.
"""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from snodes.volumes.outline import Host

MOST_TRIANGLES = 5
_BITS = (4, 2, 1)


def _faces() -> Iterator[list[int]]:
    """The corners of each, anticlockwise from outside."""
    for axis, is_high in itertools.product(range(3), (False, True)):
        u, v = _BITS[(axis + 1) % 3], _BITS[(axis + 2) % 3]
        yield [corner | _BITS[axis] * is_high for corner in (0, u, u | v, v)][:: 1 if is_high else -1]


def _edge(a: int, b: int) -> int:
    return 3 * min(a, b) + _BITS.index(a ^ b)


def _loops(case: int) -> Iterator[list[int]]:
    """On each face a line cuts off each run of inside corners, so the cubes on both sides of it agree."""
    following = {}
    for face in _faces():
        sides = [
            (a, b) for a, b in zip(face, face[1:] + face[:1], strict=True) if (case >> a ^ case >> b) & 1
        ]
        for (a, b), out in zip(sides, sides[1:] + sides[:1], strict=True):
            if case >> b & 1:
                following[_edge(a, b)] = _edge(*out)
    while following:
        loop = [min(following)]
        while (edge := following.pop(loop[-1])) != loop[0]:
            loop.append(edge)
        yield loop


def _triangulations(loop: list[int]) -> Iterator[list[tuple[int, int, int]]]:
    """Those in which no chord lies in a face, where the next cube might use it too."""
    if len(loop) == 2:
        yield []
    faces = [{_edge(*pair) for pair in zip(face, face[1:] + face[:1], strict=True)} for face in _faces()]
    for k in range(1, len(loop) - 1):
        parts = loop[: k + 1], loop[k:]
        if not any(len(part) > 2 and {part[0], part[-1]} <= face for part in parts for face in faces):
            for left, right in itertools.product(*map(_triangulations, parts)):
                yield [*left, *right, (loop[0], loop[k], loop[-1])]


@functools.cache
def table() -> Host:
    """For each case, the number of triangles, and then the edges that their corners are on."""
    found = np.zeros((256, 1 + 3 * MOST_TRIANGLES), np.uint8)
    for case in range(256):
        edges = [x for loop in _loops(case) for triangle in next(_triangulations(loop)) for x in triangle]
        found[case, : 1 + len(edges)] = len(edges) // 3, *edges
    return found
