"""A column of water, twice as high as it is wide, collapses along a dry floor, in 2D.

The experiment is from Martin and Moyce, "An experimental study of the collapse of liquid columns on a
rigid horizontal plane" (1952).
"""

import numpy as np

from snodes.io import CommandLine
from snodes.physics import SPH, Box, record

GRAVITY, LAST_T = 9.81, 8


def main():
    parser = CommandLine(__doc__, 40, "particles across the column")
    parser.add_positive("--width", 0.0572, "of the column, in metres")
    options = parser.start(distributed=True)

    a = options.width
    tank = Box((0, 0), (7 * a, 3.5 * a))
    solver = SPH(
        a / options.resolution,
        dimensions=2,
        sound_speed=10 * (2 * GRAVITY * 2 * a) ** 0.5,
        within=Box((-a, -a), (8 * a, 20 * a)),
        scheme="smooth",
    )
    solver.add_tank(tank)
    solver.add_fluid(Box((0, 0), (a, 2 * a)))

    rate = (2 * GRAVITY / a) ** 0.5
    rows = (rate, 1 / a) * record(
        solver,
        options.out / "dam_break",
        LAST_T / rate,
        tank,
        frames=65,
        measure=lambda: np.percentile(solver.get("position")[:, 0], 99.9),
        samples=128,
        resume=options.resume,
    )
    if options.rank == 0:
        np.savetxt(options.out / "front.csv", rows, "%.6g", ",", header="T,Z", comments="")
    print(f"at T = 2 the front is at Z = {np.interp(2, *rows.T):.3f}")


if __name__ == "__main__":
    main()
