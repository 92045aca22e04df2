"""A sphere is drawn out into a thin sheet and brought back, as a narrow-band level set.

The test is from Enright, Fedkiw, Ferziger and Mitchell, "A hybrid particle level set method for improved
interface capturing" (2002). The scheme is fifth-order WENO with third-order Runge-Kutta steps.
"""

import math

import numpy as np

import snodes as sn
from snodes.io import CommandLine, Film, resumable

PERIOD, CENTRE, RADIUS, FRAMES = 3.0, 0.35, 0.15, 40
BAND, FAR, LEAF = 5.0, math.inf, 4
AXES = [sn.Vector.unit(3, axis, int) for axis in range(3)]


@sn.func
def weno(a, b, c, d, e):
    """A slope from five differences, of which `a` is the farthest upwind."""
    roughness = sn.Vector([a - 2 * b + c, b - 2 * c + d, c - 2 * d + e]) ** 2 * (13 / 3)
    roughness += sn.Vector([a - 4 * b + 3 * c, b - d, 3 * c - 4 * d + e]) ** 2 + 1e-6
    weights = sn.Vector([1, 6, 3]) * (1 + (abs(roughness.x - roughness.z) / roughness) ** 2)
    slopes = sn.Vector([2 * a - 7 * b + 11 * c, 5 * c + 2 * d - b, 2 * c + 5 * d - e])
    return weights.dot(slopes) / (6 * weights.sum())


@sn.func
def slope(field: sn.template(), at, axis: sn.template(), from_below):
    line = sn.Vector([field[at + step * axis] for step in range(-3, 4)])
    d = sn.select(sn.max(line[1:], line[:-1]) < FAR, line[1:] - line[:-1], 0)
    return weno(*sn.select(from_below, d[:5], d[:0:-1]))


class LevelSet:
    """`distance` is signed, in cells, and stops at `BAND`. Beyond that it is `FAR`, on either side."""

    def __init__(self, size):
        self.size, self.time, self.steps = size, 0.0, 0
        self.distance, self.first, self.second = (sn.field(float, background=FAR) for _ in range(3))
        self.blocks = sn.root.pointer(sn.ijk, -(-size // (8 * LEAF))).pointer(sn.ijk, 8)
        for field in (self.distance, self.first, self.second):
            self.blocks.dense(sn.ijk, LEAF).place(field)
        self.start()

    @sn.kernel
    def start(self):
        for at in sn.grouped(sn.ndrange(self.size, self.size, self.size)):
            distance = (at + 0.5 - CENTRE * self.size).norm() - RADIUS * self.size
            if abs(distance) < BAND + 2:
                self.distance[at] = sn.math.clamp(distance, -BAND, BAND)

    @sn.kernel
    def upgrade(self):
        """In a checkpoint from before there were backgrounds, zero stands for `FAR`."""
        for field in sn.static([self.distance, self.first, self.second]):
            for at in sn.grouped(field):
                if field[at] == 0:
                    field[at] = FAR

    @sn.func
    def velocity(self, at, time):
        angle = math.pi / self.size * (at + 0.5)
        square, double = sn.sin(angle) ** 2, sn.sin(2 * angle)
        swirl = sn.Vector([2, -1, -1]) * square * double.yzx * double.zxy
        return swirl * self.size * sn.cos(math.pi / PERIOD * time)

    @sn.kernel
    def advect(self, source: sn.template(), target: sn.template(), keep: float, time: float, dt: float):
        for at in sn.grouped(source):
            new = FAR
            if source[at] < FAR:
                v = self.velocity(at, time)
                slopes = sn.Vector([slope(source, at, AXES[n], v[n] > 0) for n in range(3)])
                new = sn.math.mix(source[at] - dt * v.dot(slopes), self.distance[at], keep)
            target[at] = new

    @sn.kernel
    def redistance(self, source: sn.template(), target: sn.template(), rate: float):
        """Steers the slope toward 1, takes in the cells ahead of the band, and lets go those behind."""
        for at in sn.grouped(source):
            own, nearest = source[at], BAND
            for step, axis in sn.static([(step, axis) for step in (-2, -1, 1, 2) for axis in AXES]):
                other = source[at + step * axis]
                if abs(other) < abs(nearest):
                    nearest = other
            if own == FAR:
                own = BAND * sn.math.sign(nearest)
            elif abs(own) < BAND or abs(nearest) < BAND:
                square, side = 0.0, sn.math.sign(own)
                for axis in sn.static(AXES):
                    square += (
                        sn.max(
                            side * slope(source, at, axis, True), -side * slope(source, at, axis, False), 0
                        )
                        ** 2
                    )
                own += rate * own / sn.sqrt(own**2 + 4) * (1 - sn.sqrt(square))
            is_near = sn.min(abs(own), abs(nearest)) < BAND - 0.5
            target[at] = sn.select(is_near, sn.math.clamp(own, -BAND, BAND), FAR)

    def run_until(self, end):
        while self.time < end:
            # The parts of the velocity sum to at most 2.5, times a cosine that `dt` allows to grow.
            dt = 0.4 / self.size / min(abs(math.cos(math.pi / PERIOD * self.time)) + 0.1, 1)
            dt = min(dt, end - self.time + 1e-12)
            if self.steps % LEAF == 0:
                self.blocks.prune()
                self.blocks.dilate(1)
            self.advect(self.distance, self.first, 0, self.time, dt)
            self.advect(self.first, self.second, 3 / 4, self.time + dt, dt)
            self.advect(self.second, self.first, 1 / 3, self.time + dt / 2, dt)
            self.redistance(self.first, self.distance, 0.1)
            self.time, self.steps = self.time + dt, self.steps + 1

    @sn.kernel
    def volume(self) -> sn.f64:
        """Along each row of cells, the sum of where it leaves the body less where it enters."""
        total = sn.f64(0)
        for at in sn.grouped(self.distance):
            here, there = self.distance[at], self.distance[at + AXES[0]]
            if sn.max(here, there) < FAR and (here < 0) != (there < 0):
                total += sn.math.sign(there) * (at.x + here / (here - there))
        return total / self.size**3

    @sn.kernel
    def list_surface(self, points: sn.types.ndarray()) -> int:
        found = 0
        for at in sn.grouped(self.distance):
            if -1.5 < self.distance[at] < 0:
                row = sn.atomic_add(found, 1)
                for axis in sn.static(range(3)):
                    if row < points.shape[0]:
                        points[row, axis] = (at[axis] + 0.5) / self.size
        return found

    def surface(self):
        points = np.empty((self.list_surface(np.empty((0, 3), np.float32)), 3), np.float32)
        self.list_surface(points)
        return points


def main():
    parser = CommandLine(__doc__, 128, "cells across the unit cube")
    options = parser.start()
    if not 16 <= options.resolution <= 2048:
        parser.error("--resolution must be from 16 to 2048")

    body, notes = LevelSet(options.resolution), {"time": 0.0, "steps": 0, "rows": []}
    film = Film((0.1, 0.1, 0.1), (0.9, 0.9, 0.9), 1.2 / options.resolution, frame_seconds=0.08)
    stem, fields = (
        options.out / "level_set",
        {"distance": body.distance, "first": body.first, "second": body.second},
    )
    for frame in resumable(stem, FRAMES + 1, options.resume, film=film, notes=notes, fields=fields):
        if frame and "has_background" not in notes:
            body.upgrade()
        body.time, body.steps = notes["time"], notes["steps"]
        body.run_until(PERIOD * frame / FRAMES)
        film.add(body.surface(), (225, 110, 90))
        notes |= {"time": body.time, "steps": body.steps, "has_background": True}
        notes["rows"].append((body.time, body.volume(), body.blocks.active_count()))
    rows = notes["rows"]
    np.savetxt(options.out / "volume.csv", rows, "%.6g", ",", header="t,volume,blocks", comments="")
    print(f"the volume changed by {rows[-1][1] / rows[0][1] - 1:+.2%} in {notes['steps']} steps")


if __name__ == "__main__":
    main()
