"""A rough strip is pushed into weightless soil, which fails at Prandtl's load.

The strip is 1 m wide, and by symmetry only its right half is simulated.
"""

import math

import numpy as np

from snodes.io import CommandLine
from snodes.physics import MPM, Box, Plane, Soil, record

COHESION, DENSITY, POISSON, SHEAR = 1e4, 2000, 0.45, 2e7


def prandtl(angle):
    """The load over the cohesion, and how far from the middle and how deep the soil slips."""
    wedge, growth = math.pi / 4 + angle / 2, math.exp(math.pi / 2 * math.tan(angle))
    load = ((growth * math.tan(wedge)) ** 2 - 1) / math.tan(angle) if angle > 1e-6 else 2 + math.pi
    depth = math.cos(angle) / math.cos(wedge) / 2 * math.exp(wedge * math.tan(angle))
    return load, 0.5 + growth * math.tan(wedge), depth


def main():
    parser = CommandLine(__doc__, 20, "cells down to the depth at which the soil slips")
    parser.add_argument("--friction-angle", type=float, default=0.0, help="in degrees; 0 by default")
    options = parser.start(distributed=True)
    if not 0 <= (angle := options.friction_angle) <= 45:
        parser.error(f"argument --friction-angle: must be from 0 to 45, not {angle:g}")

    load, reach, depth = prandtl(math.radians(angle))
    cell = 0.5 / math.ceil(options.resolution * 0.5 / depth)
    width, depth = (math.ceil(x / cell) * cell for x in (1.15 * reach + 0.25, 1.3 * depth + 0.25))
    young, plastic = 2 * SHEAR * (1 + POISSON), {"friction_angle": angle, "dilation_angle": angle}
    soil = Soil(young, POISSON, DENSITY, cohesion=COHESION, **plastic)
    solver = MPM(cell, 2, gravity=(0, 0), anti_locking=True)
    solver.add_body(Box((0, -depth), (width, 0)), soil)
    solver.add_collider(Plane((0, 0), (1, 0)))
    solver.add_collider(Plane((width, 0), (-1, 0)), sticky=True)
    solver.add_collider(Plane((0, -depth), (0, 1)), sticky=True)
    # So slowly that the wave which it sends carries 3% of the load, and well past yield.
    speed = 0.03 * load * COHESION / (DENSITY * soil.wave_speed)
    seconds = 0.8 * depth * load * COHESION / SHEAR / speed
    strip = solver.add_collider(Box((-0.5, 0), (0.5, 0.3)), sticky=True, velocity=(0, -speed))

    rows = record(
        solver,
        options.out / "footing",
        seconds,
        Box((0, -depth), (width, 0.3)),
        frames=30,
        measure=lambda: strip.force[1] / 0.5 / COHESION,
        samples=100,
        resume=options.resume,
    )
    rows[:, 0] *= speed
    if options.rank == 0:
        np.savetxt(options.out / "load.csv", rows, "%.6g", ",", header="settlement,pressure", comments="")
    print(f"it fails at {rows[-20:, 1].mean():.3g} times the cohesion; Prandtl's load is {load:.3g}")


if __name__ == "__main__":
    main()
