"""Images as users have them: indexed [x, y] with y up, and then by channel."""

import os
from pathlib import Path
from typing import Any

import numpy as np

import snodes as sn
from snodes.errors import ArgumentError
from snodes.extras import optional
from snodes.ui.tables import Host, on_host


def pillow() -> Any:
    return optional("PIL.Image", "pillow", "ui")


def checked_shape(shape: tuple[int, ...], channels: tuple[int, ...]) -> tuple[int, ...]:
    full = (*shape, 1) if len(shape) == 2 else shape
    if len(full) != 3 or full[2] not in channels or 0 in full:
        raise ArgumentError(
            f"an image has two axes and {' or '.join(map(str, channels))} channels, not the shape {shape}"
        )._also(AssertionError)
    return full


def white(image: Any) -> float:
    """Of a field or an array: 1, or the greatest number of its unsigned type."""
    dtype = image.dtype if isinstance(image, sn.Field | sn.Ndarray) else on_host(image).dtype
    if dtype.kind in ("i", "int"):
        raise ArgumentError(f"an image holds floats from 0 to 1, or unsigned integers, not {dtype}")
    return float(np.iinfo(dtype).max if dtype.kind == "u" else dtype.high if dtype.kind == "uint" else 1)


def to_rows(image: Any) -> Host:
    """Bytes in rows from the top down, with an axis of channels unless it is grey."""
    array = on_host(image)
    shape = checked_shape(array.shape, (1, 3, 4))
    if (most := white(image)) != 255:
        array = np.clip(np.nan_to_num(array * 255.0 / most), 0, 255)
    array = array.astype(np.uint8)
    return np.ascontiguousarray(array.reshape(shape[: 2 + (shape[2] > 1)]).swapaxes(0, 1)[::-1])


def save(rows: Host, path: str | os.PathLike[str]) -> None:
    kind = pillow().registered_extensions().get(Path(path).suffix.lower())
    if kind not in pillow().SAVE:
        raise ArgumentError(f"an image's name must end in .png, .jpg, .bmp or the like, unlike {str(path)!r}")
    image = pillow().fromarray(rows)
    (image.convert("RGB") if kind == "JPEG" else image).save(path)
