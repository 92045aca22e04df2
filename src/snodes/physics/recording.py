"""Runs a solver under a progress bar, and writes what happens."""

import math
import os
import time
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
from rich.progress import Progress, TextColumn

import snodes as sn
from snodes.io import Film, Series, write_ply
from snodes.physics import checks, shapes
from snodes.physics.shapes import Box
from snodes.physics.solver import Solver

_FORMATS = ("gif", "vtkhdf", "ply")
_MOST_FRAMES = 1_000_000
_GREY = (150, 152, 162)


class _Writer:
    def __init__(self, solver: Solver, stem: Path, view: Box, formats: Collection[str]) -> None:
        stem.parent.mkdir(parents=True, exist_ok=True)
        self._solver, self._stem, self._formats, self._frames = solver, stem, formats, 0
        if "gif" in formats:
            self._film = Film(
                view.low, view.high, radius=solver.spacing * (0.75 if len(view.low) == 2 else 0.9)
            )
        if "vtkhdf" in formats:
            self._particles, self._blocks = (
                Series(f"{stem}-{part}.vtkhdf") for part in ("particles", "blocks")
            )

    def add(self) -> None:
        solver = self._solver
        points = solver.get("position")
        data = {name: solver.get(name) for name in solver._RECORDED if {"vtkhdf", "ply"} & {*self._formats}}
        if "gif" in self._formats:
            scenery = solver._scenery()
            colours = [np.broadcast_to(_GREY, (len(scenery), 3)), solver._colours()]
            self._film.add(np.concatenate([scenery, points]), np.concatenate(colours))
        if "vtkhdf" in self._formats:
            self._particles.add_points(solver.time, points, data)
            self._blocks.add_boxes(solver.time, *solver._blocks())
        if "ply" in self._formats:
            write_ply(f"{self._stem}-{self._frames:05}.ply", points, data)
        self._frames += 1

    def close(self) -> None:
        if "gif" in self._formats and self._frames:
            self._film.save(f"{self._stem}.gif")


def _whole(name: str, given: int) -> int:
    if checks.number(name, given, 0, _MOST_FRAMES + 1) % 1:
        raise sn.ArgumentError(f"`{name}` must be a whole number, not {given!r}")
    return int(given)


def record(
    solver: Solver,
    stem: str | os.PathLike[str],
    seconds: float,
    view: Box,
    *,
    frames: int = 50,
    samples: int | None = None,
    formats: Collection[str] = ("gif", "vtkhdf"),
) -> Iterator[float]:
    """Runs for `seconds` as you loop over it, and writes `frames` frames, the last one at the end.

    It gives the time at the start, and after each of `samples` equal stretches, by default one a frame.
    The files' names begin with `stem`. They keep the frames so far if the run fails or is stopped.
    """
    seconds, frames = checks.number("seconds", seconds), _whole("frames", frames)
    samples = frames if samples is None else _whole("samples", samples)
    shapes.checked("view", view, (Box,), solver.dimensions)
    formats = [formats] if isinstance(formats, str) else formats
    if unknown := set(formats) - set(_FORMATS):
        raise sn.ArgumentError(f"the formats are {', '.join(_FORMATS)}; there is no {unknown.pop()!r}")
    return _run(solver, _Writer(solver, Path(stem), view, formats), Path(stem).name, seconds, frames, samples)


def _run(
    solver: Solver, writer: _Writer, name: str, seconds: float, frames: int, samples: int
) -> Iterator[float]:
    ticks, start = math.lcm(max(frames - 1, 1), samples), solver.time
    sampled = range(0, ticks + 1, ticks // samples)
    drawn = range(ticks, -1, -(ticks // max(frames - 1, 1)))[:frames]
    _, *columns = Progress.get_default_columns()
    progress = Progress(
        TextColumn("{task.description}", markup=False), *columns, TextColumn("{task.fields[rate]}")
    )
    bar, work, busy = progress.add_task(name, total=ticks, rate=""), 0, 0.0
    try:
        with progress:
            for tick in sorted({*sampled, *drawn}):
                steps, began = solver.steps, time.perf_counter()
                solver.run(max(start + seconds * tick / ticks - solver.time, 0))
                if steps:  # The first steps compile.
                    work, busy = (
                        work + solver.count * (solver.steps - steps),
                        busy + time.perf_counter() - began,
                    )
                rate = f"{work / busy / 1e6:,.1f} M particle-steps/s" if work else ""
                progress.update(bar, completed=tick, rate=rate)
                if tick in drawn:
                    writer.add()
                if tick in sampled:
                    yield solver.time
    finally:
        writer.close()
