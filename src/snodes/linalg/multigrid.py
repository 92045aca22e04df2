"""A multigrid cycle for any set of cells, as a preconditioner.

Each coarser level joins two cells along each axis. Its equations are half the sums of theirs, so walls, fixed
values and thin parts keep their effect all the way down. The smoother is two Jacobi steps with Chebyshev's
weights. It is all in f32, since the result only guides the solver.
"""

from __future__ import annotations

from typing import Annotated, Any

import snodes as sn

Template = Annotated[Any, sn.template()]
Double = Annotated[Any, sn.f64]
Single = Annotated[float, sn.f32]
_WEIGHTS = (0.5617, 1.3895)
_FEWEST_CELLS, _MOST_LEVELS, _COARSEST_SWEEPS = 32, 14, 8


@sn.data_oriented
class Level:
    """A cell is unknown where its `diagonal` is above 0. All else is kept at 0 in the others.

    On the finest level, every coupling between two unknowns is 1.
    """

    def __init__(self, rank: int, is_finest: bool = False, doubles: tuple[str, ...] = ()) -> None:
        self.rank, self.steps = (
            rank,
            [way * sn.Vector.unit(rank, n, sn.i32) for n in range(rank) for way in (-1, 1)],
        )
        self.diagonal = sn.field(sn.f64 if is_finest else sn.f32)
        self.right, self.guess, self.spare = (sn.field(sn.f32) for _ in range(3))
        self.couplings = None if is_finest else sn.Vector.field(2 * rank, sn.f32)
        self.doubles = {name: sn.field(sn.f64) for name in doubles}
        self.blocks = sn.FieldsBuilder().hash(axes := sn.axes(*range(rank))).pointer(axes, 4)
        for field in (
            self.diagonal,
            self.right,
            self.guess,
            self.spare,
            self.couplings,
            *self.doubles.values(),
        ):
            if field is not None:
                self.blocks.dense(axes, (256, 16, 8)[rank - 1]).place(field)
        self._spare_level: Level | None = None
        self.coarser: Level | None = None

    def clear(self) -> None:
        self.blocks.parent().deactivate_all()

    @sn.func
    def neighbours(self, field: Template, at: Any) -> Any:
        """Their values, each times its coupling."""
        if sn.static(self.couplings is None):
            return sum([field[at + step] for step in self.steps])
        return sum([self.couplings[at][k] * field[at + step] for k, step in enumerate(self.steps)])  # type: ignore[index]

    @sn.kernel
    def _join_into(self, coarse: Template) -> int:
        for at in sn.grouped(self.diagonal):
            if self.diagonal[at] > 0:
                sn.activate(coarse.diagonal.parent(), at >> 1)
        count = 0
        for cell in sn.grouped(coarse.diagonal):
            excess, couplings = sn.f64(0), sn.Vector.zero(sn.f32, 2 * self.rank)
            for corner in sn.grouped(sn.ndrange(*[2] * self.rank)):
                at = 2 * cell + corner
                if self.diagonal[at] > 0:
                    rest = sn.f64(self.diagonal[at])
                    for k, step in sn.static(enumerate(self.steps)):
                        coupling = self._coupling(at, k, step)
                        couplings[k] += coupling / 2 if corner[k // 2] == k % 2 else 0
                        rest -= coupling
                    excess += rest if rest > 1e-6 * self.diagonal[at] else 0
            coarse.couplings[cell], coarse.diagonal[cell] = couplings, excess / 2 + couplings.sum()
            count += excess + couplings.sum() > 0
        return count

    @sn.func
    def _coupling(self, at: Any, k: Template, step: Any) -> Any:
        if sn.static(self.couplings is None):
            return sn.f32(self.diagonal[at + step] > 0)
        return self.couplings[at][k]  # type: ignore[index]

    def coarsen(self, count: int, levels: int = _MOST_LEVELS) -> None:
        """Makes the levels below this one, which has so many unknowns. Their fields are used again."""
        self.coarser = None
        if count > _FEWEST_CELLS and levels > 1:
            self.coarser = self._spare_level = self._spare_level or Level(self.rank)
            self.coarser.clear()
            self.coarser.coarsen(self._join_into(self.coarser), levels - 1)

    @sn.kernel
    def _begin(self) -> None:
        for at in sn.grouped(self.spare):
            diagonal = sn.f32(self.diagonal[at])
            self.spare[at] = sn.f32(_WEIGHTS[0]) * self.right[at] / diagonal if diagonal > 0 else 0

    @sn.func
    def _residual(self, source: Template, at: Any) -> Any:
        return self.right[at] + self.neighbours(source, at) - sn.f32(self.diagonal[at]) * source[at]

    @sn.kernel
    def _relax(self, source: Template, target: Template, weight: Single) -> None:
        for at in sn.grouped(target):
            diagonal = sn.f32(self.diagonal[at])
            change = weight * self._residual(source, at) / diagonal
            target[at] = source[at] + change if diagonal > 0 else 0

    @sn.kernel
    def _restrict(self, coarse: Template) -> None:
        for at in sn.grouped(self.spare):
            residual = self._residual(self.guess, at)
            self.spare[at] = residual if self.diagonal[at] > 0 else 0
        for cell in sn.grouped(coarse.right):
            corners = sn.static(sn.grouped(sn.ndrange(*[2] * self.rank)))
            coarse.right[cell] = sum([self.spare[2 * cell + corner] for corner in corners])

    @sn.kernel
    def _prolong(self, coarse: Template) -> None:
        for at in sn.grouped(self.guess):
            if self.diagonal[at] > 0:
                self.guess[at] += coarse.guess[at >> 1]

    def _sweep(self) -> None:
        self._relax(self.guess, self.spare, _WEIGHTS[0])
        self._relax(self.spare, self.guess, _WEIGHTS[1])

    def cycle(self) -> None:
        """Sets `guess` to an estimate of the solution for `right`."""
        self._begin()
        self._relax(self.spare, self.guess, _WEIGHTS[1])
        sweeps = 0 if self.couplings is None else 1
        for _ in range(sweeps if self.coarser else _COARSEST_SWEEPS):
            self._sweep()
        if self.coarser:
            self._restrict(self.coarser)
            self.coarser.cycle()
            self._prolong(self.coarser)
            for _ in range(1 + sweeps):
                self._sweep()
