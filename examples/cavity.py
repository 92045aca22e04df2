"""A sliding lid stirs the liquid in a unit square, in 2D.

The steady flow is tabulated by Ghia, Ghia and Shin, "High-Re solutions for incompressible flow using the
Navier-Stokes equations and a multigrid method" (1982).
"""

import numpy as np

from snodes.io import CommandLine
from snodes.physics import SPH, Box, record

SQUARE = Box((0, 0), (1, 1))


def main():
    parser = CommandLine(__doc__, 64, "particles across the square")
    parser.add_positive("--reynolds", 100.0, "the lid's speed times the side, over the viscosity")
    options = parser.start(distributed=True)

    solver = SPH(
        1 / options.resolution, 2, sound_speed=10, density=1, viscosity=1 / options.reynolds, gravity=(0, 0)
    )
    solver.add_tank(SQUARE)
    lid = Box((-solver.support, 1), (1 + solver.support, 1 + solver.support))
    solver.add_wall(lid, velocity=(1, 0), slides=True)
    solver.add_fluid(SQUARE)

    heights = np.linspace(0, 1, 129)
    line = np.column_stack([np.full_like(heights, 0.5), heights])
    seconds = min(options.reynolds / 8, 1.3 * options.reynolds**0.5)  # About how long it takes to settle.
    profiles = record(
        solver,
        options.out / "cavity",
        seconds,
        SQUARE,
        measure=lambda: solver.velocity_at(line)[:, 0],
        samples=50,
        resume=options.resume,
    )
    u = profiles[-5:, 1:].mean(axis=0)
    if options.rank == 0:
        rows = np.column_stack([heights, u])
        np.savetxt(options.out / "centreline.csv", rows, "%.6g", ",", header="y,u", comments="")
    print(f"the fastest return flow is {u.min():.4f}, at y = {heights[u.argmin()]:.3f}")


if __name__ == "__main__":
    main()
