"""Checks points and the data on them, for the writers."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snodes.errors import ArgumentError

Array = NDArray[Any]


def _numbers(name: str, given: Any) -> Array:
    array = np.asarray(given)
    if array.dtype.kind not in "biuf":
        raise ArgumentError(f"`{name}` must hold real numbers, not {array.dtype}")
    kind = array.dtype.kind
    return array.astype(
        np.uint8 if kind == "b" else f"<{kind}{max(array.itemsize, 4 * (kind == 'f'))}", copy=False
    )


def in_space(points: Any) -> Array:
    """Points of a plane get z = 0."""
    points = _numbers("points", points)
    if points.ndim != 2 or points.shape[1] not in (2, 3):
        raise ArgumentError(f"the points must have the shape (n, 2) or (n, 3), not {points.shape}")
    real = points if points.dtype.kind == "f" else points.astype(np.float64)
    return np.pad(real, [(0, 0), (0, 3 - points.shape[1])])


def columns(points: Array, data: Mapping[str, Any] | None) -> dict[str, Array]:
    """One row for each point. Vectors and matrices of a plane are padded, because readers expect 3D."""
    found = {}
    for name, given in (data or {}).items():
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ArgumentError(f"a name must be ASCII letters, digits and underscores, not {name!r}")
        array = _numbers(name, given)
        if array.shape[:1] != (len(points),):
            raise ArgumentError(f"`{name}` has the shape {array.shape}, but there are {len(points)} points")
        if array.shape[1:] in ((2,), (2, 2)):
            array = np.pad(array, [(0, 0), *[(0, 1)] * (array.ndim - 1)])
        found[name] = array if array.ndim == 1 else array.reshape(len(array), np.prod(array.shape[1:]))
    return found
