"""Flow past a cylinder in a channel, in 2D. It is steady at Re 20, and sheds vortices at Re 100.

The case is from Schäfer and Turek, "Benchmark computations of laminar flow around a cylinder" (1996).
"""

import numpy as np

import snodes as sn
from snodes.io import CommandLine
from snodes.physics import SPH, Box, record

LENGTH, HEIGHT, DIAMETER, MEAN, DENSITY = 2.2, 0.41, 0.1, 1.0, 1.0
AMBIENT = 1.5 * DENSITY * MEAN**2
"""The pressure at the outlet. It keeps the liquid from parting behind the cylinder."""


def parabola(y):
    return 6 * MEAN * y * (HEIGHT - y) / HEIGHT**2


@sn.func
def inflow(x, time):
    return parabola(x.y)


def rings(spacing):
    """The cylinder's particles. A `Sphere` would lie on the lattice, whose steps push it to one side."""
    radii = np.arange(DIAMETER / 2 - spacing / 2, spacing / 4, -spacing)
    turns = [
        r * np.exp(2j * np.pi * np.arange(n) / n) for r in radii for n in [round(2 * np.pi * r / spacing)]
    ]
    return np.concatenate(turns).view(float).reshape(-1, 2)


def scene(reynolds, resolution):
    spacing, viscosity = HEIGHT / round(resolution * HEIGHT / DIAMETER), MEAN * DIAMETER / reynolds
    fall = 12 * DENSITY * viscosity * MEAN / HEIGHT**2
    sound_speed = 15 * max(MEAN, (fall * LENGTH / DENSITY) ** 0.5 / 2)
    solver = SPH(
        spacing,
        2,
        sound_speed=sound_speed,
        density=DENSITY,
        viscosity=viscosity,
        gravity=(0, 0),
        scheme="smooth",
    )
    for bottom in (-solver.support, HEIGHT):
        solver.add_wall(Box((-0.1, bottom), (LENGTH + 0.1, bottom + solver.support)))
    cylinder = solver.add_wall(rings(spacing) + 0.2)
    solver.add_inlet(Box((-0.1, 0), (0, HEIGHT)), (1, 0), inflow)
    solver.add_outlet(Box((LENGTH, 0), (LENGTH + 0.1, HEIGHT)), (1, 0), AMBIENT)
    solver.add_fluid(
        Box((0, 0), (LENGTH + solver.support, HEIGHT)),
        velocity=lambda x: np.outer(parabola(x[:, 1]), (1, 0)),
        pressure=lambda x: AMBIENT + fall * (LENGTH - x[:, 0]),
    )
    return solver, cylinder


def main():
    parser = CommandLine(__doc__, 16, "particles across the cylinder")
    parser.add_positive("--reynolds", 20.0, "by the diameter and the mean inflow")
    options = parser.start(distributed=True)

    time = 15 if options.reynolds < 45 else 40
    solver, cylinder = scene(options.reynolds, options.resolution)
    rows = record(
        solver,
        options.out / "channel",
        time * DIAMETER / MEAN,
        Box((0, 0), (LENGTH, HEIGHT)),
        measure=lambda: cylinder.force / (DENSITY * MEAN**2 * DIAMETER / 2),
        samples=10 * time,
        resume=options.resume,
    )[1:]
    rows[:, 0] *= MEAN / DIAMETER
    if options.rank == 0:
        np.savetxt(options.out / "forces.csv", rows, "%.6g", ",", header="t,drag,lift", comments="")
    _, drag, lift = rows[-len(rows) // 3 :].T
    print(f"at the end the drag is {drag.mean():.3g}, and the lift from {lift.min():.2g} to {lift.max():.2g}")


if __name__ == "__main__":
    main()
