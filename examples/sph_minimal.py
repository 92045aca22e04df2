"""A column of water collapses in a tank: a whole SPH solver, with no solver class.

The method is from Monaghan, "Simulating free surface flows with SPH" (1994), with Wendland's kernel.
The walls are particles that do not move.
"""

import math
from functools import partial

import numpy as np

import snodes as sn
from snodes.io import CommandLine, Film, resumable

TANK, COLUMN = (1.6, 1.0), (0.4, 0.6)
GRAVITY, SOUND, DAMPING, FRAMES, FRAME_SECONDS = 9.8, 30.0, 0.1, 70, 0.025


def scene(spacing):
    """The points, water first, and how many of them are water."""
    sides = [(np.arange(-3, round(length / spacing) + 3) + 0.5) * spacing for length in TANK]
    points = np.stack(np.meshgrid(*sides), axis=-1).reshape(-1, 2)
    inside = ((points > 0) & (points < TANK)).all(axis=1)
    water = points[inside & (points < COLUMN).all(axis=1)]
    return np.concatenate([water, points[~inside]]), len(water)


def simulate(points, water, spacing, frames):
    """Gives positions and velocities, frame by frame. `frames` counts them, and keeps the fields safe."""
    h = 1.5 * spacing
    substeps = math.ceil(FRAME_SECONDS * SOUND / (0.5 * h))
    dt = FRAME_SECONDS / substeps

    x, v, acceleration = (sn.Vector.field(2, float, shape=len(points)) for _ in range(3))
    squeeze = sn.field(float, shape=len(points))  # The density over its value at rest, less 1.
    x.from_numpy(points)
    bins = sn.Bins(x, 2 * h)

    @sn.func
    def gradient(r):
        """Of the kernel, times a particle's area."""
        return -35 / (4 * math.pi) * spacing**2 / h**4 * max(1 - r.norm() / (2 * h), 0) ** 3 * r

    @sn.kernel
    def compress():
        for p, cell in bins:
            rate = 0.0
            for q in bins.near(cell):
                rate += (v[p] - v[q]).dot(gradient(x[p] - x[q]))
            squeeze[p] += dt * rate
            if p >= water:  # A wall pushes, but does not pull.
                squeeze[p] = max(squeeze[p], 0)

    @sn.kernel
    def push():
        for p, cell in bins:
            total = sn.Vector([0, -GRAVITY])
            for q in bins.near(cell):
                r = x[p] - x[q]
                closing = max((v[q] - v[p]).dot(r), 0) / (r.norm_sqr() + 0.01 * h**2)
                total -= SOUND * (SOUND * (squeeze[p] + squeeze[q]) + DAMPING * h * closing) * gradient(r)
            acceleration[p] = total
        for p in range(water):
            v[p] += dt * acceleration[p]
            x[p] += dt * v[p]

    for _ in frames(fields={"x": x, "v": v, "squeeze": squeeze}):
        yield x.to_numpy(), v.to_numpy()
        for _ in range(substeps):
            bins.update()
            compress()
            push()


def main():
    options = CommandLine(__doc__, 80, "particles a metre").start()
    spacing = 1 / options.resolution
    points, water = scene(spacing)

    film = Film((0, 0), TANK, radius=0.75 * spacing)
    frames = partial(resumable, options.out / "sph_minimal", FRAMES, options.resume, film=film)
    for x, v in simulate(points, water, spacing, frames):
        foam = np.minimum(np.linalg.norm(v, axis=1, keepdims=True) / 4, 1)
        colours = (1 - foam) * (30, 90, 200) + foam * (170, 230, 250)
        colours[water:] = (150, 152, 162)
        film.add(x, colours)
    print(f"wrote {options.out / 'sph_minimal.gif'}")


if __name__ == "__main__":
    main()
