"""Measures an SPH liquid at points of the user's choosing."""

import math
from typing import Any

import numpy as np

import snodes as sn
from snodes.distributed import Partition
from snodes.physics.checks import Array, ArrayArgument, Template
from snodes.physics.particles import Particles
from snodes.physics.smoothing import Smoothing
from snodes.physics.walls import Walls

_LEAST_WET = 0.1
"""The share of liquid around a point below which it counts as dry."""
_MOST_SAMPLES = 1 << 20


class Probes:
    def __init__(self, smoothing: Smoothing, fluid: Particles, walls: Walls, partition: Partition) -> None:
        self._smoothing, self._fluid, self._walls, self._partition = smoothing, fluid, walls, partition
        self._dimensions = len(smoothing.periods)

    def pressure(self, points: Array, load: Array) -> Array:
        """`load` is the hydrostatic gradient, which keeps the mean right where particles lie to one side."""
        means = self._means(points)
        return np.asarray(means[:, 0] + means[:, 1 : 1 + self._dimensions] @ load)

    def velocity(self, points: Array) -> Array:
        return self._means(points)[:, 1 + self._dimensions :]

    def _means(self, points: Array) -> Array:
        """Around each point: the pressure, the way from the particles to the point, and the velocity."""
        self._average(points, means := np.zeros((len(points), 1 + 2 * self._dimensions)))
        return np.asarray(self._partition.reduce(means))

    def depth(self, points: Array) -> Array:
        step = self._smoothing.h / 8
        height = (
            self._partition.reduce(self._top(), "max")
            + self._smoothing.support
            - points[:, 1].min(initial=math.inf)
        )
        samples, depths = math.ceil(np.clip(height / step, 0, _MOST_SAMPLES)), np.zeros(len(points))
        self._sum_depth(points, samples, step, depths)
        return np.asarray(self._partition.reduce(depths))

    @sn.func
    def _point(self, points: Template, row: Any) -> Any:
        return sn.Vector([float(points[row, axis]) for axis in range(self._dimensions)])

    @sn.func
    def _is_own(self, x: Any) -> Any:
        """One rank measures at each point."""
        cell = self._fluid.bins.cell_of(x)
        for axis, period in sn.static(enumerate(self._smoothing.cells)):
            if sn.static(period is not None):
                cell[axis] %= period
        return self._partition.owns(cell)

    @sn.func
    def _share(self, particles: Template, x: Any) -> Any:
        """How much of the space around the point these particles fill."""
        total = 0.0
        for q in particles.bins.near(particles.bins.cell_of(x), self._smoothing.reach):
            total += self._smoothing.value(
                particles.bins.separation(x, particles.field.position[q]).norm_sqr()
            )
        return total

    @sn.kernel
    def _average(self, points: ArrayArgument, means: ArrayArgument) -> None:
        data, bins = sn.static(self._fluid.field, self._fluid.bins)
        for row in range(points.shape[0]):
            x, wet = self._point(points, row), 0.0
            sums = sn.Vector.zero(float, 1 + 2 * self._dimensions)
            for q in bins.near(bins.cell_of(x), self._smoothing.reach):
                r = bins.separation(x, data.position[q])
                weight = self._smoothing.value(r.norm_sqr())
                wet += weight
                sums += weight * sn.Vector(
                    [self._walls.rates.felt(data.pressure[q], data.pressure_rate[q]), *r, *data.velocity[q]]
                )
            mean = sums / wet
            if sn.static(self._walls.rates.is_smooth):  # As on a sensor, air counts, at no pressure.
                share = sn.min(wet / sn.max(1 - self._share(self._walls.particles, x), 1e-6), 1)
                mean[: 1 + self._dimensions] *= share
            if sn.static(self._walls.grips):  # The mirrored flow continues the profile into the wall.
                walls = sn.static(self._walls.particles)
                total, flow = wet, sums[1 + self._dimensions :]
                for w in walls.bins.near(walls.bins.cell_of(x), self._smoothing.reach):
                    weight = self._smoothing.value(bins.separation(x, walls.field.position[w]).norm_sqr())
                    total += weight
                    flow += weight * walls.field.mirrored[w]
                mean[1 + self._dimensions :] = flow / total
            for column in sn.static(range(mean.n)):
                means[row, column] = sn.select(wet > _LEAST_WET and self._is_own(x), mean[column], 0)

    @sn.kernel
    def _top(self) -> float:
        top = -math.inf
        for p in range(self._fluid.bins.count):
            sn.atomic_max(top, self._fluid.field.position[p].y)
        return top

    @sn.kernel
    def _sum_depth(self, points: ArrayArgument, samples: int, step: float, depths: ArrayArgument) -> None:
        for row, sample in sn.ndrange(points.shape[0], samples):
            x = self._point(points, row)
            x.y += (sample + 0.5) * step
            liquid, solid = self._share(self._fluid, x), self._share(self._walls.particles, x)
            if solid < 0.8 and self._is_own(x):  # A point in a corner is three quarters surrounded by wall.
                depths[row] += step * liquid / (1 - solid)
