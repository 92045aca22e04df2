"""Conjugate gradients, and BiCGSTAB (van der Vorst, 1992), for a matrix that is given as a kernel."""

import copy
import math
import warnings
from collections.abc import Callable
from typing import Annotated, Any

import snodes as sn
from snodes.errors import ArgumentError

Template = Annotated[Any, sn.template()]
Double = Annotated[Any, sn.f64]
_SMALLEST = 1e-300


class LinearOperator:
    """A matrix, as a kernel or a function `matvec(x, Ax)` that stores its product with `x` in `Ax`."""

    def __init__(self, matvec_kernel: Callable[[Any, Any], None]) -> None:
        self._matvec = matvec_kernel
        self._kept: tuple[Any, list[Any]] = None, []

    def matvec(self, x: Any, Ax: Any) -> None:
        """Stores the product."""
        if x.shape != Ax.shape:
            raise ArgumentError(f"the shapes {x.shape} and {Ax.shape} differ")
        self._matvec(x, Ax)

    def _vectors(self, b: Any, x: Any, count: int) -> list[Any]:
        """Zeros on the active cells of both. They are kept, or each solve would compile again."""
        for each in (b, x):
            if not isinstance(each, sn.Field) or not each.dtype.is_float or _any(each.background):
                raise ArgumentError(f"a solver takes fields of floats whose background is 0, not {each!r}")
        if (b.shape, repr(b._type), b.snode._shift) != (x.shape, repr(x._type), x.snode._shift):
            raise ArgumentError(f"`b` and `x` must have one shape, offset and type, unlike {b!r} and {x!r}")
        if self._kept[0] is not b:
            self._kept = b, []
        self._kept[1].extend(copy.copy(b) for _ in range(count - len(self._kept[1])))
        for vector in self._kept[1][:count]:
            _top(vector).deactivate_all()
            for source in (b, x):
                _zero_on(source, vector)
        return self._kept[1][:count]

    def _apply(self, source: Any, product: Any) -> None:
        """The kernel may add to its result, or skip cells."""
        product.fill(0)
        self._matvec(source, product)


def _any(element: Any) -> bool:
    return bool(element.any() if isinstance(element, sn.Matrix) else element)


def _top(field: Any) -> Any:
    node = field.parent()
    while node.parent(2) is not None:
        node = node.parent()
    return node


@sn.kernel
def _zero_on(cells: Template, target: Template) -> None:
    for at in sn.grouped(cells):
        target[at] = 0


@sn.kernel
def _dot(cells: Template, a: Template, b: Template) -> Double:
    total = sn.f64(0)
    for at in sn.grouped(cells):
        total += _total(sn.cast(a[at], sn.f64) * b[at])
    return total


def _total(element: Any) -> Any:
    return element.sum() if isinstance(element, sn.Matrix) else element


@sn.kernel
def _blend(cells: Template, target: Template, a: Template, factor: Double, b: Template) -> None:
    for at in sn.grouped(cells):
        target[at] = a[at] + sn.cast(factor, target.dtype.computed) * b[at]


def _solve(
    name: str,
    method: Any,
    A: LinearOperator,
    b: Any,
    x: Any,
    count: int,
    tol: float,
    maxiter: int,
    quiet: bool,
) -> bool:
    """`method` yields the size of the residual that it keeps. When that is small, the true one is checked."""
    if not isinstance(A, LinearOperator):
        raise ArgumentError(f"expected a `LinearOperator`, not {A!r}")
    residual, product, *others = A._vectors(b, x, count)
    done, before, kept = 0, math.inf, math.inf
    while True:
        _blend(residual, others[0], x, 0, x)
        A._apply(others[0], product)
        _blend(residual, residual, b, -1, product)
        size = math.sqrt(_dot(residual, residual, residual))
        if size < tol or done >= maxiter or not size < before / 2:
            break
        before = size
        for kept in method(A, x, residual, product, *others):
            done += 1
            if not quiet:
                print(f"{name}: iteration {done}, residual {kept:.3e}")
            if not kept >= tol or done >= maxiter:
                break
    is_solved = size < tol or kept < tol
    if is_solved and size > 10 * tol:
        warnings.warn(
            f"rounding leaves a true residual of {size:.2g}, above `tol`; use f64 or a larger `tol`",
            stacklevel=3,
        )
    if not quiet:
        print(
            f"{name}: {'converged' if is_solved else 'did not converge'}, with a true residual of {size:.3e}"
        )
    return is_solved


def _conjugate(A: LinearOperator, x: Any, residual: Any, product: Any, direction: Any) -> Any:
    square, keep = _dot(residual, residual, residual), 0.0
    while True:
        _blend(residual, direction, residual, keep, direction)
        A._apply(direction, product)
        if not abs(curvature := _dot(residual, direction, product)) > _SMALLEST:
            yield math.nan
        _blend(residual, x, x, square / curvature, direction)
        _blend(residual, residual, residual, -square / curvature, product)
        square, before = _dot(residual, residual, residual), square
        keep = square / before
        yield math.sqrt(square)


def _stabilised(
    A: LinearOperator, x: Any, residual: Any, product: Any, direction: Any, shadow: Any, second: Any
) -> Any:
    for target in (shadow, direction):
        _blend(residual, target, residual, 0, residual)
    overlap = _dot(residual, shadow, residual)
    while True:
        A._apply(direction, product)
        if not min(abs(overlap), abs(across := _dot(residual, shadow, product))) > _SMALLEST:
            yield math.nan
        _blend(residual, x, x, length := overlap / across, direction)
        _blend(residual, residual, residual, -length, product)
        A._apply(residual, second)
        weight = _dot(residual, residual, second) / max(_dot(residual, second, second), _SMALLEST)
        _blend(residual, x, x, weight, residual)
        _blend(residual, residual, residual, -weight, second)
        yield math.sqrt(_dot(residual, residual, residual))
        if not abs(weight) > _SMALLEST:
            yield math.nan
        overlap = _dot(residual, shadow, residual)
        _blend(residual, direction, direction, -weight, product)
        _blend(residual, direction, residual, overlap / across / weight, direction)


def MatrixFreeCG(
    A: LinearOperator, b: Any, x: Any, tol: float = 1e-6, maxiter: int = 5000, quiet: bool = True
) -> bool:
    """Solves A x = b from the guess in `x`, for a symmetric, positive definite A. Gives whether it converged.

    It stops once the residual's length is below `tol`. The unknowns are the active cells of `b` and `x`.
    """
    return _solve("CG", _conjugate, A, b, x, 3, tol, maxiter, quiet)


def MatrixFreeBICGSTAB(
    A: LinearOperator, b: Any, x: Any, tol: float = 1e-6, maxiter: int = 5000, quiet: bool = True
) -> bool:
    """As `MatrixFreeCG`, for a matrix that need not be symmetric."""
    return _solve("BiCGSTAB", _stabilised, A, b, x, 5, tol, maxiter, quiet)
