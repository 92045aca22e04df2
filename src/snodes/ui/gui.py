"""A simple 2D window, whose sizes are in pixels."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from snodes.errors import ArgumentError, Withholding
from snodes.ui import colours, events, flat, images
from snodes.ui.arrows import arrow_lines, sampled
from snodes.ui.picture import Picture
from snodes.ui.screens import Screen
from snodes.ui.shapes import gather
from snodes.ui.tables import Host, on_host
from snodes.ui.widgets import Gui

_WHITE = 0xFFFFFF
_EM = 0.85
"""The size of a font, for each pixel of its lines' height."""
_MOST_WAITING = 256
"""Calls with up to so many shapes wait, and are drawn together."""


def _points(given: Any) -> Host:
    points = on_host(given)
    if points.size and (points.ndim < 2 or points.shape[-1] != 2):
        raise ArgumentError(f"points must have the shape (n, 2), not {points.shape}")._also(AssertionError)
    return points.reshape(-1, 2)


def _point(given: Any) -> list[list[float]]:
    return [[float(given[0]), float(given[1])]]


def _for_each(name: str, given: Host, count: int, *inner: int) -> Host:
    if given.size not in (math.prod(inner), count * math.prod(inner)):
        raise ArgumentError(f"there are {count:,} shapes, so give one {name} or as many")._also(
            AssertionError
        )
    return np.broadcast_to(given.reshape(-1, *inner), (count, *inner))


class GUI(events.Keys, Withholding):
    """A window of `res` pixels. Points run from (0, 0) at the bottom left to (1, 1), and sizes are pixels.

    A colour is a number such as 0xFF8000. Where a method draws many shapes, a colour or a radius is one for
    all or an array. With no display, or without `show_gui`, it is drawn off screen. `frame` counts the frames
    shown, and `event` is what `get_event` last found, with a `type`, `key`, `pos`, `delta` and `modifier`.
    It has the constants of `ui`, the type `MOTION`, and the keys `MOVE`, `WHEEL` and `EXIT`.
    """

    Event = events.Event

    class EventFilter:
        """Each filter is a type, a key, or a tuple of both. With none, every event matches."""

        def __init__(self, *e_filter: Any) -> None:
            self._wanted = {tuple(x) if isinstance(x, list | tuple) else x for x in e_filter}

        def match(self, e: events.Event) -> bool:
            return not self._wanted or bool({e.type, e.key, (e.type, e.key)} & self._wanted)

    @dataclass
    class WidgetValue:
        """A slider or a label, whose `value` can be read and set."""

        value: Any

    def __init__(
        self,
        name: str = "snodes",
        res: Any = 512,
        background_color: int = 0,
        show_gui: bool = True,
        fullscreen: bool = False,
        fast_gui: bool = False,
    ) -> None:
        self._picture = Picture(res, colours.from_hex(background_color))
        self.name, self.res, self.background_color = name, self._picture.size, background_color
        self.frame, self.event, self.fast_gui = 0, events.Event(), fast_gui
        self._screen = Screen(name, self.res, show_gui, fullscreen_desktop=bool(fullscreen))
        self._screen.fps_limit = 60
        self._waiting: list[tuple[int, Host]] = []
        self._gui, self._widgets = Gui(self._picture, self._screen.input), list[Any]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the window, as the end of a `with` statement does."""
        self._screen.close()

    @property
    def running(self) -> bool:
        """True until the user closes the window, or the program sets it."""
        return self._screen.running

    @running.setter
    def running(self, new: bool) -> None:
        self._screen.running = new

    @property
    def fps_limit(self) -> float | None:
        """The most frames a second on a screen, or None. It starts at 60."""
        return self._screen.fps_limit

    @fps_limit.setter
    def fps_limit(self, new: float | None) -> None:
        self._screen.fps_limit = new

    def _add(self, corners: list[Any], radius: Any, colour: Any) -> None:
        points = [_points(each) for each in corners]
        if len({len(each) for each in points}) > 1:
            raise ArgumentError(
                f"these arrays of corners differ in length: {[len(each) for each in points]}"
            )._also(AssertionError)
        rows = np.empty((count := len(points[0]), len(points), 6), np.float32)
        rows[..., :2] = np.stack(points, axis=1)
        rows[..., 2] = _for_each("radius", on_host(radius), count)[:, None]
        rows[..., 3:] = _for_each("colour", colours.from_hex(colour), count, 3)[:, None]
        if count > _MOST_WAITING:
            self._flush()
            self._draw(len(points), rows.reshape(-1, 6))
        else:
            self._waiting.append((len(points), rows.reshape(-1, 6)))

    def _draw(self, corners: int, rows: Host, indices: Host | None = None) -> None:
        looks = (None, rows[:, 3:]), (None, rows[:, 2])
        flat.draw(self._picture, gather(self._picture.tables, corners, corners, rows[:, :2], *looks, indices))

    def _flush(self) -> None:
        """Circles and lines go among triangles by repeating their last corner."""
        if self._waiting:
            counts = np.concatenate([np.full(len(rows) // each, each) for each, rows in self._waiting])
            indices = (np.cumsum(counts) - counts)[:, None] + np.minimum([0, 1, 2], counts[:, None] - 1)
            rows, self._waiting = np.concatenate([rows for _, rows in self._waiting]), []
            self._draw(3, rows, indices)

    def clear(self, color: int | None = None) -> None:
        """Wipes the frame to a colour, or to the background."""
        self._picture.background = colours.from_hex(self.background_color if color is None else color)
        self._waiting = []
        self._picture.clear()

    def set_image(self, img: Any) -> None:
        """Covers the frame with a field or an array of the window's size, indexed [x, y].

        It holds floats from 0 to 1 or unsigned integers, with one to four channels.
        """
        self._picture.set_image(img, may_stretch=False)
        self._waiting = []

    def contour(self, scalar_field: Any, normalize: bool = False) -> None:
        """Shows numbers from 0 to 1, or with `normalize` of any range, in a colour map."""
        self._picture.set_image(colours.mapped(scalar_field, "plasma", normalize), may_stretch=True)
        self._waiting = []

    def get_image(self) -> Host:
        """The frame so far, indexed [x, y], as red, green, blue and opacity."""
        self._flush()
        return self._picture.to_numpy()

    def circle(self, pos: Any, color: int = _WHITE, radius: float = 1) -> None:
        """Draws a disc."""
        self._add([_point(pos)], radius, color)

    def circles(
        self, pos: Any, radius: Any = 1, color: Any = _WHITE, palette: Any = None, palette_indices: Any = None
    ) -> None:
        """Draws discs. With a `palette` of colours, each has the one at its place in `palette_indices`."""
        if palette is not None:
            chosen = None if palette_indices is None else on_host(palette_indices)
            if chosen is None or not np.isin(chosen, range(len(palette))).all():
                raise ArgumentError(
                    f"this palette needs `palette_indices` from 0 to {len(palette) - 1}"
                )._also(AssertionError)
            color = on_host(palette)[chosen.astype(int)]
        self._add([pos], radius, color)

    def line(self, begin: Any, end: Any, radius: float = 1, color: int = _WHITE) -> None:
        """Draws a line, with round ends."""
        self._add([_point(begin), _point(end)], radius, color)

    def lines(self, begin: Any, end: Any, radius: Any = 1, color: Any = _WHITE) -> None:
        """Draws a line from each point of `begin` to that of `end`."""
        self._add([begin, end], radius, color)

    def triangle(self, a: Any, b: Any, c: Any, color: int = _WHITE) -> None:
        """Fills a triangle."""
        self._add([_point(a), _point(b), _point(c)], 0, color)

    def triangles(self, a: Any, b: Any, c: Any, color: Any = _WHITE) -> None:
        """Fills triangles, whose corners are in three arrays."""
        self._add([a, b, c], 0, color)

    def rect(self, topleft: Any, bottomright: Any, radius: float = 1, color: int = _WHITE) -> None:
        """Draws the outline of a rectangle."""
        (left, top), (right, bottom) = *_point(topleft), *_point(bottomright)
        corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
        self._add([corners, corners[1:] + corners[:1]], radius, color)

    def arrow(self, orig: Any, direction: Any, radius: float = 1, color: int = _WHITE, **kwargs: Any) -> None:
        """Draws an arrow, as `arrows` does."""
        self.arrows(_point(orig), _point(direction), radius, color, **kwargs)

    def arrows(self, orig: Any, direction: Any, radius: Any = 1, color: Any = _WHITE, **kwargs: Any) -> None:
        """Draws arrows. Their barbs are `tip_scale=0.2` as long as they are, at `angle=45` degrees."""
        starts, steps = _points(orig), _points(direction)
        begin, end = arrow_lines(starts, _for_each("direction", steps, len(starts), 2), **kwargs)
        for each in zip(np.split(begin, 3), np.split(end, 3), strict=True):
            self._add([*each], radius, color)

    def _grid(self, shape: tuple[int, ...], bound: float) -> Host:
        if len(shape) != 2:
            raise ArgumentError(f"expected a grid with two axes, not {shape}")._also(AssertionError)
        margins = [bound / count for count in shape]
        axes = [np.linspace(margin, 1 - margin, count) for margin, count in zip(margins, shape, strict=True)]
        return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)

    def arrow_field(
        self, direction: Any, radius: Any = 1, color: Any = _WHITE, bound: float = 0.5, **kwargs: Any
    ) -> None:
        """Draws an arrow for each cell of a grid, which stops `bound` cells short of the window's edges."""
        steps = on_host(direction)
        self.arrows(self._grid(steps.shape[:-1], bound), steps, radius, color, **kwargs)

    def point_field(self, radius: Any, color: Any = _WHITE, bound: float = 0.5) -> None:
        """Draws a disc for each cell of a grid of radii, placed as `arrow_field` does."""
        self.circles(self._grid(on_host(radius).shape, bound), radius, color)

    def vector_field(self, vector_field: Any, arrow_spacing: int = 5, color: int = _WHITE) -> None:
        """Draws an arrow at every so many cells. The longest is a tenth of the window."""
        starts, directions = sampled(vector_field, arrow_spacing)
        self.arrows(starts, directions / 10, 1, color)

    def text(self, content: str, pos: Any, font_size: float = 15, color: int = _WHITE) -> None:
        """Writes text, with its top left corner at `pos`."""
        self._flush()
        ((x, y),), (width, height) = _point(pos), self.res
        self._picture.write(
            str(content), x * width, (1 - y) * height, font_size * _EM, colours.from_hex(color)
        )

    def slider(self, text: str, minimum: float, maximum: float, step: float = 1) -> WidgetValue:
        """Adds a slider, which starts at `minimum`. It moves smoothly, whatever the `step`."""
        held = self.WidgetValue(minimum)

        def state() -> None:
            held.value = self._gui.slider_float(text, held.value, minimum, maximum)

        self._widgets.append(state)
        return held

    def label(self, text: str) -> WidgetValue:
        """Adds a line that shows a number."""
        held = self.WidgetValue(0.0)
        self._widgets.append(lambda: self._gui.text(f"{text}: {held.value:.6g}"))
        return held

    def button(self, text: str, event_name: str | None = None) -> str:
        """Adds a button, and gives the `key` of the event that a click on it makes."""
        key = event_name or f"WidgetButton_{text}"

        def state() -> None:
            if self._gui.button(text):
                self._screen.input.waiting.append(events.Event(self.PRESS, key, self.get_cursor_pos()))

        self._widgets.append(state)
        return key

    def show(self, file: str | os.PathLike[str] | None = None) -> None:
        """Shows the frame, writes it to any image `file`, and empties it, unless `fast_gui`."""
        self._flush()
        if file is not None:
            images.save(self._picture.pixels()[..., :3], file)
        if self._widgets:
            with self._gui.sub_window("", max(1 - 220 / self.res[0], 0), 0, 220 / self.res[0], 0):
                for state in self._widgets:
                    state()
            self._gui._draw()
        self.frame += 1
        self._screen.show(self._picture.pixels)
        if not self.fast_gui:
            self.clear()

    def get_cursor_pos(self) -> tuple[float, float]:
        """Where the mouse is."""
        return self._screen.input.cursor

    def is_pressed(self, *keys: str) -> bool:
        """Whether any of these keys or buttons is down."""
        return not self._screen.input.held.isdisjoint(keys)

    def has_key_event(self) -> bool:
        """Whether an event is waiting."""
        return bool(self._screen.poll().waiting)

    def get_event(self, *e_filter: Any) -> bool:
        """Whether an event has one of these types, keys, or pairs of both. If so, `event` has it.

        The events before it are dropped.
        """
        if event := self._screen.poll().take(self.EventFilter(*e_filter).match):
            self.event = event
        return event is not None

    def get_events(self, *e_filter: Any) -> Iterator[events.Event]:
        """All that `get_event` would find."""
        while self.get_event(*e_filter):
            yield self.event

    def get_key_event(self) -> events.Event:
        """Waits for the next event."""
        return self._screen.wait()
