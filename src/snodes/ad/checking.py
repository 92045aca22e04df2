"""Compares a tape's gradient with finite differences."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from snodes.ad.modes import Reverse
from snodes.ad.tapes import Tape, refuse_nesting, things_in
from snodes.errors import ArgumentError, GradientError
from snodes.fields.field import Field
from snodes.frontend.compound import StructType
from snodes.ir.types import f64
from snodes.runtime.session import LOCK, session

_DIRECTIONS = 3


def _parts(given: Any) -> Iterator[Any]:
    if isinstance(given, Field) and isinstance(given._type, StructType):
        for name in given._type.members:
            yield from _parts(getattr(given, name))
    elif given.dtype.is_float:
        yield given


class _Trials:
    """Runs of the function, each of which is undone."""

    def __init__(self, function: Callable[[], Any], loss: Any) -> None:
        self._function, self._loss = function, loss

    def loss_after(self, change: Callable[[], None]) -> float:
        device = session()
        mode, draw = Reverse(device, self, saves_all=True), device.queue.draw
        try:
            with mode.entered():
                change()
                self._loss.fill(0)
                self._function()
                return float(self._loss.to_numpy().sum(dtype=np.float64))
        finally:
            mode.undo()
            device.queue.draw = draw


def check(function: Callable[[], Any], loss: Any, *fields: Any, tolerance: float | None = None) -> float:
    """Raises `GradientError` unless the tape's gradient of `function` agrees with finite differences.

    It tries each field along a few random directions, and gives the greatest relative difference. By default
    that may be 1e-5 in f64, and otherwise 1e-2. Afterwards all is as after `with Tape(loss): function()`.
    """
    refuse_nesting()
    if not fields:
        raise ArgumentError("`check` needs a field to take the gradient by")
    tape, trials, rng = Tape(loss), _Trials(function, loss), np.random.default_rng(0)
    found = []
    with LOCK:
        for part in (part for each in fields if things_in("field", each) for part in _parts(each)):
            _ = part.grad if not getattr(part, "_was_passed_over", False) else None
            cells, values = part.to_coo() if isinstance(part, Field) else (None, part.to_numpy())
            is_wide = part.dtype is f64 and loss.dtype is f64
            size = (np.sqrt(np.mean(values.astype(float) ** 2)) if values.size else 0) or 1.0

            def moved(
                by: Any, part: Any = part, cells: Any = cells, values: Any = values
            ) -> Callable[[], None]:
                return lambda: (
                    part.from_numpy(values + by) if cells is None else part.from_coo(cells, values + by)
                )

            for direction in rng.standard_normal((_DIRECTIONS if values.size > 1 else 1, *values.shape)):
                steps = size * np.array([1e-5, 1e-7] if is_wide else [1e-2, 1e-3])
                slopes = [
                    (trials.loss_after(moved(h * direction)) - trials.loss_after(moved(-h * direction)))
                    / (2 * h)
                    for h in steps
                ]
                found.append((part, cells, direction, slopes, tolerance or (1e-5 if is_wide else 1e-2)))
        with tape:
            function()
    return max(_compare(*each) for each in found)


def _compare(part: Any, cells: Any, direction: Any, slopes: list[float], tolerance: float) -> float:
    """Relative to the gradient's length, since along one direction it may be nearly zero."""
    if cells is None:
        gradient = part.grad.to_numpy()
    else:
        known = dict(zip(map(tuple, (pair := part.grad.to_coo())[0].tolist()), pair[1], strict=True))
        gradient = np.array([known.get(tuple(x), 0 * direction[0]) for x in cells.tolist()]).reshape(
            direction.shape
        )
    ours = float((gradient * direction).sum())
    theirs = min(slopes, key=lambda slope: abs(slope - ours))
    scale = max(float(np.linalg.norm(gradient.ravel())), abs(theirs))
    error = abs(ours - theirs) / scale if scale else 0.0
    if not error <= tolerance:
        raise GradientError(
            f"along a random direction of {getattr(part, '_name', part)}, the tape gives {ours:.8g} and "
            f"finite differences give {theirs:.8g}"
        )
    return error
