"""Warnings that point at the user's line, in a kernel or in Python."""

from __future__ import annotations

import inspect
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

from snodes.errors import Span
from snodes.ir.builder import building, current
from snodes.ir.types import Defaults, DType, f32, i32

_shown: defaultdict[str, dict[Any, Any]] = defaultdict(dict)
"""Python's record for each file, so that a line that a static loop repeats is shown once."""


def warn_if_wrapped(given: Any, dtype: DType) -> None:
    """For an integer that is written out, or is otherwise known, where one of this type is wanted."""
    if type(given) is int and dtype.is_integer and (wrapped := dtype.wrap(given)) != given:
        warn(f"{given} does not fit in {dtype}, so it wraps round to {wrapped}")


def warn(text: str, span: Span | None = None) -> None:
    if span := span or (current().span if building() else None):
        warnings.warn_explicit(text, UserWarning, span.file, span.line, registry=_shown[span.file])
    elif not building():  # Otherwise it is one of the library's own routines, which have no source.
        frame, level = inspect.currentframe(), 1
        while frame and frame.f_globals.get("__name__", "").startswith("snodes."):
            frame, level = frame.f_back, level + 1
        warnings.warn(text, stacklevel=level)


def is_our_own_widening() -> bool:
    """Whether the line is the library's, whose literals are wider than it meant only by a user's choice."""
    span, is_usual = current().span, (Defaults.real, Defaults.integer) == (f32, i32)
    return not is_usual and span is not None and Path(__file__).parents[1] in Path(span.file).parents
