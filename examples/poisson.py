"""Solves Poisson's equation in a thick spherical shell, by conjugate gradients with a multigrid cycle.

The curved boundary is second-order and symmetric, as in Gibou, Fedkiw, Cheng and Kang, "A second-order-
accurate symmetric discretization of the Poisson equation on irregular domains" (2002).
"""

import numpy as np
from matplotlib.figure import Figure

import snodes as sn
from snodes.io import CommandLine, resumable

INNER, OUTER, LEAF, COARSEST = 0.55, 0.95, 4, 12
STEPS = [sign * sn.Vector.unit(3, axis, int) for axis in range(3) for sign in (-1, 1)]


@sn.func
def depth(x):
    return sn.min(x.norm() - INNER, OUTER - x.norm())


@sn.func
def exact(x):
    """The manufactured solution. Minus its Laplacian is 12 times itself."""
    return sn.sin(3 * x.x) * sn.cos(2 * x.y) * sn.exp(x.z)


@sn.func
def around(field: sn.template(), at):
    return sum([field[at + step] for step in STEPS])


class Level:
    """The equations at one spacing, each times the spacing squared. `diagonal` is 0 outside the shell."""

    def __init__(self, cells, spacing, names=("diagonal", "right", "guess", "spare")):
        self.cells, self.spacing = cells, spacing
        blocks = sn.root.hash(sn.ijk)
        for name in names:
            setattr(self, name, sn.field(sn.f64))
            blocks.dense(sn.ijk, LEAF).place(getattr(self, name))
        self.assemble()
        self.coarser = Level(-(-cells // 2), 2 * spacing) if 2 * cells > COARSEST else None

    @sn.func
    def centre(self, at):
        return (sn.cast(at, sn.f64) + 0.5) * self.spacing

    @sn.kernel
    def assemble(self):
        for at in sn.grouped(sn.ndrange(*[(-self.cells, self.cells)] * 3)):
            x = self.centre(at)
            if depth(x) > 0:
                self.right[at] = 12 * exact(x) * self.spacing**2
                for step in sn.static(STEPS):
                    beyond, share = depth(self.centre(at + step)), sn.f64(1)
                    if beyond <= 0:  # The boundary lies this share of the way to the next cell.
                        share = sn.max(depth(x) / (depth(x) - beyond), 1e-6)
                        self.right[at] += exact(x + share * self.spacing * step) / share
                    self.diagonal[at] += 1 / share

    @sn.kernel
    def relax(self, source: sn.template(), target: sn.template()):
        for at in sn.grouped(source):
            if self.diagonal[at] > 0:
                target[at] = (source[at] + 6 * (self.right[at] + around(source, at)) / self.diagonal[at]) / 7

    @sn.kernel
    def restrict(self):
        for at in sn.grouped(self.guess):
            if self.diagonal[at] > 0 and self.coarser.diagonal[at // 2] > 0:
                residual = self.right[at] + around(self.guess, at) - self.diagonal[at] * self.guess[at]
                self.coarser.right[at // 2] += residual / 2

    @sn.kernel
    def prolong(self):
        for at in sn.grouped(self.guess):
            if self.diagonal[at] > 0:
                self.guess[at] += self.coarser.guess[at // 2]

    def smooth(self):
        self.relax(self.guess, self.spare)
        self.relax(self.spare, self.guess)

    def cycle(self):
        """Sets `guess` to an estimate of the solution for `right`."""
        self.guess.fill(0)
        self.smooth()
        if self.coarser:
            self.coarser.right.fill(0)
            self.restrict()
            self.coarser.cycle()
            self.prolong()
        self.smooth()


class Poisson(Level):
    """On the finest level, `right` holds the residual."""

    def __init__(self, resolution):
        names = ("diagonal", "right", "guess", "spare", "solution", "direction")
        super().__init__(-(-resolution // 2), 2 / resolution, names)

    @sn.kernel
    def dot(self, a: sn.template(), b: sn.template()) -> sn.f64:
        total = sn.f64(0)
        for at in sn.grouped(a):
            total += a[at] * b[at]
        return total

    @sn.kernel
    def turn(self, keep: sn.f64):
        """Takes a new direction, and leaves the matrix times it in `spare`."""
        for at in sn.grouped(self.guess):
            self.direction[at] = self.guess[at] + keep * self.direction[at]
        for at in sn.grouped(self.guess):
            if self.diagonal[at] > 0:
                self.spare[at] = self.diagonal[at] * self.direction[at] - around(self.direction, at)

    @sn.kernel
    def advance(self, length: sn.f64):
        for at in sn.grouped(self.guess):
            self.solution[at] += length * self.direction[at]
            self.right[at] -= length * self.spare[at]

    def solve(self, tolerance=1e-10):
        """Gives the number of iterations."""
        sizes = []
        while len(sizes) < 2 or sizes[-1] > tolerance**2 * sizes[0]:
            self.cycle()
            sizes.append(self.dot(self.right, self.guess))
            self.turn(sizes[-1] / sizes[-2] if len(sizes) > 1 else 0)
            self.advance(sizes[-1] / self.dot(self.direction, self.spare))
        return len(sizes)

    @sn.kernel
    def error(self) -> sn.f64:
        worst = sn.f64(0)
        for at in sn.grouped(self.solution):
            if self.diagonal[at] > 0:
                sn.atomic_max(worst, abs(self.solution[at] - exact(self.centre(at))))
        return worst


def draw(problem, rows, path):
    figure = Figure(figsize=(9, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    window = {"lo": (-problem.cells, -problem.cells, 0), "hi": (problem.cells, problem.cells, 1)}
    inside = problem.diagonal.to_numpy(**window) > 0
    cut = np.where(inside, problem.solution.to_numpy(**window), np.nan)[..., 0].T
    figure.colorbar(left.imshow(cut, "coolwarm", origin="lower", extent=(-1, 1, -1, 1)))
    left.set_title("The solution at z = 0")
    cells, _, errors = np.transpose(rows)
    right.loglog(cells, errors, "o-", label="snodes")
    right.loglog(cells, errors[0] * (cells[0] / cells) ** 2, "k:", label="second order")
    right.set(xlabel="cells across", ylabel="greatest error", xticks=cells, xticklabels=cells.astype(int))
    right.set_xticks([], minor=True)
    right.legend()
    figure.savefig(path)


def main():
    parser = CommandLine(__doc__, 128, "cells across; it also solves at a half and a quarter of that")
    options = parser.start()
    if not 32 <= options.resolution <= 2048:
        parser.error("--resolution must be from 32 to 2048")

    notes, resolutions = {"rows": []}, [options.resolution // n for n in (4, 2, 1)]
    for turn in resumable(options.out / "poisson", 3, options.resume, notes=notes):
        problem, rows = Poisson(resolutions[turn]), notes["rows"]
        rows.append((resolutions[turn], problem.solve(), problem.error()))
        print("{} cells across: {} iterations, and an error of {:.3g}".format(*rows[-1]))
        draw(problem, rows, options.out / "poisson.png")
        np.savetxt(
            options.out / "errors.csv", rows, "%.6g", ",", header="cells,iterations,error", comments=""
        )
    if options.show:
        sn.tools.imshow(sn.tools.imread(options.out / "poisson.png"), "poisson")


if __name__ == "__main__":
    main()
