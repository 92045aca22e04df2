"""A loop over frames that can be stopped, and taken up again."""

import os
from collections.abc import Iterator
from typing import Any

from snodes.app.resume_loop import ResumeLoop
from snodes.checkpoints.loading import load
from snodes.checkpoints.saving import save
from snodes.errors import CheckpointError
from snodes.fields.field import Field
from snodes.io.film import Film

_PATIENCE = 20
"""The run goes on for this many times as long as the last save took."""


def resumable(
    stem: str | os.PathLike[str],
    frames: int,
    resume: bool,
    *,
    film: Film | None = None,
    notes: dict[str, Any] | None = None,
    fields: dict[str, Field] | None = None,
) -> Iterator[int]:
    """Counts to `frames` under a progress bar. Between turns it saves `stem.checkpoint` and `stem.gif`.

    Each turn adds one frame to the film. With `resume`, the fields, the dict of plain `notes` and the film
    go back to where the checkpoint left them, and the count goes on from there.
    """
    from rich.markup import escape
    from rich.progress import track

    loop = ResumeLoop(stem, _PATIENCE)
    path, fields, first = loop.path, fields or {}, 0
    notes, shapes = {} if notes is None else notes, {name: list(x.shape or ()) for name, x in fields.items()}
    if resume and loop.can_resume():
        if (saved := load(path).get("loop", {})).get("shapes") != shapes:
            raise CheckpointError(f"cannot resume from {path}: a run with other fields or sizes saved it")
        load(path, **fields)
        notes |= saved["notes"]
        first = saved["next"]
        if film:
            film.load(path.with_suffix(".gif"), first)

    def keep(frame: int) -> None:
        if film:
            film.save(path.with_suffix(".gif"))
        save(path, loop={"next": frame + 1, "notes": notes, "shapes": shapes}, **fields)

    left = range(first, frames)
    yield from track(loop.over(left, keep), escape(path.stem), total=len(left))
