"""Colours as numbers such as 0xRRGGBB, and as red, green and blue from 0 to 1."""

from typing import Any

import numpy as np

from snodes.errors import ArgumentError
from snodes.extras import optional
from snodes.ui.tables import Host, on_host


def hex_to_rgb(color: Any) -> tuple[Any, ...]:
    """Red, green and blue, from 0 to 1, of a number such as 0xFF8000, or of an array of them."""
    return tuple((color >> shift & 255) / 255 for shift in (16, 8, 0))


def rgb_to_hex(c: Any) -> Any:
    """A number such as 0xFF8000 from red, green and blue, each a number or an array, from 0 to 1."""
    red, green, blue = (np.clip(np.multiply(c[n], 255), 0, 255).astype(np.int32) for n in range(3))
    return red << 16 | green << 8 | blue


def from_hex(colours: Any) -> Host:
    """One more axis, of red, green and blue."""
    if (numbers := on_host(colours)).dtype.kind == "f" and (numbers % 1 != 0).any():
        raise ArgumentError(f"a colour here is a whole number such as 0xFF8000, not {colours!r}")
    return np.stack(hex_to_rgb(numbers.astype(np.int64)), axis=-1)


def one_colour(colour: Any, sizes: tuple[int, ...] = (3, 4)) -> Host:
    if (found := on_host(colour)).ndim != 1 or len(found) not in sizes:
        raise ArgumentError(f"a colour here is red, green and blue, each from 0 to 1, not {colour!r}")
    return found.astype(float)


def mapped(field: Any, name: str, normalize: bool) -> Host:
    """An image of numbers from 0 to 1, or with `normalize` from the least to the greatest."""
    if (values := on_host(field).astype(float)).ndim != 2:
        raise ArgumentError(f"expected numbers along two axes, not the shape {values.shape}")
    if normalize and (finite := values[np.isfinite(values)]).size:
        values = (values - finite.min()) / (np.ptp(finite) or 1)
    return np.asarray(optional("matplotlib", "matplotlib").colormaps[name](values)[..., :3])
