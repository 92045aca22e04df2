"""A piston makes waves in water 0.5 m deep, in 2D. They rock a floating box, and die on a beach.

Each gauge gives the surface's height above still water. Its place is in the file's heading.
"""

import math

import numpy as np

from snodes.io import CommandLine
from snodes.physics import SPH, Box, Free, Polygon, record

DEPTH, GRAVITY = 0.5, 9.81
GAUGES = np.array([0.6, 0.7, 0.87])
"""In wavelengths from the piston. Three, unevenly spaced, tell the wave from its reflection."""


def theory(period, stroke):
    """The wave's length and the speed of its energy by Airy, and its height by Biésel."""
    k, turning = 1.0, 2 * math.pi / period
    for _ in range(200):
        k = (k + turning**2 / (GRAVITY * math.tanh(k * DEPTH))) / 2
    twice = 2 * k * DEPTH
    height = stroke * 2 * (math.cosh(twice) - 1) / (math.sinh(twice) + twice)
    return 2 * math.pi / k, turning / k * (1 + twice / math.sinh(twice)) / 2, height


def separated(rows, places, period, length):
    """The heights of the wave and of its reflection, by least squares over the last two periods."""
    times, *heights = rows[rows[:, 0] > rows[-1, 0] - 1.999 * period].T
    swings = 4 * (heights * np.exp(2j * np.pi * times / period)).mean(axis=1)
    return abs(
        np.linalg.lstsq(np.exp(2j * np.pi * np.outer(places / length, (1, -1))), swings, rcond=None)[0]
    )


def main():
    parser = CommandLine(__doc__, 30, "particles down the water")
    parser.add_positive("--period", 1.5, "of the piston, in seconds")
    parser.add_positive("--stroke", 0.08, "of the piston, peak to peak, in metres")
    options = parser.start(distributed=True)
    if not 0.6 <= options.period <= 10:
        parser.error(f"argument --period: must be from 0.6 to 10 seconds, not {options.period:g}")

    length, speed, height = theory(period := options.period, options.stroke)
    toe, top = max(1.2 * length, 2), DEPTH + 0.15 + height
    end = toe + max(1.1 * length, 2)
    solver = SPH(DEPTH / options.resolution, 2, sound_speed=10 * math.sqrt(GRAVITY * DEPTH), scheme="smooth")
    tank = Box((-options.stroke - 2 * solver.support, 0), (end, top))
    solver.add_tank(tank)
    solver.add_wave_maker(Box((-solver.support, 0), (0, top)), period, options.stroke)
    solver.add_wall(Polygon([(toe, 0), (end, 0), (end, DEPTH + 0.02)]))
    solver.add_absorber(Box((toe, 0), (end, top)), (1, 0))
    hull = Box((0, DEPTH - 0.025), (0.15, DEPTH + 0.025)).moved((toe - 0.2, 0))
    solver.add_wall(hull, motion=Free(500))
    solver.add_fluid(Box((0, 0), (end, DEPTH)))

    places, periods = GAUGES * length, math.ceil((2 * end - length) / speed / period) + 3
    feet = np.column_stack([places, 0 * places])
    rows = record(
        solver,
        options.out / "wave_tank",
        periods * period,
        tank,
        frames=12 * periods,
        measure=lambda: solver.depth_at(feet) - DEPTH,
        samples=40 * periods,
        resume=options.resume,
    )
    if options.rank == 0:
        heading = ",".join(["t", *(f"x={x:.3f}" for x in places)])
        np.savetxt(options.out / "gauges.csv", rows, "%.6g", ",", header=heading, comments="")
    onward, back = separated(rows, places, period, length)
    print(f"the waves are {onward:.4f} m high, Biésel's {height:.4f}; {back / onward:.1%} is reflected")


if __name__ == "__main__":
    main()
