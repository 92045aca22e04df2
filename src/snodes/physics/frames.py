"""Writes a solver's frames. Every rank calls it, and rank 0 alone touches the files."""

import errno
import warnings
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import numpy as np

from snodes.io import Film, Series, write_ply
from snodes.physics.shapes import Box
from snodes.physics.solver import Solver

_GREY = (150, 152, 162)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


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
            self._particles, self._blocks = (
                Series(f"{stem}-{part}.vtkhdf") for part in ("particles", "blocks")
            )

    def resume(self, count: int) -> None:
        """A file that a kill has spoilt is no reason to lose the run."""
        self.count = count
        steps: list[Callable[[int], None]] = []
        if "gif" in self._writes:
            steps += [partial(self._film.load, f"{self._stem}.gif")]
        if "vtkhdf" in self._writes:
            steps += [self._particles.resume, self._blocks.resume]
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
            points = solver.get("position") if formats & {"gif", "vtkhdf", "ply"} else np.empty(0)
            data = {name: solver.get(name) for name in solver._RECORDED if formats & {"vtkhdf", "ply"}}
            colours = solver._colours() if "gif" in formats else np.empty(0)
            blocks = solver._blocks() if "vtkhdf" in formats else (None, None)
        finally:
            solver._particles.root = None
        if "gif" in self._writes:
            scenery = solver._scenery()
            greys = np.broadcast_to(_GREY, (len(scenery), 3))
            self._film.add(np.concatenate([scenery, points]), np.concatenate([greys, colours]))
            self._filmed += 1
        if "vtkhdf" in self._writes:
            self._particles.add_points(solver.time, points, data)
            self._blocks.add_boxes(solver.time, *blocks)
        if "ply" in self._writes:
            write_ply(f"{self._stem}-{self.count:05}.ply", points, data)
        self.count += 1

    def flush(self) -> None:
        if self._filmed:
            self._film.save(f"{self._stem}.gif")
            self._filmed = 0
