"""A plume of hot smoke, on a grid that exists only near it. It writes a film, and a .vdb file a frame.

The method is from Fedkiw, Stam and Jensen, "Visual simulation of smoke" (2001). Lengths are in cells.
"""

import numpy as np

import snodes as sn
from snodes import volumes
from snodes.io import CommandLine, Film, resumable

AXES = [sn.Vector.unit(3, axis, int) for axis in range(3)]
FAINT, FASTEST, LIFT, SWIRL, STEPS_A_FRAME = 0.01, 4.0, 0.05, 0.25, 2


class Plume:
    """Entry n of a velocity lies on the cell's low face along axis n. The floor is at y = 0."""

    def __init__(self, radius):
        self.radius = radius
        self.density, self.moved, self.pressure, self.source = (sn.field(sn.f32) for _ in range(4))
        self.velocity, self.carried, self.floor = (
            *(sn.Vector.field(3, sn.f32) for _ in range(2)),
            sn.field(sn.u8),
        )
        self.blocks = sn.root.hash(sn.ijk)
        for field in (
            self.density,
            self.moved,
            self.pressure,
            self.source,
            self.velocity,
            self.carried,
            self.floor,
        ):
            self.blocks.dense(sn.ijk, 8).place(field)
        self.solver = sn.linalg.Poisson(self.pressure, self.source, walls=self.floor)

    @sn.kernel
    def emit(self, time: float):
        r = self.radius
        for at in sn.grouped(sn.ndrange((-r, r + 1), (1, 1 + r), (-r, r + 1))):
            if at.xz.norm() < r:
                self.density[at] = 1
                self.velocity[at] = [
                    0.3 * sn.sin(0.31 * time + at.z),
                    r / 8,
                    0.3 * sn.cos(0.23 * time + at.x),
                ]

    @sn.func
    def centred(self, at):
        return sn.Vector([(self.velocity[at][n] + self.velocity[at + AXES[n]][n]) / 2 for n in range(3)])

    @sn.kernel
    def advect(self):
        """What is here was upwind a step ago."""
        for at in sn.grouped(self.density):
            before = at - sn.math.clamp(self.centred(at), -FASTEST, FASTEST)
            self.moved[at], self.carried[at] = (
                sn.sample(self.density, before),
                sn.sample(self.velocity, before),
            )
        for at in sn.grouped(self.density):
            self.density[at], self.floor[at] = self.moved[at] if self.moved[at] > FAINT else 0, at.y < 0
            self.velocity[at] = self.carried[at]

    @sn.kernel
    def push(self):
        """Heat lifts the smoke, and the swirls that the grid has damped are spun up again."""
        for at in sn.grouped(self.density):
            slopes = (
                sn.Matrix.cols([self.velocity[at + step] - self.velocity[at - step] for step in AXES]) / 2
            )
            turn = slopes - slopes.transpose()
            self.carried[at] = [turn[2, 1], turn[0, 2], turn[1, 0]]
        for at in sn.grouped(self.density):
            towards = sn.Vector([self.carried[at + x].norm() - self.carried[at - x].norm() for x in AXES])
            force = SWIRL * towards.normalized(1e-6).cross(self.carried[at]) * min(8 * self.density[at], 1)
            self.velocity[at] += force + LIFT * self.density[at] * AXES[1]
            if at.y <= 0:
                self.velocity[at].y = 0
        for at in sn.grouped(self.density):
            self.source[at] = sum([self.velocity[at + AXES[n]][n] - self.velocity[at][n] for n in range(3)])

    @sn.kernel
    def project(self):
        for at in sn.grouped(self.density):
            fall = sn.Vector([self.pressure[at] - self.pressure[at - step] for step in AXES])
            self.velocity[at] = (self.velocity[at] - fall * [1, at.y > 0, 1]) * (at.y >= 0)

    @sn.kernel
    def follow(self, needed: sn.template()):
        """Keeps the blocks with smoke, and one more all round."""
        for at in sn.grouped(self.density):
            if self.density[at] > 0:
                needed[at >> 3] = 1
        for block in sn.grouped(self.blocks):
            is_near = 0
            for step in sn.grouped(sn.ndrange(*[(-1, 2)] * 3)):
                is_near |= needed[block + step]
            if not is_near:
                sn.deactivate(self.blocks, block)
        for block in sn.grouped(needed):
            for step in sn.grouped(sn.ndrange(*[(-1, 2)] * 3)):
                sn.activate(self.blocks, block + step)

    def step(self, time, needed):
        self.emit(time)
        needed.parent().deactivate_all()
        self.follow(needed)
        self.advect()
        self.push()
        progress = self.solver.solve(1e-3)
        self.project()
        return progress.iterations


def main():
    parser = CommandLine(__doc__, 48, "cells a metre")
    parser.add_positive("--frames", 60, "how many frames")
    options = parser.start()
    cell, plume = 1 / options.resolution, Plume(max(options.resolution // 8, 2))
    sn.root.hash(sn.ijk).place(needed := sn.field(sn.i32))
    film = Film((-0.8, 0, -0.8), (0.8, 2.6, 0.8), 0.8 * cell)
    state = {"density": plume.density, "velocity": plume.velocity, "pressure": plume.pressure}
    for frame in resumable(options.out / "smoke", options.frames, options.resume, film=film, fields=state):
        for step in range(STEPS_A_FRAME):
            plume.step(frame * STEPS_A_FRAME + step, needed)
        density = volumes.Volume.from_field(plume.density, cell, name="density", kind="fog volume")
        velocity = volumes.Volume.from_field(plume.velocity, cell, name="velocity", kind="staggered")
        velocity.metadata["is_local_space"] = True
        volumes.write(options.out / f"smoke-{frame:04}.vdb", density, velocity)
        cells, values = plume.density.to_coo()
        shown = values > 0.05
        film.add(
            cells[shown] * cell,
            np.outer(1 - values[shown], (200, 205, 215)) + np.outer(values[shown], (255, 130, 40)),
        )
    print(f"wrote {options.out / 'smoke.gif'}, on {plume.blocks.active_count():,} blocks of 8^3 cells")


if __name__ == "__main__":
    main()
