"""Values between a field's cells. Cell i has its value at the point i."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from snodes.errors import ArgumentError, KernelTypeError
from snodes.fields.field import Field
from snodes.frontend.arrays import flat_key
from snodes.frontend.assignment import assign, load
from snodes.frontend.compound import MatrixType, StructType, leaves
from snodes.frontend.context import compilation
from snodes.frontend.loops import static
from snodes.frontend.matrix import Matrix, Vector
from snodes.frontend.ops import select
from snodes.ir.builder import building
from snodes.ir.types import Defaults, f64, i32
from snodes.ir.values import Value, apply, cast, real, value
from snodes.runtime.arguments import NdarrayType
from snodes.runtime.ndarray import clean

Read = Callable[[list[Value]], Any]


def _taps(x: Value, order: int, is_slope: bool) -> list[tuple[Value, Any]]:
    """The cells along one axis, and their weights."""
    cell = apply("floor", x if order == 1 else x + 0.5)
    f, cell = x - cell, cast(cell, i32)
    if order == 0:
        return [(cell, 1)]
    if order == 1:
        return [(cell, -1 if is_slope else 1 - f), (cell + 1, 1 if is_slope else f)]
    weights = [f - 0.5, -2 * f, f + 0.5] if is_slope else [f * (f - 1) / 2, 1 - f * f, f * (f + 1) / 2]
    return [(cell + step, weight) for step, weight in zip((-1, 0, 1), weights, strict=True)]


def interpolate(read: Read, point: Any, order: int, is_gradient: bool = False) -> Any:
    """For a kernel. `read` gives the element at some indices. A gradient has a last axis, for the point's."""
    if (order := static(order)) not in (0, 1, 2)[is_gradient:]:
        raise KernelTypeError(f"the order must be {'1 or 2' if is_gradient else '0, 1 or 2'}, not {order!r}")
    place = [real(value(load(x))) for x in flat_key(point)]
    rows = [_taps(x, order, False) for x in place]
    found = [load(read([cell for cell, _ in taps])) for taps in itertools.product(*rows)]
    if order == 0:
        return found[0]
    found = [each * value(1.0, place[0].dtype) if _is_whole(each) else each for each in found]

    def blend(slope_axis: int | None) -> Any:
        terms = found
        for axis in reversed(range(len(place))):
            weights = [weight for _, weight in _taps(place[axis], order, axis == slope_axis)]
            terms = [
                _weighed(terms[n : n + len(weights)], weights) for n in range(0, len(terms), len(weights))
            ]
        return terms[0]

    if not is_gradient:
        return blend(None)
    slopes = list(map(blend, range(len(place))))
    if isinstance(slopes[0], Matrix) and len(slopes[0].shape) > 1:
        raise KernelTypeError("a field of matrices has no gradient here; sample its entries")
    return Matrix.cols(slopes) if isinstance(slopes[0], Matrix) else Vector(slopes)


def _is_whole(element: Any) -> bool:
    return not value(element.entries[0] if isinstance(element, Matrix) else element).dtype.is_float


def _weighed(terms: Sequence[Any], weights: Sequence[Any]) -> Any:
    """A cell with no weight has no say, even if it is infinite."""
    if compilation().differentiates:  # There it has a say in the slope.
        terms = [
            select((weight == 0) & ~(abs(x) < math.inf), 0, x)
            for x, weight in zip(terms, weights, strict=True)
        ]
        return functools.reduce(operator.add, map(operator.mul, terms, weights))
    parts = (select(weight == 0, 0, term) * weight for term, weight in zip(terms, weights, strict=True))
    return functools.reduce(operator.add, parts)


def _unchecked(x: Field, at: list[Value]) -> Any:
    """Past the edge is the background, even in a run that checks reads."""
    debug, compilation().debug = compilation().debug, False
    try:
        return load(x[tuple(at)])
    finally:
        compilation().debug = debug


def _sample(x: Field, point: Any, order: int, is_gradient: bool) -> Any:
    if not isinstance(x, Field) or isinstance(x._type, StructType):
        raise ArgumentError(f"only a field of numbers, vectors or matrices can be sampled, not {x!r}")
    if not 1 <= (rank := len(x._places()[0].shift)) <= 3:
        raise ArgumentError(f"a field that is sampled has 1 to 3 axes, not {rank}")
    if building():
        return interpolate(functools.partial(_unchecked, x), point, order, is_gradient)
    points = clean(list(point) if isinstance(point, Matrix) else point, f64)
    points = points[..., None] if rank == 1 and points.shape[-1:] != (1,) else points
    if points.shape[-1:] != (rank,):
        raise ArgumentError(f"a point of this field has {rank} numbers, but the shape is {points.shape}")
    dtype, inner = leaves(x._type)[0], getattr(x._type, "shape", ()) + (rank,) * is_gradient
    dtype = dtype if dtype.is_float or order == 0 else Defaults.real
    element = MatrixType(inner[0], (*inner, None)[1], dtype) if inner else dtype
    found = np.zeros(points.shape[:-1] + inner, dtype.numpy)

    def body(given: Any, out: Any) -> None:
        with out._iterate(parallel=True) as ([row], _):
            assign(out[row], _sample(x, given[row], order, is_gradient))

    x._routines.run(
        ("sample", order, is_gradient),
        body,
        (NdarrayType(MatrixType(rank, None, f64), 1), points.reshape(-1, rank)),
        (NdarrayType(element, 1), found.reshape(-1, *inner)),
    )
    return found[()]


def sample(x: Field, point: Any, order: int = 1) -> Any:
    """A field's value at a point in its indices: the nearest cell's (0), linear (1) or quadratic (2).

    Inactive cells count as the background. From Python it also takes an array of points.
    """
    return _sample(x, point, order, is_gradient=False)


def sample_gradient(x: Field, point: Any, order: int = 1) -> Any:
    """The slope of `sample` along each axis: a vector, or for a field of vectors a matrix with a row each."""
    return _sample(x, point, order, is_gradient=True)
