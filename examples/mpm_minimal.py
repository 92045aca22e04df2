"""Two elastic discs collide and bounce: a whole material point method, with no solver class.

The method is MLS-MPM, from Hu and others, "A moving least squares material point method with
displacement discontinuity and two-way rigid body coupling" (2018).
"""

from functools import partial

import numpy as np

import snodes as sn
from snodes.io import CommandLine, Film, resumable

SHEAR, LAME = 40.0, 40.0  # Moduli over density, in m^2/s^2.
GRAVITY, WIDTH, FRAMES, FRAME_SECONDS = 9.8, 1.5, 60, 0.025


def disc(centre, radius, spacing):
    side = np.arange(-radius, radius, spacing)
    points = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
    return points[np.hypot(*points.T) < radius] + centre


@sn.func
def weights(f):
    """The quadratic spline at three nodes, along each axis."""
    return [0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2]


def simulate(points, velocities, dx, frames):
    """Gives the particles' positions, frame by frame. `frames` counts them, and keeps the fields safe."""
    count = len(points)
    substeps = int(FRAME_SECONDS * (LAME + 2 * SHEAR) ** 0.5 / (0.3 * dx)) + 1
    dt = FRAME_SECONDS / substeps

    x, v = (sn.Vector.field(2, float, shape=count) for _ in range(2))
    affine, strain = (sn.Matrix.field(2, 2, float, shape=count) for _ in range(2))
    x.from_numpy(points)
    v.from_numpy(velocities)
    strain.fill(np.eye(2))

    # The grid has no edge, and only the blocks near particles take any memory or time.
    momentum, mass = sn.Vector.field(2, float), sn.field(float)
    blocks = sn.root.hash(sn.ij)
    blocks.dense(sn.ij, 8).place(momentum, mass)
    bins = sn.Bins(x, dx, shift=0.5, grid=mass)

    @sn.kernel
    def to_grid():
        for p, corner in bins:
            f, s = x[p] / dx - corner, strain[p]
            w, (rotation, _), volume = weights(f), sn.polar_decompose(s), s.determinant()
            stress = 2 * SHEAR * (s - rotation) @ s.transpose()
            stress += LAME * volume * (volume - 1) * sn.Matrix.identity(float, 2)
            q = affine[p] * dx - 4 * dt / dx * stress
            for d in sn.static(sn.grouped(sn.ndrange(3, 3))):
                momentum[corner + d] += w[d.x].x * w[d.y].y * (v[p] + q @ (d - f))
                mass[corner + d] += w[d.x].x * w[d.y].y

    @sn.kernel
    def on_grid():
        for i, j in mass:
            if mass[i, j] > 0:
                u = momentum[i, j] / mass[i, j] - sn.Vector([0, GRAVITY * dt])
                if j <= 0:
                    u.y = max(u.y, 0)
                if (i <= 0 and u.x < 0) or (i * dx >= WIDTH and u.x > 0):
                    u.x = 0
                momentum[i, j] = u

    @sn.kernel
    def from_grid():
        for p, corner in bins:
            f = x[p] / dx - corner
            w, velocity, gradient = weights(f), sn.Vector.zero(float, 2), sn.Matrix.zero(float, 2, 2)
            for d in sn.static(sn.grouped(sn.ndrange(3, 3))):
                share = w[d.x].x * w[d.y].y * momentum[corner + d]
                velocity += share
                gradient += 4 / dx * share.outer_product(d - f)
            x[p], v[p], affine[p] = x[p] + dt * velocity, velocity, gradient
            strain[p] = strain[p] + dt * gradient @ strain[p]

    for _ in frames(fields={"x": x, "v": v, "affine": affine, "strain": strain}):
        yield x.to_numpy()
        for _ in range(substeps):
            blocks.deactivate_all()
            bins.update()
            to_grid()
            on_grid()
            from_grid()


def main():
    options = CommandLine(__doc__, 64, "cells a metre").start()
    dx = 1 / options.resolution
    left, right = disc((0.3, 0.6), 0.16, dx / 2), disc((1.2, 0.7), 0.16, dx / 2)
    side = np.repeat([0, 1], [len(left), len(right)])
    points, velocities = np.concatenate([left, right]), np.array([[2, 0], [-2, 0]])[side]

    film = Film((0, 0), (WIDTH, 1), radius=0.4 * dx)
    frames = partial(resumable, options.out / "mpm_minimal", FRAMES, options.resume, film=film)
    for x in simulate(points, velocities, dx, frames):
        film.add(x, np.array([[240, 150, 70], [90, 170, 130]])[side])
    print(f"wrote {options.out / 'mpm_minimal.gif'}")


if __name__ == "__main__":
    main()
