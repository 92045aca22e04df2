"""Elastic bodies and water fall onto a floor, on a sparse 3D grid.

The method is MLS-MPM, from Hu and others, "A moving least squares material point method with
displacement discontinuity and two-way rigid body coupling" (2018).
"""

import argparse
import time
from pathlib import Path

import numpy as np
from rich.progress import Progress, TextColumn

import snodes as sn
from snodes.io import Film, Mesh

WATER = 0
COLOURS = np.array([[70, 140, 230], [240, 150, 70], [120, 190, 110]])
TANK = (1.2, 0.9, 0.7)
SHEAR, LAME, BULK = 40.0, 30.0, 40.0  # Moduli over density, in m^2/s^2.
GRAVITY, FRICTION, FRAME_SECONDS = 9.8, 0.5, 0.025


@sn.data_oriented
class Simulation:
    def __init__(self, points, bodies, dx):
        self.dx, self.count = dx, len(points)
        self.substeps = int(np.ceil(FRAME_SECONDS * (LAME + 2 * SHEAR) ** 0.5 / (0.4 * dx)))
        self.dt = FRAME_SECONDS / self.substeps

        self.x, self.v = (sn.Vector.field(3, sn.f32, shape=self.count) for _ in range(2))
        self.affine, self.strain = (sn.Matrix.field(3, 3, sn.f32, shape=self.count) for _ in range(2))
        self.body = sn.field(sn.i32, shape=self.count)
        self.x.from_numpy(points)
        self.body.from_numpy(bodies)
        self.strain.fill(np.eye(3))

        # 4096 cells a side, of which only the blocks near particles take any memory or time.
        self.momentum, self.mass = sn.Vector.field(3, sn.f32), sn.field(sn.f32)
        self.top = sn.root.pointer(sn.ijk, 64)
        self.top.pointer(sn.ijk, 16).dense(sn.ijk, 4).place(self.momentum, self.mass, offset=(-2048,) * 3)
        carried = (self.v, self.affine, self.strain, self.body)
        self.bins = sn.Bins(self.x, dx, shift=0.5, grid=self.mass, carry=carried)

    @sn.func
    def weights(self, f):
        return [0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2]

    @sn.func
    def stress(self, p):
        eye = sn.Matrix.identity(sn.f32, 3)
        f = (eye + self.dt * self.affine[p]) @ self.strain[p]
        volume = f.determinant()
        stress = sn.Matrix.zero(sn.f32, 3, 3)
        if self.body[p] == WATER:
            f = sn.Matrix([[volume, 0, 0], [0, 1, 0], [0, 0, 1]])  # Water keeps only its volume.
            stress = eye * BULK * min(volume - 1, 0)
        else:
            rotation, _ = sn.polar_decompose(f)
            stress = 2 * SHEAR * (f - rotation) @ f.transpose() + eye * LAME * volume * (volume - 1)
        self.strain[p] = f
        return stress

    @sn.kernel
    def to_grid(self):
        for p, corner in self.bins:
            f = self.x[p] / self.dx - corner
            w = self.weights(f)
            q = self.affine[p] * self.dx - 4 * self.dt / self.dx * self.stress(p)
            for d in sn.static(sn.grouped(sn.ndrange(3, 3, 3))):
                weight = w[d.x].x * w[d.y].y * w[d.z].z
                self.momentum[corner + d] += weight * (self.v[p] + q @ (d - f))
                self.mass[corner + d] += weight

    @sn.kernel
    def on_grid(self):
        for node in sn.grouped(self.mass):
            if self.mass[node] > 0:
                v = self.momentum[node] / self.mass[node]
                v.y -= GRAVITY * self.dt
                if node.y <= 0 and v.y < 0:
                    v *= max(1 + FRICTION * v.y / v.xz.norm(1e-12), 0)
                for axis in sn.static(range(3)):
                    if node[axis] <= 0:
                        v[axis] = max(v[axis], 0)
                    if node[axis] * self.dx >= TANK[axis]:
                        v[axis] = min(v[axis], 0)
                self.momentum[node] = v

    @sn.kernel
    def from_grid(self):
        for p, corner in self.bins:
            f = self.x[p] / self.dx - corner
            w = self.weights(f)
            velocity, gradient = sn.Vector.zero(sn.f32, 3), sn.Matrix.zero(sn.f32, 3, 3)
            for d in sn.static(sn.grouped(sn.ndrange(3, 3, 3))):
                share = w[d.x].x * w[d.y].y * w[d.z].z * self.momentum[corner + d]
                velocity += share
                gradient += share.outer_product(d - f)
            self.v[p], self.affine[p] = velocity, 4 / self.dx * gradient
            self.x[p] += self.dt * velocity

    def step(self):
        self.top.deactivate_all()
        self.bins.update()
        self.to_grid()
        self.on_grid()
        self.from_grid()


def box(low, high, spacing):
    sides = (np.arange(a + spacing / 2, b, spacing) for a, b in zip(low, high, strict=True))
    return np.stack(np.meshgrid(*sides, indexing="ij"), axis=-1).reshape(-1, 3)


def scene(mesh, spacing):
    """The points of each body, water first."""
    if mesh:
        large = Mesh.read(mesh).fitted(centre=(0, 0, 0), size=0.5).fill(spacing)
        large = large[:, [2, 1, 0]] * (1, 1, -1)  # A quarter turn, to be seen from the side.
    else:
        large = box((-0.2, -0.2, -0.2), (0.2, 0.2, 0.2), spacing)
        large = large[np.hypot(np.hypot(large[:, 0], large[:, 1]) - 0.14, large[:, 2]) < 0.06]
    water = box((0, 0, 0), (0.16, 0.26, 0.45), spacing)
    return [water, large + np.array([0.75, 0.55, 0.38]), box((0.08, 0.6, 0.45), (0.2, 0.72, 0.57), spacing)]


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--arch", default="cpu", choices=["cpu", "gpu", "hip", "cuda"])
    parser.add_argument("--frames", type=positive, default=48)
    parser.add_argument("--out", type=Path, default=Path("out"), metavar="DIR", help="where mpm.gif goes")
    parser.add_argument(
        "--mesh", type=Path, metavar="FILE", help="a closed mesh to drop, in place of the ring"
    )
    parser.add_argument("--resolution", type=positive, default=56, help="cells a metre")
    options = parser.parse_args()

    dx = 1 / options.resolution
    bodies = scene(options.mesh, dx / 2)
    if not len(bodies[1]):
        parser.error("the body is too thin to hold a particle; raise --resolution")
    options.out.mkdir(parents=True, exist_ok=True)
    sn.init(arch=options.arch)
    simulation = Simulation(np.concatenate(bodies), np.repeat(range(3), list(map(len, bodies))), dx)
    film = Film((0, 0, 0), TANK, radius=0.45 * dx)
    print(f"{simulation.count:,} particles, {len(bodies[1]):,} of them in the large body")

    with Progress(*Progress.get_default_columns(), TextColumn("{task.fields[rate]}")) as progress:
        bar = progress.add_task("mpm", total=options.frames, rate="")
        for _ in range(options.frames):
            film.add(simulation.x.to_numpy(), COLOURS[simulation.body.to_numpy()])
            began = time.perf_counter()
            for _ in range(simulation.substeps):
                simulation.step()
            sn.sync()
            rate = simulation.count * simulation.substeps / (time.perf_counter() - began)
            progress.update(bar, advance=1, rate=f"{rate / 1e6:,.1f} M particle-steps/s")
    film.save(options.out / "mpm.gif")
    print(f"wrote {options.out / 'mpm.gif'}")


if __name__ == "__main__":
    main()
