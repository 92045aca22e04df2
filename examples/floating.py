"""A box 0.2 m wide and 0.1 m high is dropped on water, in 2D, and settles at Archimedes' draught."""

import numpy as np

from snodes.io import CommandLine
from snodes.physics import SPH, Box, Free, record

TANK, DEPTH, WIDTH, HEIGHT = Box((0, 0), (0.8, 0.45)), 0.24, 0.2, 0.1
SECONDS = 5


def main():
    parser = CommandLine(__doc__, 20, "particles up the box")
    parser.add_positive("--density", 500.0, "the box's, in kg/m^3")
    options = parser.start(distributed=True)

    solver = SPH(HEIGHT / options.resolution, 2, sound_speed=20, scheme="smooth")
    solver.add_tank(TANK)
    solver.add_fluid(Box((0, 0), (0.8, DEPTH)))
    for left, outwards in ((0, -1), (0.55, 1)):  # Or its own waves would come back, and keep it bobbing.
        solver.add_absorber(Box((left, 0), (left + 0.25, 0.45)), (outwards, 0))
    hull = Box((0, 0), (WIDTH, HEIGHT)).moved((0.3, DEPTH + 0.01))
    box = solver.add_wall(hull, motion=Free(options.density))

    def measure():
        """The draught is that of the middle of the bottom, below the mean level of the open water."""
        places = np.linspace(0.01, 0.79, 79)
        open_water = places[np.abs(places - box.position[0]) > 0.13]
        level = solver.depth_at(np.column_stack([open_water, 0 * open_water])).mean()
        return level - (box.position + box.rotation @ (0, -HEIGHT / 2))[1], box.angle

    stem = options.out / "floating"
    rows = record(solver, stem, SECONDS, TANK, frames=75, measure=measure, samples=250, resume=options.resume)
    if options.rank == 0:
        np.savetxt(options.out / "motion.csv", rows, "%.6g", ",", header="t,draught,angle", comments="")
    draught, right = rows[len(rows) // 2 :, 1].mean(), HEIGHT * options.density / 1000
    print(
        f"the draught is {draught:.4f} m; "
        + (f"Archimedes' is {right:.4f}" if right < HEIGHT else "it sinks")
    )


if __name__ == "__main__":
    main()
