"""A block of dry grains collapses along a rough floor, in 2D.

The block and its material are those of Bui, Fukagawa, Sako and Ohno, "Lagrangian meshfree particles
method (SPH) for large deformation and failure flows of geomaterial" (2008).
"""

import numpy as np

from snodes.io import CommandLine
from snodes.physics import MPM, Box, Plane, Sand, record

WIDTH, BULK, POISSON = 0.2, 0.7e6, 0.3
GRAINS = Sand(young=3 * BULK * (1 - 2 * POISSON), poisson=POISSON, density=2650, friction_angle=19.8)


def surface(solver):
    """The top of each column of cells."""
    x, y = solver.get("position").T
    columns, which = np.unique(np.floor(np.maximum(x, 0) / (2 * solver.spacing)), return_inverse=True)
    tops = np.zeros(len(columns))
    np.maximum.at(tops, which, y + solver.spacing / 2)
    return np.column_stack([(columns + 0.5) * 2 * solver.spacing, tops])


def main():
    parser = CommandLine(__doc__, 80, "cells across the block")
    parser.add_positive("--aspect", 0.5, "the block's height over its width")
    options = parser.start(distributed=True)

    height = options.aspect * WIDTH
    solver = MPM(WIDTH / options.resolution, dimensions=2)
    solver.add_collider(Plane((0, 0), (1, 0)))
    solver.add_collider(Plane((0, 0), (0, 1)), sticky=True)
    solver.add_body(Box((0, 0), (WIDTH, height)), GRAINS)

    view, seconds = Box((0, 0), (WIDTH + 3 * height, 1.1 * height)), 0.3 + 6 * (height / 9.81) ** 0.5
    record(solver, options.out / "sand_collapse", seconds, view, resume=options.resume)
    rows = surface(solver)
    if options.rank == 0:
        np.savetxt(options.out / "surface.csv", rows, "%.6g", ",", header="x,y", comments="")
    print(f"the toe is at {np.percentile(solver.get('position')[:, 0], 99.9):.4f} m")


if __name__ == "__main__":
    main()
