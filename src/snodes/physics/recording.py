"""Runs a solver under a progress bar, and writes what happens."""

import math
import os
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import Progress, TextColumn

import snodes as sn
from snodes.app.resume_loop import ResumeLoop
from snodes.physics import checks, shapes
from snodes.physics.checks import Array
from snodes.physics.frames import Frames
from snodes.physics.shapes import Box
from snodes.physics.solver import Solver

_FORMATS = ("gif", "vtkhdf", "ply", "mesh", "vdb", "checkpoint")
_MOST_FRAMES = 1_000_000
_PATIENCE = 20
"""The run goes on for this many times as long as the last checkpoint took."""


class _Bar:
    def __init__(self, solver: Solver, name: str, ticks: int) -> None:
        _, *columns = Progress.get_default_columns()
        is_piped = solver._partition.size > 1 and os.environ.get("TERM", "dumb") != "dumb"  # By `mpiexec`.
        self.progress = Progress(
            TextColumn("{task.description}", markup=False),
            *columns,
            TextColumn("{task.fields[rate]}"),
            console=Console(force_terminal=is_piped or None),
            disable=solver._partition.rank > 0,
        )
        self._solver, self._task = solver, self.progress.add_task(name, total=ticks, rate="")
        self._first, self._work, self._busy = solver.steps, 0, 0.0

    def run(self, until: float, tick: int) -> None:
        solver, steps, began = self._solver, self._solver.steps, time.perf_counter()
        solver.run(max(until - solver.time, 0))
        if steps > self._first:  # The first steps compile.
            self._work += solver.count * (solver.steps - steps)
            self._busy += time.perf_counter() - began
        rate = f"{self._work / self._busy / 1e6:,.1f} M particle-steps/s" if self._work else ""
        self.progress.update(self._task, completed=tick, rate=rate)


def _whole(name: str, given: int) -> int:
    if checks.number(name, given, 0, _MOST_FRAMES + 1) % 1:
        raise sn.ArgumentError(f"`{name}` must be a whole number, not {given!r}")
    return int(given)


def _resumed(solver: Solver, path: Path, fresh: dict[str, Any]) -> dict[str, Any]:
    notes = solver.load(path)
    if not isinstance(notes, dict) or notes.keys() != fresh.keys() or notes["count"] != fresh["count"]:
        raise sn.CheckpointError(f"cannot resume from {path}: its run did not start as this one does")
    return notes


def record(
    solver: Solver,
    stem: str | os.PathLike[str],
    seconds: float,
    view: Box,
    *,
    frames: int = 50,
    formats: Collection[str] = ("gif", "vtkhdf", "checkpoint"),
    measure: Callable[[], Any] = tuple,
    samples: int | None = None,
    resume: bool = False,
) -> Array:
    """Runs for `seconds`, and writes `frames` frames, the last at the end, to files named after `stem`.

    It calls `measure` at the start and after each of `samples` equal stretches, by default one a frame. It
    returns a row for each call: the time, then the numbers that `measure` gave.

    The files keep the frames so far if the run fails or is stopped, and `resume` goes on from its checkpoint.
    """
    seconds, frames = checks.number("seconds", seconds), _whole("frames", frames)
    samples = max(frames - 1, 1) if samples is None else _whole("samples", samples)
    shapes.checked("view", view, (Box,), solver.dimensions)
    formats = [formats] if isinstance(formats, str) else formats
    if unknown := set(formats) - set(_FORMATS):
        raise sn.ArgumentError(f"the formats are {', '.join(_FORMATS)}; there is no {unknown.pop()!r}")

    writer, loop = Frames(solver, Path(stem), view, formats), ResumeLoop(stem, _PATIENCE, solver._partition)
    solver._prepare()
    notes: dict[str, Any] = {"start": solver.time, "count": solver.count, "frames": 0, "rows": []}
    done = -math.inf
    if resume and loop.can_resume():
        notes = _resumed(solver, loop.path, notes)
        done = solver.time + 1e-9 * seconds
        writer.resume(notes["frames"])

    ticks = math.lcm(max(frames - 1, 1), samples)
    sampled = range(0, ticks + 1, ticks // samples)
    drawn = range(ticks, -1, -(ticks // max(frames - 1, 1)))[:frames]
    times = {tick: notes["start"] + seconds * tick / ticks for tick in sorted({*sampled, *drawn})}
    left = [tick for tick, until in times.items() if until > done]

    def keep(_: int) -> None:
        writer.flush()
        solver.save(loop.path, notes | {"frames": writer.count})

    bar = _Bar(solver, loop.path.stem, ticks)
    try:
        with bar.progress:
            for tick in loop.over(left, keep, lambda tick: tick > 0 and "checkpoint" in formats):
                bar.run(times[tick], tick)
                if tick in drawn:
                    writer.add()
                if tick in sampled:
                    notes["rows"].append([solver.time, *np.ravel(measure()).astype(float).tolist()])
    finally:
        writer.flush()
    return np.array(notes["rows"])
