"""Point clouds and meshes as binary PLY."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from snodes.errors import ArgumentError
from snodes.io import files
from snodes.io.clouds import columns, in_space

TYPES = {
    "i1": "char",
    "u1": "uchar",
    "i2": "short",
    "u2": "ushort",
    "i4": "int",
    "u4": "uint",
    "f4": "float",
}


def write_ply(
    path: str | os.PathLike[str], points: Any, data: Mapping[str, Any] | None = None, triangles: Any = None
) -> None:
    """A vector `v` becomes `v_x`, `v_y` and `v_z`. PLY has no 64-bit integers, so those become doubles.

    `triangles` makes it a mesh, with a row of three points' numbers for each.
    """
    points = in_space(points)
    scalars = list(zip("xyz", points.T, strict=True))
    for name, array in columns(points, data).items():
        if array.ndim == 1:
            scalars.append((name, array))
        else:
            parts = "xyz" if array.shape[1] == 3 else range(array.shape[1])
            scalars += [(f"{name}_{part}", column) for part, column in zip(parts, array.T, strict=True)]
    if len(dict(scalars)) < len(scalars):
        raise ArgumentError(f"some of these names are the same: {[name for name, _ in scalars]}")
    codes = {name: x.dtype.str[1:] if x.dtype.str[1:] in TYPES else "f8" for name, x in scalars}
    header = [
        "ply\nformat binary_little_endian 1.0",
        f"element vertex {len(points)}",
        *(f"property {TYPES.get(code, 'double')} {name}" for name, code in codes.items()),
    ]
    faces = b""
    if triangles is not None:
        corners = np.asarray(triangles)
        if corners.shape[1:] != (3,) or not np.isin(corners, np.arange(len(points))).all():
            raise ArgumentError(f"`triangles` must be rows of three whole numbers below {len(points)}")
        header += [f"element face {len(corners)}", "property list uchar int vertex_indices"]
        faces = np.rec.fromarrays([np.full(len(corners), 3), *corners.T], "u1,<i4,<i4,<i4").tobytes()
    rows = np.rec.fromarrays([x for _, x in scalars], [(name, f"<{code}") for name, code in codes.items()])
    files.replace(path, "\n".join([*header, "end_header\n"]).encode(), rows.tobytes(), faces)
