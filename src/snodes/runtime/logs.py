"""How much snodes says unasked. Its notices are of the level `INFO`, and its warnings are Python's."""

import contextlib
import logging
import sys

from snodes.errors import ArgumentError

_LEVELS = {"trace": 5, "debug": 10, "info": 20, "warn": 30, "error": 40, "critical": 50, "off": 60}
TRACE, DEBUG, INFO, WARN, ERROR, CRITICAL, _ = _LEVELS
_logger = logging.getLogger("snodes")
_logger.setLevel(_LEVELS[INFO])


def _number(level: str) -> int:
    if level not in list(_LEVELS):
        raise ArgumentError(f"{level!r} is not a level; choose from {', '.join(_LEVELS)}")
    return _LEVELS[level]


def set_logging_level(level: str) -> None:
    """From `WARN` up, snodes no longer says that a compilation is slow, or that there is no display."""
    _logger.setLevel(_number(level))


def is_logging_effective(level: str) -> bool:
    """Whether a notice of this level would be shown."""
    return _number(level) >= _logger.level


def notice(text: str) -> None:
    """A whole line, with nothing that moves the cursor, so it reads the same in a log or a notebook."""
    if is_logging_effective(INFO):
        with contextlib.suppress(AttributeError, OSError, ValueError):  # There is no stream, or it is closed.
            sys.stderr.write(f"snodes: {text}\n")
            sys.stderr.flush()
