"""A dam breaks against a box in a tank, in 3D: SPHERIC test 2.

The experiment is MARIN's, from Kleefsman and others, "A volume-of-fluid based simulation method for wave
impact problems" (2005).
"""

import numpy as np

from snodes.io import CommandLine
from snodes.physics import SPH, Box, record

TANK, WATER = Box((0, 0, 0), (3.22, 1, 1)), Box((1.992, 0, 0), (3.22, 0.55, 1))
OBSTACLE = Box((0.6635, 0, 0.2985), (0.8245, 0.161, 0.7015))
GAUGES = [(x, 0, 0.5) for x in (0.496, 0.992, 1.488, 2.638)]
SENSOR = [(0.8245, 0.021, 0.5)]


def scene(spacing):
    sound_speed, room = 10 * (2 * 9.81 * 0.55) ** 0.5, Box((-0.5, -0.5, -0.5), (3.7, 5, 1.5))
    solver = SPH(spacing, sound_speed=sound_speed, smoothing=2, within=room, scheme="smooth")
    solver.add_tank(TANK)
    solver.add_wall(OBSTACLE)
    solver.add_fluid(WATER)
    return solver


def main():
    parser = CommandLine(__doc__, 25, "particles a metre")
    parser.add_positive("--seconds", 6.0, "how long to simulate")
    parser.add_argument("--ply", action="store_true", help="also write each frame as a PLY file")
    options = parser.start(distributed=True)

    solver, seconds = scene(1 / options.resolution), options.seconds
    rows = record(
        solver,
        options.out / "dam_break_3d",
        seconds,
        TANK,
        frames=2 + int(15 * seconds),
        formats=["gif", "vtkhdf", "checkpoint", *["ply"] * options.ply],
        measure=lambda: [*solver.depth_at(GAUGES), *solver.pressure_at(SENSOR)],
        samples=max(round(100 * seconds), 1),
        resume=options.resume,
    )
    if options.rank == 0:
        np.savetxt(options.out / "gauges.csv", rows, "%.6g", ",", header="t,H1,H2,H3,H4,P1", comments="")
    print(f"the greatest pressure on the box was {rows[:, -1].max():,.0f} Pa")


if __name__ == "__main__":
    main()
