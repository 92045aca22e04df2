"""Reads, writes and shows single images."""

import os
from typing import Any

import numpy as np

from snodes.errors import ArgumentError
from snodes.extras import optional
from snodes.ui import images
from snodes.ui.gui import GUI
from snodes.ui.tables import Host, on_host

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def imwrite(img: Any, filename: str | os.PathLike[str]) -> None:
    """Writes a field or an array of floats from 0 to 1, or of unsigned integers, with 1, 3 or 4 channels."""
    images.save(images.to_rows(img), filename)


def imread(filename: str | os.PathLike[str], channels: int = 0) -> Host:
    """Bytes of the shape (width, height, channels). By default it has the channels that the file has."""
    if channels not in (0, *_MODES):
        raise ArgumentError(f"an image has 1 to 4 channels, not {channels!r}")
    with images.pillow().open(filename) as file:
        image = optional("PIL.ImageOps", "pillow", "ui").exif_transpose(file)
    if image.mode.startswith("I"):
        image = images.pillow().fromarray((np.asarray(image) >> 8).astype(np.uint8))
    channels = channels or (1 if image.mode in ("1", "L", "LA", "F") else 3) + image.has_transparency_data
    rows = np.asarray(image.convert(_MODES[channels]))
    return np.array(rows.reshape(*rows.shape[:2], channels)[::-1].swapaxes(0, 1), order="C")


def imresize(img: Any, w: int, h: int | None = None) -> Host:
    """The nearest pixels, for an image of `w` by `h`, or a square."""
    image, sides = on_host(img), (w, w if h is None else h)
    if image.ndim < 2 or not image.size or min(sides) < 1:
        raise ArgumentError(f"an array of the shape {image.shape} cannot become an image of {sides}")
    return image[np.ix_(*(np.arange(new) * old // new for new, old in zip(sides, image.shape, strict=False)))]


def imshow(img: Any, title: str = "imshow") -> None:
    """Shows an image until its window is closed or Escape is pressed. With no window it returns at once."""
    image = on_host(img)
    with GUI(title, images.checked_shape(image.shape, (1, 2, 3, 4))[:2]) as gui:
        while gui.running and not gui.get_event(GUI.ESCAPE):
            gui.set_image(image)
            gui.show()
            gui.running &= gui._screen.is_window
