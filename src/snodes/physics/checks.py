"""Turns parameters into plain numbers and arrays, or says what is wrong with them."""

import inspect
import math
import numbers
import warnings
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

import snodes as sn

Array = NDArray[Any]
Calls = list[tuple[Any, ...]]
"""Each is a function, then its arguments."""
Vector = tuple[float, ...]
ArrayArgument = Annotated[Any, sn.types.ndarray()]
Template = Annotated[Any, sn.template()]


def warn(message: str) -> None:
    """Points at the user's line, however deep in the solvers this is called."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def number(name: str, given: Any, low: float = 0.0, high: float = math.inf, *, closed: bool = False) -> float:
    """A number between the limits. It may equal `low` if that is `closed`."""
    if not isinstance(given, numbers.Real) or not (low < float(given) < high or (closed and given == low)):
        lower = f"at least {low:g}" if closed else f"above {low:g}"
        upper = "finite" if high == math.inf else f"below {high:g}"
        raise sn.ArgumentError(f"`{name}` must be a number that is {lower} and {upper}, not {given!r}")
    return float(given)


def _finite(name: str, given: Any) -> Array:
    try:
        array = np.asarray(given)
    except ValueError:
        raise sn.ArgumentError(f"the rows of `{name}` differ in length") from None
    if array.dtype.kind not in "iuf" or np.ma.is_masked(given):
        raise sn.ArgumentError(f"`{name}` must hold only real numbers, not {given!r:.80}")
    if not np.isfinite(array).all():
        at = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
        raise sn.ArgumentError(f"`{name}` is not finite at {at}")
    return array


def vector(name: str, given: Any, dimensions: int | None = None) -> Vector:
    array, sizes = _finite(name, given), (dimensions,) if dimensions else (2, 3)
    if array.ndim != 1 or len(array) not in sizes:
        raise sn.ArgumentError(f"`{name}` must be {' or '.join(map(str, sizes))} numbers, not {given!r:.80}")
    return tuple(map(float, array))


def points(name: str, given: Any, dimensions: int) -> Array:
    array = _finite(name, given)
    if array.ndim != 2 or array.shape[1] != dimensions:
        raise sn.ArgumentError(f"`{name}` must have the shape (n, {dimensions}), not {array.shape}")
    return array


def ids(given: Any, issued: int) -> Array:
    array = _finite("ids", sorted(given) if isinstance(given, set | frozenset) else given)
    if array.ndim > 1 or (array.size and array.dtype.kind == "f"):
        raise sn.ArgumentError(f"`ids` must be whole numbers in a row, not {given!r:.80}")
    if len(wrong := array[(array < 0) | (array >= issued)]):
        raise sn.ArgumentError(f"no particle has had the id {wrong[0]}; {issued} have been added")
    return np.atleast_1d(array).astype(np.int64)


def at_each(name: str, given: Any, where: Array, shape: tuple[int, ...]) -> Array:
    """One value of this shape, or one for each point, or a function from the points to either."""
    array = _finite(name, given(where) if callable(given) else given)
    if array.shape not in (shape, (len(where), *shape)):
        raise sn.ArgumentError(
            f"`{name}` must have the shape {shape} or {(len(where), *shape)}, not {array.shape}"
        )
    return np.array(array, np.float64)
