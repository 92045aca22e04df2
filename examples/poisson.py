"""Solves Poisson's equation in a thick spherical shell, by conjugate gradients with a multigrid cycle.

The curved boundary is second-order and symmetric, as in Gibou, Fedkiw, Cheng and Kang, "A second-order-
accurate symmetric discretization of the Poisson equation on irregular domains" (2002).
"""

import numpy as np
from matplotlib.figure import Figure

import snodes as sn
from snodes.io import CommandLine, resumable

INNER, OUTER = 0.55, 0.95
STEPS = [sign * sn.Vector.unit(3, axis, int) for axis in range(3) for sign in (-1, 1)]


@sn.func
def depth(x):
    return sn.min(x.norm() - INNER, OUTER - x.norm())


@sn.func
def exact(x):
    """The manufactured solution. Minus its Laplacian is 12 times itself."""
    return sn.sin(3 * x.x) * sn.cos(2 * x.y) * sn.exp(x.z)


class Poisson:
    """Where the boundary cuts the way to a neighbour, a cell is tied more firmly to the value there."""

    def __init__(self, resolution):
        self.cells, self.spacing = -(-resolution // 2), 2 / resolution
        self.solution, self.right, self.shift = (sn.field(sn.f64) for _ in range(3))
        sn.root.hash(sn.ijk).bitmasked(sn.ijk, 8).place(self.solution, self.right, self.shift)
        self.assemble()

    @sn.func
    def centre(self, at):
        return (sn.cast(at, sn.f64) + 0.5) * self.spacing

    @sn.kernel
    def assemble(self):
        for at in sn.grouped(sn.ndrange(*[(-self.cells, self.cells)] * 3)):
            x = self.centre(at)
            if depth(x) > 0:
                self.right[at] = -12 * exact(x)
                for step in sn.static(STEPS):
                    beyond = depth(self.centre(at + step))
                    if beyond <= 0:  # The boundary lies this share of the way to the next cell.
                        share = sn.max(depth(x) / (depth(x) - beyond), 1e-6)
                        self.right[at] -= exact(x + share * self.spacing * step) / (share * self.spacing**2)
                        self.shift[at] += 1 / (share * self.spacing**2)

    def solve(self, tolerance=1e-13):
        """Gives the number of iterations."""
        solver = sn.linalg.Poisson(
            self.solution, self.right, spacing=self.spacing, walls=True, shift=self.shift
        )
        return solver.solve(tolerance).iterations

    @sn.kernel
    def error(self) -> sn.f64:
        worst = sn.f64(0)
        for at in sn.grouped(self.solution):
            sn.atomic_max(worst, abs(self.solution[at] - exact(self.centre(at))))
        return worst


def draw(problem, rows, path):
    figure = Figure(figsize=(9, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    window = {"lo": (-problem.cells, -problem.cells, 0), "hi": (problem.cells, problem.cells, 1)}
    inside = problem.right.to_numpy(**window) != 0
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
