"""Elastic bodies, sand, snow and water fall onto a floor, on a sparse 3D grid.

The method is MLS-MPM, from Hu and others, "A moving least squares material point method with
displacement discontinuity and two-way rigid body coupling" (2018).
"""

from pathlib import Path

import numpy as np

from snodes.io import CommandLine, Mesh
from snodes.physics import MPM, Box, Elastic, Sand, Snow, Sphere, Water, record

TANK = Box((0, 0, 0), (1.2, 0.85, 0.7))
FRAME_SECONDS = 0.025
MATERIALS = {
    "elastic": Elastic(1e5, 0.2),
    "sand": Sand(1.5e5),
    "snow": Snow(4e4, hardening=3),
    "water": Water(10),
}


def large_body(mesh, spacing):
    if mesh:
        triangles = Mesh.read(mesh).triangles[..., [2, 1, 0]] * (1, 1, -1)  # To be seen from the side.
        return Mesh(triangles).fitted(centre=(0.75, 0.55, 0.38), size=0.5)
    points = Box((-0.2, -0.2, -0.2), (0.2, 0.2, 0.2)).fill(spacing)
    ring = np.hypot(np.hypot(points[:, 0], points[:, 1]) - 0.14, points[:, 2]) < 0.06
    return points[ring] + (0.75, 0.55, 0.38)


def main():
    parser = CommandLine(__doc__, 48, "cells a metre")
    parser.add_positive("--frames", 40, f"how many frames, {FRAME_SECONDS} s apart")
    parser.add_argument("--mesh", type=Path, metavar="FILE", help="a closed mesh, in place of the ring")
    parser.add_argument("--material", default="elastic", choices=MATERIALS, help="of the ring or the mesh")
    parser.add_argument("--ply", action="store_true", help="also write each frame as a PLY file")
    options = parser.start(distributed=True)

    solver = MPM(1 / options.resolution)
    solver.add_tank(TANK, friction=0.3)
    large = solver.add_body(large_body(options.mesh, solver.spacing), MATERIALS[options.material])
    solver.add_body(Box((0, 0, 0), (0.16, 0.26, 0.45)), MATERIALS["water"])
    solver.add_body(Box((1.0, 0, 0.04), (1.16, 0.3, 0.2)), MATERIALS["sand"])
    solver.add_body(Sphere((0.1, 0.72, 0.6), 0.07), MATERIALS["snow"], velocity=(1.6, 0, 0))
    print(f"{solver.count:,} particles, {len(large):,} of them in the large body")

    stem, seconds = options.out / "mpm", max(options.frames - 1, 1) * FRAME_SECONDS
    formats = ["gif", "vtkhdf", "checkpoint", *["ply"] * options.ply]
    record(solver, stem, seconds, TANK, frames=options.frames, formats=formats, resume=options.resume)
    print(f"wrote {options.out / 'mpm.gif'}")


if __name__ == "__main__":
    main()
