"""A window for fields, in 2D and 3D."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from snodes.errors import Withholding
from snodes.ui import images, solid
from snodes.ui.canvas import Canvas
from snodes.ui.events import Event, Keys
from snodes.ui.picture import Picture
from snodes.ui.scene import Scene
from snodes.ui.screens import Screen
from snodes.ui.tables import Host
from snodes.ui.widgets import Gui


class Window(Withholding):
    """A window of `res` pixels. Draw on its canvas, and then `show` the frame.

    With no display, or without `show_window`, it is drawn off screen. In the second case, reading or saving
    the image also ends the frame. `vsync` limits it to 60 frames a second.
    `event` is what `get_event` last found, with a `key` and a `type`.
    """

    _CAPSLOCK = "CapsLock"

    def __init__(
        self,
        name: str,
        res: Any,
        vsync: bool = False,
        show_window: bool = True,
        fps_limit: float = 1000,
        pos: Any = (100, 100),
    ) -> None:
        self._picture, self.event = Picture(res), Event()
        self._screen = Screen(name, self._picture.size, show_window, position=tuple(pos))
        self._screen.fps_limit = min(fps_limit or 60, 60) if vsync else fps_limit
        self._canvas, self._scene = Canvas(self._picture), Scene()
        self._gui = Gui(self._picture, self._screen.input)
        self._is_hidden = not show_window

    @property
    def running(self) -> bool:
        """True until the user closes the window, or the program sets it."""
        return self._screen.running

    @running.setter
    def running(self, new: bool) -> None:
        self._screen.running = new

    def get_canvas(self) -> Canvas:
        """Its `Canvas`."""
        return self._canvas

    def get_scene(self) -> Scene:
        """A `Scene` to give to its canvas."""
        return self._scene

    def get_gui(self) -> Gui:
        """Its widgets."""
        return self._gui

    GUI = property(get_gui)

    def get_window_shape(self) -> tuple[int, int]:
        """Its width and height in pixels."""
        return self._picture.size

    def get_cursor_pos(self) -> tuple[float, float]:
        """Where the mouse is, from (0, 0) at the bottom left to (1, 1)."""
        return self._screen.input.cursor

    def is_pressed(self, *keys: str) -> bool:
        """Whether any of these keys or buttons is down."""
        return any(self._own_name(key) in keys for key in self._screen.input.held)

    def _own_name(self, key: str) -> str:
        return self._CAPSLOCK if key == Keys.CAPSLOCK else key

    def get_event(self, tag: str | None = None) -> bool:
        """Whether a key or a button has gone down or up, or done what `tag` says. If so, `event` has it."""
        kinds = (tag,) if tag else (Keys.PRESS, Keys.RELEASE)
        if event := self._screen.poll().take(lambda x: x.type in kinds and x.key != Keys.EXIT):
            self.event, event.key = event, self._own_name(event.key)
        return event is not None

    def get_events(self, tag: str | None = None) -> list[Event]:
        """All that `get_event` would find."""
        return [self.event for _ in iter(lambda: self.get_event(tag), False)]

    def show(self) -> None:
        """Shows the frame, and starts an empty one."""
        self._end_frame()
        self._picture.clear()

    def _end_frame(self) -> None:
        if not self._picture.is_finished:
            self._gui._draw()
            self._scene._forget()
            self._picture.is_finished = True
            self._screen.show(self._picture.pixels)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[Picture]:
        self._gui._draw()
        yield self._picture
        if self._is_hidden:
            self._end_frame()

    def save_image(self, filename: str | os.PathLike[str]) -> None:
        """Writes the frame so far to an image file."""
        with self._reading() as picture:
            images.save(picture.pixels()[..., :3], filename)

    def get_image_buffer_as_numpy(self) -> Host:
        """The frame so far, indexed [x, y], as red, green, blue and opacity from 0 to 1."""
        with self._reading() as picture:
            return np.clip(picture.to_numpy(), 0, 1)

    def get_depth_buffer_as_numpy(self) -> Host:
        """The last scene's depth at each pixel [x, y], from 1 at `z_near` to 0 at `z_far` or for nothing."""
        if (view := self._canvas._view) is None:
            return np.zeros(self._picture.size, np.float32)
        depths = np.minimum(solid.nearest(self._picture, view)[0].T, view.far)
        nearness = (view.far - depths) / (view.far - view.near)
        return np.ascontiguousarray(nearness * view.near / depths if view.is_perspective else nearness, "f4")

    def get_depth_buffer(self, depth: Any) -> None:
        """Puts `get_depth_buffer_as_numpy()` in a field or an ndarray."""
        depth.from_numpy(self.get_depth_buffer_as_numpy().reshape(depth.shape))

    def destroy(self) -> None:
        """Closes the window."""
        self._screen.close()
