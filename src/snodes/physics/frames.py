"""Writes a solver's frames. Every rank calls it, and rank 0 alone touches the files."""

import errno
import warnings
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import numpy as np

from snodes import volumes
from snodes.io import Film, Series, write_ply
from snodes.physics.checks import Array
from snodes.physics.shapes import Box
from snodes.physics.solver import Solver

_GREY = (150, 152, 162)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_BALL, _VOXEL, _BULGE = 1.25, 0.7, 0.67
"""In spacings. Balls of this radius leave no gaps, and stand out by so much past their particles' cells."""
_DEPTH, _DROP = 0.02, 0.62
"""Smoothing loses spray. A particle that is left less deep than this becomes a drop of its own volume."""


def _level_set(points: Array, spacing: float) -> volumes.Volume:
    """A 2D liquid becomes a slab round z = 0."""
    points = np.pad(points, [(0, 0), (0, 3 - points.shape[1])])
    balls = volumes.Volume.from_particles(points, _BALL * spacing, _VOXEL * spacing, name="surface")
    if not len(points):
        return balls
    surface = balls.smooth().offset(-_BULGE * spacing)
    spray = points[surface.sample(points) > -_DEPTH * spacing]
    return (
        surface | volumes.Volume.from_particles(spray, _DROP * spacing, _VOXEL * spacing)
        if len(spray)
        else surface
    )


class Frames:
    def __init__(self, solver: Solver, stem: Path, view: Box, formats: Collection[str]) -> None:
        stem.parent.mkdir(parents=True, exist_ok=True)
        self._solver, self._stem, self._formats = solver, stem, formats
        self._writes = () if solver._partition.rank else formats
        self.count = self._filmed = 0
        if "gif" in self._writes:
            self._film = Film(
                view.low, view.high, radius=solver.spacing * (0.75 if len(view.low) == 2 else 0.9)
            )
        if "vtkhdf" in self._writes:
            self._particles, self._blocks, self._bodies = (
                Series(f"{stem}-{part}.vtkhdf") for part in ("particles", "blocks", "bodies")
            )

    def resume(self, count: int) -> None:
        """A file that a kill has spoilt is no reason to lose the run."""
        self.count = count
        steps: list[Callable[[int], None]] = []
        if "gif" in self._writes:
            steps += [partial(self._film.load, f"{self._stem}.gif")]
        if "vtkhdf" in self._writes:
            steps += [self._particles.resume, self._blocks.resume]
            steps += [self._bodies.resume] * Path(f"{self._stem}-bodies.vtkhdf").exists()
        for step in steps if count else ():
            try:
                step(count)
            except (OSError, KeyError) as error:
                if getattr(error, "errno", None) in _NO_ROOM:  # The file is sound, and must stay.
                    raise
                warnings.warn(f"a file of frames starts again from here, since: {error}", stacklevel=3)

    def add(self) -> None:
        solver, formats = self._solver, {*self._formats}
        solver._particles.root = 0
        try:
            points = solver.get("position") if formats - {"checkpoint"} else np.empty(0)
            data = {name: solver.get(name) for name in solver._RECORDED if formats & {"vtkhdf", "ply"}}
            colours = solver._colours() if "gif" in formats else np.empty(0)
            blocks = solver._blocks() if "vtkhdf" in formats else (None, None)
        finally:
            solver._particles.root = None
        if {"gif", "vtkhdf"} & {*self._writes}:
            scenery, numbers = solver._scenery()
        if "gif" in self._writes:
            greys = np.broadcast_to(_GREY, (len(scenery), 3))
            self._film.add(np.concatenate([scenery, points]), np.concatenate([greys, colours]))
            self._filmed += 1
        if "vtkhdf" in self._writes:
            self._particles.add_points(solver.time, points, data)
            self._blocks.add_boxes(solver.time, *blocks)
            if len(scenery):
                self._bodies.add_points(
                    solver.time, scenery.astype(float), {"body": numbers.astype(np.int32)}
                )
        if {"mesh", "vdb"} & {*self._writes}:
            surface, name = _level_set(points, solver.spacing), f"{self._stem}-surface-{self.count:05}"
            if "vdb" in self._writes:
                volumes.write(f"{name}.vdb", surface)
            if "mesh" in self._writes:
                vertices, triangles = surface.to_mesh()
                write_ply(f"{name}.ply", vertices, triangles=triangles)
        if "ply" in self._writes:
            write_ply(f"{self._stem}-{self.count:05}.ply", points, data)
        self.count += 1

    def flush(self) -> None:
        if self._filmed:
            self._film.save(f"{self._stem}.gif")
            self._filmed = 0
