"""Users' numbers and arrays."""

import math
from numbers import Real
from typing import Any

import numpy as np

import snodes as sn
from snodes.errors import ArgumentError
from snodes.runtime.ndarray import clean
from snodes.volumes.outline import Host


def positive(name: str, given: Any, most: float = 1e30) -> float:
    if not (isinstance(given, Real) and 1e-30 < float(given) <= most and math.isfinite(given)):
        raise ArgumentError(f"`{name}` must be a number above 0 and at most {most:g}, not {given!r}")
    return float(given)


def numbers(name: str, given: Any, may_be_single: bool = False) -> Host:
    """In f64, or if `may_be_single` in the f32 that they came in. A sparse field gives its active cells."""
    given = given.to_coo()[1] if isinstance(given, sn.Field) else given
    given = given.to_numpy() if isinstance(given, sn.Ndarray | sn.Matrix) else given
    try:
        return clean(
            given, sn.f32 if may_be_single and getattr(given, "dtype", None) == np.float32 else sn.f64
        )
    except ArgumentError as error:
        raise ArgumentError(f"`{name}`: {error}") from None


def points_of(name: str, given: Any, may_be_single: bool = False) -> Host:
    points = numbers(name, given, may_be_single)
    if points.shape[-1:] != (3,) and points.shape != (0,):
        raise ArgumentError(f"`{name}` must have 3 numbers along its last axis, not the shape {points.shape}")
    return points if points.size else points.reshape(0, 3)
