"""Singular values, eigenvalues and the polar form of 2x2 and 3x3 matrices, by Jacobi rotations."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from snodes.errors import KernelTypeError
from snodes.frontend import ops
from snodes.frontend.assignment import assign, declare, load
from snodes.frontend.matrix import Matrix, Vector
from snodes.frontend.scalars import as_dtype
from snodes.ir.builder import building
from snodes.ir.statements import leave, serial, when
from snodes.ir.types import Defaults, DType, f64
from snodes.ir.values import Value
from snodes.math import slopes

_MOST_SWEEPS = 12
Columns = list[Any]


def _prepared(a: Any, dt: Any, doing: str) -> tuple[Any, Any, DType]:
    """The matrix scaled so that no square overflows, the scale, and the type to compute in."""
    if not isinstance(a, Matrix) or a.shape not in ((2, 2), (3, 3)):
        raise KernelTypeError(f"`{doing}` takes a 2x2 or a 3x3 matrix")
    first = a.entries[0]
    own = first.dtype if isinstance(first, Value) and first.dtype.is_float else Defaults.real
    dtype = f64 if not building() else own if dt is None else as_dtype(dt).computed
    a = a.cast(dtype)
    scale = ops.max(abs(a).max(), 1e-30 if dtype.bits == 32 else ops.cast(1e-300, dtype))
    return a * (1 / scale), scale, dtype


def _until_settled(
    state: Any, unsettled: Callable[[Columns, int, int], Any], sweep: Callable[[Any], Any]
) -> Any:
    """Sweeps while any pair of the state's first columns is unsettled."""

    def goes_on(columns: Columns) -> Any:
        return Vector(
            [unsettled(columns, *pair) for pair in itertools.combinations(range(len(columns)), 2)]
        ).any()

    if not building():
        for _ in range(_MOST_SWEEPS):
            if goes_on(state[0]):
                state = sweep(state)
        return state
    variables = declare(state)
    with serial(0, _MOST_SWEEPS) as loop:
        with when(~goes_on(load(variables[0]))):
            leave(loop)
        assign(variables, sweep(load(variables)))
    return load(variables)


def _rotation(first: Any, second: Any, between: Any, dtype: DType) -> tuple[Any, Any]:
    """The cosine and sine of the smaller turn that makes a symmetric 2x2 matrix diagonal."""
    gap, twice = second - first, 2 * between
    square = gap * gap + twice * twice + ops.cast(1e-36 if dtype.bits == 32 else 1e-300, dtype)
    along = abs(gap) + square * ops.rsqrt(square)
    norm = ops.rsqrt(along * along + twice * twice)
    return along * norm, ops.select(gap < 0, -twice, twice) * norm


def _turn(columns: Columns, p: int, q: int, cosine: Any, sine: Any) -> None:
    columns[p], columns[q] = cosine * columns[p] - sine * columns[q], sine * columns[p] + cosine * columns[q]


def _sort(keys: list[Any], *carried: Columns) -> None:
    """Puts the largest key first. Each swap negates a column, so a rotation stays one."""
    for p, q in itertools.combinations(range(len(keys)), 2):
        swaps = keys[p] < keys[q]
        keys[p], keys[q] = ops.select(swaps, keys[q], keys[p]), ops.select(swaps, keys[p], keys[q])
        for each in carried:
            each[p], each[q] = ops.select(swaps, each[q], each[p]), ops.select(swaps, -each[p], each[q])


def _unit(vector: Any, fallback: Any, dtype: DType) -> Any:
    square = vector.norm_sqr()
    negligible = square <= ops.cast(1e-24 if dtype.bits == 32 else 1e-60, dtype)
    vector = ops.select(negligible, fallback, vector)
    return vector * ops.rsqrt(vector.norm_sqr())


def _across(u: Any) -> Any:
    """Some vector at right angles to a unit vector."""
    return ops.select(abs(u[0]) > abs(u[2]), Vector([-u[1], u[0], 0]), Vector([0, -u[2], u[1]]))


def _diagonal(entries: list[Any]) -> Matrix:
    return Matrix([[x if i == j else 0 for j in range(len(entries))] for i, x in enumerate(entries)])


def svd(A: Any, dt: Any = None) -> tuple[Any, Any, Any]:
    """`U, S, V` with `A = U @ S @ V.transpose()`, and the largest singular value first.

    For 3x3, `U` and `V` are rotations, so the last value has the sign of the determinant. For 2x2 no
    value is negative, and `U` may reflect.
    """
    a, scale, dtype = _prepared(A, dt, "svd")
    size, tolerance = a.n, 1e-7 if dtype.bits == 32 else 1e-16

    def sweep(state: tuple[Columns, Columns]) -> Any:
        b, v = map(list, state)
        for p, q in itertools.combinations(range(size), 2):
            first, second, between = b[p].norm_sqr(), b[q].norm_sqr(), b[p].dot(b[q])
            cosine, sine = _rotation(first, second, between, dtype)
            _turn(b, p, q, cosine, sine)
            _turn(v, p, q, cosine, sine)
        return (b, v)

    def unsettled(b: Columns, p: int, q: int) -> Any:
        return b[p].dot(b[q]) ** 2 > 16 * tolerance**2 * b[p].norm_sqr() * b[q].norm_sqr()

    b, v = _until_settled((list(a.transpose()), list(Matrix.identity(dtype, size))), unsettled, sweep)
    _sort([column.norm_sqr() for column in b], b, v)
    u = [_unit(b[0], Vector.unit(size, 0, dtype), dtype)]
    if size == 2:
        turned = Vector([-u[0][1], u[0][0]])
        u.append(ops.select(turned.dot(b[1]) < 0, -turned, turned))
    else:
        u.append(_unit(u[0].cross(b[1]).cross(u[0]), _across(u[0]), dtype))
        u.append(u[0].cross(u[1]))
    found = Matrix.cols(u), [x.dot(y) * scale for x, y in zip(u, b, strict=True)], Matrix.cols(v)
    left, values, right = slopes.of_svd(A.cast(dtype), *found) if slopes.are_wanted() else found
    return left, _diagonal(values), right


def polar_decompose(A: Any, dt: Any = None) -> tuple[Any, Any]:
    """`R, S` with `A = R @ S`, `R` orthogonal and `S` symmetric. Signs follow `svd`."""
    u, sigma, v = svd(A, dt)
    if slopes.are_wanted():
        return slopes.of_polar(A.cast(u.entries[0].dtype), u, sigma, v)
    return u @ v.transpose(), v @ sigma @ v.transpose()


def sym_eig(A: Any, dt: Any = None) -> tuple[Any, Any]:
    """The eigenvalues of a symmetric matrix, and its eigenvectors as columns.

    As in Taichi, the values fall for 2x2 and rise for 3x3.
    """
    a, scale, dtype = _prepared(A, dt, "sym_eig")
    size, tolerance = a.n, 1e-7 if dtype.bits == 32 else 1e-16

    def sweep(state: tuple[Columns, Columns]) -> Any:
        m, v = map(list, state)
        for p, q in itertools.combinations(range(size), 2):
            cosine, sine = _rotation(m[p][p], m[q][q], m[p][q], dtype)
            _turn(m, p, q, cosine, sine)
            m = list(Matrix.cols(m))
            _turn(m, p, q, cosine, sine)
            _turn(v, p, q, cosine, sine)
        return (m, v)

    m, v = _until_settled(
        (list(a), list(Matrix.identity(dtype, size))), lambda m, p, q: abs(m[p][q]) > tolerance, sweep
    )
    values = [m[n][n] * scale for n in range(size)]
    _sort(values, v)
    if slopes.are_wanted():
        values, v = slopes.of_sym_eig(A.cast(dtype), values, Matrix.cols(v))
    order = 1 if size == 2 else -1
    return Vector(values[::order]), Matrix.cols(v[::order])


def eig(A: Any, dt: Any = None) -> tuple[Any, Any]:
    """A 2x2 matrix's eigenvalues as rows (real, imaginary), and its eigenvectors as columns of such pairs."""
    a, scale, dtype = _prepared(A, dt, "eig")
    if a.n != 2:
        raise KernelTypeError("`eig` takes a 2x2 matrix; for a symmetric 3x3 one, use `sym_eig`")
    middle, square = a.trace() / 2, ((a[0, 0] - a[1, 1]) / 2) ** 2 + a[0, 1] * a[1, 0]
    root = Vector([ops.sqrt(ops.max(square, 0)), ops.sqrt(ops.max(-square, 0))])
    values, vectors = [Vector([middle, 0]) + root, Vector([middle, 0]) - root], []
    for position, (real, imaginary) in enumerate(values):
        upper, lower = (
            Vector([a[0, 1], 0, real - a[0, 0], imaginary]),
            Vector([real - a[1, 1], imaginary, a[1, 0], 0]),
        )
        better = ops.select(upper.norm_sqr() > lower.norm_sqr(), upper, lower)
        vectors.append(_unit(better, Vector.unit(4, 2 * position, dtype), dtype))
    return Matrix(values) * scale, Matrix.cols(vectors)


def solve(A: Any, b: Any, dt: Any = None) -> Any:
    """`x` with `A @ x = b`, by elimination with partial pivoting."""
    if not isinstance(A, Matrix) or A.shape != (A.n, A.n) or len(b) != A.n:
        raise KernelTypeError("`solve` takes a square matrix and a vector of as many entries")
    rows: Any = Matrix([[*row, x] for row, x in zip(A, b, strict=True)]) * 1.0
    rows = list(rows if dt is None else rows.cast(dt))
    for p in range(A.n):
        for q in range(p + 1, A.n):
            swaps = abs(rows[q][p]) > abs(rows[p][p])
            rows[p], rows[q] = ops.select(swaps, rows[q], rows[p]), ops.select(swaps, rows[p], rows[q])
        rows[p] = rows[p] / rows[p][p]
        rows = [row if q == p else row - row[p] * rows[p] for q, row in enumerate(rows)]
    return Vector([row[A.n] for row in rows])
