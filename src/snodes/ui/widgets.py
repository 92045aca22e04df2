"""Panels of text, sliders and buttons, which a program states anew in each frame."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from snodes.errors import ArgumentError, Withholding
from snodes.extras import optional
from snodes.ui.colours import one_colour
from snodes.ui.events import Input, Keys
from snodes.ui.images import pillow
from snodes.ui.picture import Picture, font

_ROW, _GAP, _LETTERS = 22, 6, 13
"""In pixels."""
_PANEL, _TITLE, _TRACK, _KNOB = (20, 22, 28, 225), (44, 62, 96, 255), (48, 56, 72, 255), (78, 130, 200, 255)
_WHITE = (255, 255, 255, 255)


class _Box(NamedTuple):
    """In pixels from its panel's top left corner."""

    left: float
    top: float
    right: float
    bottom: float


@dataclass
class _Panel:
    name: str
    left: float
    top: float
    width: float
    height: float
    rows: int = 1
    fills: list[tuple[_Box, Any]] = field(default_factory=list)
    words: list[tuple[float, float, str, Any]] = field(default_factory=list)


class Gui(Withholding):
    """Widgets. Each call draws one below the last, and gives what the user has made of its value."""

    def __init__(self, picture: Picture, events: Input) -> None:
        self._picture, self._input = picture, events
        self._panels: dict[str, _Panel] = {}
        self._open: list[_Panel] = []

    def begin(self, name: str, x: float, y: float, width: float, height: float) -> None:
        """Opens a panel, measured in parts of the window from its top left corner. It grows to fit."""
        box = np.multiply([x, y, width, height], self._picture.size * 2).tolist()
        self._open.append(self._panels.setdefault(name, _Panel(str(name), *box)))

    def end(self) -> None:
        """Closes the panel."""
        if not self._open:
            raise ArgumentError("`end` has no `begin`")
        self._open.pop()

    @contextlib.contextmanager
    def sub_window(self, name: str, x: float, y: float, width: float, height: float) -> Iterator["Gui"]:
        """`begin` and `end`, for a `with` statement."""
        self.begin(name, x, y, width, height)
        try:
            yield self
        finally:
            self.end()

    def _row(self, width: float, label: str, colour: Any = _WHITE) -> tuple[_Panel, _Box]:
        """Room for a control, with a label to its right."""
        panel = self._open[-1] if self._open else self._panels.setdefault("", _Panel("", 10, 10, 0, 0))
        box = _Box(_GAP, top := panel.rows * _ROW + _GAP, _GAP + width, top + _ROW - 4)
        panel.rows += 1
        self._write(panel, box.right + _GAP * bool(width), box.top, label, colour)
        return panel, box

    def _write(self, panel: _Panel, left: float, top: float, text: str, colour: Any = _WHITE) -> None:
        panel.words.append((left, top + 1, text := text.replace("\n", " "), colour))
        panel.width = max(panel.width, left + font(_LETTERS).getlength(text) + _GAP)

    def _within(self, panel: _Panel, at: tuple[float, float]) -> tuple[float, float]:
        return at[0] * self._picture.size[0] - panel.left, (1 - at[1]) * self._picture.size[1] - panel.top

    def _is_clicked(self, panel: _Panel, box: _Box) -> bool:
        if self._input.click is None:
            return False
        x, y = self._within(panel, self._input.click)
        if is_inside := box.left <= x <= box.right and box.top <= y <= box.bottom:
            self._input.click = None
        return is_inside

    def text(self, text: str, color: Any = None) -> None:
        """Shows some lines of text."""
        colour = _WHITE if color is None else _as_bytes(color)
        for line in str(text).split("\n"):
            self._row(0, line, colour)

    def button(self, text: str) -> bool:
        """Whether it was clicked since the last frame."""
        panel, box = self._row(font(_LETTERS).getlength(str(text)) + 2 * _GAP, "")
        panel.fills.append((box, _KNOB))
        self._write(panel, box.left + _GAP, box.top, str(text))
        return self._is_clicked(panel, box)

    def checkbox(self, text: str, old_value: bool) -> bool:
        """A box that a click ticks or clears."""
        panel, box = self._row(_ROW - 4, str(text))
        is_ticked = bool(old_value) != self._is_clicked(panel, box._replace(right=panel.width))
        panel.fills += [(box, _TRACK), *[(_Box(*np.add(box, [4, 4, -4, -4])), _KNOB)] * is_ticked]
        return is_ticked

    def _slider(self, text: str, value: Any, low: float, high: float, step: float = 0) -> Any:
        panel, box = self._row(120, str(text))
        if self._is_clicked(panel, box):
            self._input.dragged = panel.name, box
        if self._input.dragged == (panel.name, box):
            along = (self._within(panel, self._input.dragged_to)[0] - box.left) / (box.right - box.left)
            distance = min(max(along, 0), 1) * (high - low)
            value = low + (round(distance / step) * step if step else distance)
            value = min(max(value, min(low, high)), max(low, high))
        along = np.clip(np.nan_to_num((value - low) / ((high - low) or 1)), 0, 1)
        panel.fills += [(box, _TRACK), (box._replace(right=box.left + along * (box.right - box.left)), _KNOB)]
        self._write(panel, box.left + _GAP, box.top, f"{value:.6g}" if step else f"{value:.4g}")
        return value

    def slider_float(self, text: str, old_value: float, minimum: float, maximum: float) -> float:
        """A number that a drag changes."""
        return float(self._slider(text, old_value, minimum, maximum))

    def slider_int(self, text: str, old_value: int, minimum: int, maximum: int) -> int:
        """A whole number that a drag changes."""
        return int(self._slider(text, old_value, minimum, maximum, 1))

    def color_edit_3(self, text: str, old_value: Any) -> tuple[float, ...]:
        """A colour, with a slider each for red, green and blue."""
        panel, box = self._row(_ROW - 4, str(text))
        parts = zip(("red", "green", "blue"), one_colour(old_value, (3,)), strict=True)
        colour = tuple(self.slider_float(name, value, 0, 1) for name, value in parts)
        panel.fills.append((box, _as_bytes(colour)))
        return colour

    def _draw(self) -> None:
        """Draws the panels so far, and forgets them."""
        for panel in self._panels.values():
            self._write(panel, _GAP, 2, panel.name)
            sides = panel.width, max(panel.height, panel.rows * _ROW + 2 * _GAP)
            image = pillow().new("RGBA", np.minimum(sides, self._picture.size).astype(int).tolist(), _PANEL)
            pen = optional("PIL.ImageDraw", "pillow", "ui").Draw(image)
            for box, colour in [(_Box(0, 0, panel.width, _ROW - 1), _TITLE), *panel.fills]:
                pen.rectangle(box, colour)
            for left, top, text, colour in panel.words:
                pen.text((left, top), text, colour, font(_LETTERS))
            self._picture.stamp(image, panel.left, panel.top)
        self._panels, self._open = {}, []
        if Keys.LMB not in self._input.held:
            self._input.dragged = None


def _as_bytes(colour: Any) -> tuple[int, ...]:
    return (*(round(255 * x) for x in np.clip(one_colour(colour)[:3], 0, 1)), 255)
