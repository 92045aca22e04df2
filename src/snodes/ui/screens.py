"""Where frames go: to a window, into a notebook, or nowhere."""

import importlib
import io
import math
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any

import snodes as sn
from snodes import host
from snodes.runtime.logs import notice
from snodes.ui.desktop import Desktop
from snodes.ui.events import Event, Input, Keys
from snodes.ui.images import pillow
from snodes.ui.tables import Host

_FRAMES_OF_GRACE = 3
"""A program that shows so many frames in a window that its user has closed is not looking, and is ended."""


class Viewing:
    """What the command line has asked for."""

    frames_left = math.inf
    record: Callable[[Host], None] | None = None
    shows_films = False


class _Notebook:
    """One output of the cell, which each frame replaces."""

    def __init__(self) -> None:
        self._display, self._output = importlib.import_module("IPython.display"), None

    def show(self, pixels: Host) -> None:
        pillow().fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
        image = self._display.Image(file.getvalue())
        if self._output is None:
            self._output = self._display.display(image, display_id=True)
        else:
            self._output.update(image)


def _is_in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class Screen:
    def __init__(self, title: str, size: tuple[int, int], is_wanted: bool = True, **placing: Any) -> None:
        self.input = Input()
        self.fps_limit: float | None = None
        self._target: Desktop | _Notebook | None = None
        self._due, self._frames_since_closing, self._is_stopped = 0.0, 0, False
        if is_wanted and _is_in_notebook():
            self._target = _Notebook()
        elif is_wanted and host.has_display():
            self._target = Desktop(str(title), size, self.input, **placing)
            self._close = weakref.finalize(self, self._target.close)
        elif is_wanted:
            notice(f"there is no display, so {title!r} is drawn off screen")

    @property
    def is_window(self) -> bool:
        return isinstance(self._target, Desktop)

    @property
    def running(self) -> bool:
        return not (self._is_stopped or self.poll().was_closed)

    @running.setter
    def running(self, new: bool) -> None:
        self._is_stopped, self.input.was_closed = not new, False

    def poll(self) -> Input:
        if isinstance(self._target, Desktop):
            self._target.poll()
        return self.input

    def wait(self) -> Event:
        """Where no event can come, it is as if the user had closed the window."""
        while not self.poll().waiting:
            if self.is_window:
                time.sleep(0.01)
            else:
                self.input.add(Keys.PRESS, Keys.EXIT)
        return self.input.waiting.popleft()

    def show(self, pixels: Callable[[], Host]) -> None:
        """Ends a frame, and the program too if that was the last that it was to show."""
        if self._target or Viewing.record:
            rows = pixels()
            if Viewing.record:
                Viewing.record(rows)
            if self._target:
                time.sleep(max(self._due - time.perf_counter(), 0))
                self._due = time.perf_counter() + (1 / self.fps_limit if self.fps_limit else 0)
                self._target.show(rows)
        sn.sync()
        self.input.click = None
        self._frames_since_closing += self.poll().was_closed
        Viewing.frames_left -= 1
        if Viewing.frames_left <= 0 or self._frames_since_closing > _FRAMES_OF_GRACE:
            raise SystemExit(0)

    def close(self) -> None:
        if isinstance(self._target, Desktop):
            self._close()
        self._target, self._is_stopped = None, True
