"""Poisson's equation on any set of cells, by conjugate gradients with a multigrid cycle.

Inside, each equation is multiplied by minus the spacing squared, so that its matrix is positive definite.
"""

import math
import warnings
from typing import Annotated, Any, NamedTuple

import numpy as np

import snodes as sn
from snodes.errors import ArgumentError
from snodes.linalg import pockets
from snodes.linalg.multigrid import Double, Level, Template

_RUNAWAY = 1e4
"""Of the squared residual, over the least that it has been."""


class Progress(NamedTuple):
    """Whether a solve `converged`, its `iterations`, and its true `residual` over that of zeros."""

    converged: bool
    iterations: int
    residual: float


@sn.func
def _read(field: Template, at: Any) -> Any:
    """Past its edge, a field has its background even in a run that checks reads."""
    found = field.background
    if sn.static(field.shape is None):
        return field[at]
    cell = at - sn.Vector(field.snode._shift)
    return field[at] if (cell >= 0).all() and (cell < sn.Vector(field.shape)).all() else found


@sn.data_oriented
class Poisson:
    """Finds the `x` whose Laplacian, less `shift * x`, is `b`. They are fields with 1 to 3 axes.

    The unknowns are the active cells of `b`, less any where the field `where` is 0 or the field `walls` is
    not. Nothing flows to a wall, and with `walls=True` every neighbour that is not an unknown is one. Any
    other is fixed at the value that `x` has there. `shift` is a field of numbers from 0, or None.
    """

    def __init__(
        self, x: Any, b: Any, *, spacing: float = 1, where: Any = None, walls: Any = None, shift: Any = None
    ) -> None:
        given: dict[str, Any] = {
            "x": x,
            "b": b,
            "where": where,
            "walls": None if isinstance(walls, bool) else walls,
            "shift": shift,
        }
        for name, each in given.items():
            if not (isinstance(each, sn.ScalarField) or (each is None and name not in ("x", "b"))):
                raise ArgumentError(f"`{name}` must be a field of single numbers, not {each!r}")
        ranks = {len(each.snode._shift) for each in given.values() if each is not None}
        if len(ranks) > 1 or not ranks <= {1, 2, 3} or not x.dtype.is_float:
            raise ArgumentError("the fields must all have 1, 2 or 3 axes, and `x` must hold floats")
        if x.shape and b.shape and any(np.less(x.shape, b.shape)):
            raise ArgumentError(f"`x`, of shape {x.shape}, has no room for the cells of `b`, {b.shape}")
        if not (isinstance(spacing, float | int | np.number) and 0 < float(spacing) < math.inf):
            raise ArgumentError(f"the spacing is one number above 0, not {spacing!r}")
        self._x, self._b, self._where, self._shift, self._area = x, b, where, shift, float(spacing) ** 2
        self._walls: Any = None if isinstance(walls, bool) else walls
        self._is_walled = walls is True
        self._top = Level(
            ranks.pop(), is_finest=True, doubles=("wanted", "solution", "residual", "direction")
        )
        self._wanted, self._solution, self._residual, self._direction = self._top.doubles.values()

    @sn.func
    def _is_wall(self, at: Any) -> Any:
        return False if sn.static(self._walls is None) else _read(self._walls, at) != 0

    @sn.func
    def _is_unknown(self, at: Any) -> Any:
        found = sn.is_active(self._b.parent(), at - sn.Vector(self._b.snode._shift)) and not self._is_wall(at)
        return found if sn.static(self._where is None) else found and _read(self._where, at) != 0

    @sn.kernel
    def _assemble(self, area: Double) -> tuple[Annotated[int, sn.i64], Double, Double, Double]:
        """Gives the unknowns' count, how firmly they are held, their least shift, and the sum of `b`."""
        top = sn.static(self._top)
        for at in sn.grouped(self._b):
            if self._is_unknown(at):
                top.guess[at] = 1
        count, held, least, total = sn.i64(0), sn.f64(0), sn.f64(0), sn.f64(0)
        for at in sn.grouped(top.guess):
            if top.guess[at]:
                excess, wanted = sn.f64(0), -area * self._b[at]
                if sn.static(self._shift is not None):
                    excess = area * _read(self._shift, at)
                    sn.atomic_min(least, excess)
                for step in sn.static([] if self._is_walled else top.steps):
                    if top.guess[at + step] == 0 and not self._is_wall(at + step):
                        excess, wanted = excess + 1, wanted + _read(self._x, at + step)
                diagonal = excess + top.neighbours(top.guess, at)
                if diagonal > 0:
                    top.diagonal[at], self._wanted[at], self._solution[at] = (
                        diagonal,
                        wanted,
                        _read(self._x, at),
                    )
                    count += 1
                    held += excess
                    total += wanted
        return count, held, least, total

    @sn.func
    def _times(self, field: Template, at: Any) -> Any:
        product = self._top.diagonal[at] * field[at] - self._top.neighbours(field, at)
        return product if self._top.diagonal[at] > 0 else 0

    @sn.kernel
    def _measure(self, mean: Double) -> tuple[Double, Double]:
        """Sets the true residual. Gives its squared length, and that of the right side."""
        square, whole = sn.f64(0), sn.f64(0)
        for at in sn.grouped(self._residual):
            wanted = self._wanted[at] - mean if self._top.diagonal[at] > 0 else 0
            residual = wanted - self._times(self._solution, at)
            self._residual[at] = residual
            square += residual**2
            whole += wanted**2
        return square, whole

    @sn.kernel
    def _hand_down(self, scale: Double) -> None:
        for at in sn.grouped(self._residual):
            self._top.right[at] = self._residual[at] * scale

    @sn.kernel
    def _overlap(self) -> tuple[Double, Double]:
        overlap, total = sn.f64(0), sn.f64(0)
        for at in sn.grouped(self._residual):
            overlap += self._residual[at] * self._top.guess[at]
            total += self._top.guess[at]
        return overlap, total

    @sn.kernel
    def _turn(self, scale: Double, mean: Double, keep: Double) -> Double:
        for at in sn.grouped(self._direction):
            if self._top.diagonal[at] > 0:
                self._direction[at] = scale * (self._top.guess[at] - mean) + keep * self._direction[at]
        curvature = sn.f64(0)
        for at in sn.grouped(self._direction):
            curvature += self._direction[at] * self._times(self._direction, at)
        return curvature

    @sn.kernel
    def _advance(self, length: Double) -> Double:
        square = sn.f64(0)
        for at in sn.grouped(self._direction):
            residual = self._residual[at] - length * self._times(self._direction, at)
            self._solution[at], self._residual[at] = (
                self._solution[at] + length * self._direction[at],
                residual,
            )
            square += residual**2
        return square

    @sn.kernel
    def _finish(self, scale: Double) -> None:
        for at in sn.grouped(self._solution):
            if self._top.diagonal[at] > 0:
                self._x[at] = scale * self._solution[at]

    def _iterate(self, enough: float, most: int, mean: float, floating: float) -> int:
        """Gives the number of iterations. It stops early if the residual is running away."""
        square = least = self._measure(mean)[0]
        done, before = 0, math.inf
        while enough < square <= _RUNAWAY * least and done < most:
            self._hand_down(1 / (size := math.sqrt(square)))
            self._top.cycle()
            overlap, drift = self._overlap()
            curvature = self._turn(size, drift * floating, overlap * size / before)
            if not min(curvature, overlap) > 0:
                break
            square, before, done = self._advance(overlap * size / curvature), overlap * size, done + 1
            if square <= enough:
                square, before = self._measure(mean)[0], math.inf
            least = min(least, square)
        return done

    def solve(self, tolerance: float = 1e-6, max_iterations: int = 200) -> Progress:
        """Improves the guess in `x`, from the fields as they are now. It warns if it does not converge.

        In a region that walls seal off, `b` first loses its mean, since otherwise there is no solution.
        """
        done = 0
        for balances_pockets in (False, True):  # Finding them is slow, and seldom needed.
            (top := self._top).clear()
            count, held, least, total = self._assemble(self._area)
            floating = 0 if held or not count else 1 / count
            mean = 0 if balances_pockets else total * floating
            if balances_pockets:
                pockets.balance(top, self._direction, self._wanted, count)
            first, whole = self._measure(mean)
            if least < 0 or not math.isfinite(first + whole):
                raise ArgumentError("`x`, `b` and `shift` must be finite, and `shift` not negative")
            if not whole:
                self._finish(0)
                return Progress(True, done, 0.0)
            top.coarsen(count)
            done += self._iterate(tolerance**2 * whole, max_iterations, mean, floating)
            square = self._measure(mean)[0]
            if square <= tolerance**2 * whole or (self._walls is None and not self._is_walled):
                break
        if square <= first:
            self._finish(1)
        if (residual := math.sqrt(min(first, square) / whole)) > tolerance:
            warnings.warn(f"the residual is still {residual:.2g} after {done} iterations", stacklevel=2)
        return Progress(residual <= tolerance, done, residual)
