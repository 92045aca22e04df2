"""Wavefront OBJ. Only vertices and faces matter, so objects, groups and materials are passed over."""

import numpy as np

from snodes.io.clouds import Array
from snodes.io.formats.polygons import triangles


def _statements(content: bytes) -> list[tuple[int, list[str]]]:
    """The words of each statement, after the number of its last line. A backslash continues a line."""
    found, begun = [], list[str]()
    for number, line in enumerate([*content.splitlines(), b""], 1):
        text = line.decode("utf-8", "replace").lstrip("\ufeff").partition("#")[0].rstrip()
        words = begun + text.removesuffix("\\").split()
        is_geometry = bool(words) and words[0].lower() in ("v", "f")
        begun = words if is_geometry and text.endswith("\\") else []
        if is_geometry and not begun:
            found.append((number, words))
    return found


def _vertex(words: list[str]) -> tuple[float, float, float]:
    """A weight or a colour may follow."""
    if len(words) < 3:
        raise ValueError("a vertex needs three coordinates")
    return float(words[0]), float(words[1]), float(words[2])


def _face(words: list[str], so_far: int) -> list[int]:
    """A corner is vertex/texture/normal. A negative vertex counts back from the latest."""
    numbers = [int(word.partition("/")[0]) for word in words]
    if not numbers:  # Some programs save a loose edge as a face with two. It gives no triangle.
        raise ValueError("a face has no corners")
    if 0 in numbers or min(numbers) < -so_far:
        raise ValueError(f"there is no vertex {min(numbers, key=lambda n: (n != 0, n))}")
    return [n - 1 if n > 0 else so_far + n for n in numbers]


def read(content: bytes) -> Array:
    if b"\0" in content.rstrip(b"\0"):
        raise ValueError("it is binary or UTF-16; save it as UTF-8 text")
    vertices, sizes, corners, highest = [], [], [], (-1, 0)
    for number, (keyword, *words) in _statements(content):
        try:
            if keyword.lower() == "v":
                vertices.append(_vertex(words))
            else:
                corners += (face := _face(words, len(vertices)))
                sizes.append(len(face))
                highest = max(highest, (max(face), number))
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    if highest[0] >= len(vertices):
        raise ValueError(f"line {highest[1]}: there is no vertex {highest[0] + 1}")
    return triangles(np.reshape(vertices, (-1, 3)), np.array(sizes, np.int64), np.array(corners, np.int64))
