"""A loop over frames that can be stopped, and taken up again."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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

    path, fields, first = Path(f"{os.fspath(stem)}.checkpoint"), fields or {}, 0
    notes, shapes = {} if notes is None else notes, {name: list(x.shape or ()) for name, x in fields.items()}
    if resume and path.exists():
        if (saved := load(path).get("loop", {})).get("shapes") != shapes:
            raise CheckpointError(f"cannot resume from {path}: a run with other fields or sizes saved it")
        load(path, **fields)
        notes |= saved["notes"]
        first = saved["next"]
        if film:
            film.load(path.with_suffix(".gif"), first)
    elif resume:
        print(f"there is no {path} yet, so this run starts from the beginning")
    due = 0.0
    for frame in track(range(first, frames), escape(path.stem)):
        yield frame
        if (began := time.monotonic()) >= due or frame == frames - 1:
            if film:
                film.save(path.with_suffix(".gif"))
            save(path, loop={"next": frame + 1, "notes": notes, "shapes": shapes}, **fields)
            due = time.monotonic() + _PATIENCE * (time.monotonic() - began)
