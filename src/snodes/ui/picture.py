"""A picture on the device: a *layer* of paint over a background colour.

The layer is indexed [y, x], with y up. A pixel has red, green and blue times its opacity, and then that.
"""

import functools
import math
from typing import Annotated, Any

import numpy as np

import snodes as sn
from snodes.errors import ArgumentError
from snodes.extras import optional
from snodes.ui import images
from snodes.ui.tables import Array, Host, Table, Tables, Template, element_shape, on_host

_LONGEST_SIDE = 16384
Colour = Annotated[Any, sn.math.vec3]


@sn.func
def lay_over(layer: Template, x: Any, y: Any, colour: Any, opacity: Any) -> None:
    layer[y, x] = layer[y, x] * (1 - opacity) + opacity * sn.Vector([colour.x, colour.y, colour.z, 1.0])


@sn.kernel
def _stretch(image: Table, width: int, height: int, white: float, layer: Array) -> None:
    """A pixel's row in the table is `x * height + y`. One that is not a number is black."""
    for y, x in layer:
        size, target = sn.Vector([width, height]), sn.Vector([layer.shape[1], layer.shape[0]])
        at = sn.Vector([x, y]) * 1.0
        if (size != target).any():
            at = sn.math.clamp((at + 0.5) * size / target - 0.5, 0.0, size - 1.0)
        low, colour = sn.cast(at, int), sn.Vector([0.0, 0.0, 0.0])
        for right, up in sn.ndrange(1 + (at.x > low.x), 1 + (at.y > low.y)):
            weights = abs(1 - sn.Vector([right, up]) - (at - low))
            row = (low.x + right) * height + low.y + up
            colour += weights.x * weights.y * sn.Vector([image[row, channel] for channel in range(3)])
        colour.z = 0.0 if image.shape[1] == 2 else colour.z
        colour = sn.select(colour == colour, colour / white, 0.0)
        layer[y, x] = [colour.x, colour.y, colour.z, 1.0]


@sn.kernel
def _stamp(image: Array, left: int, top: int, layer: Array) -> None:
    for row, column in sn.ndrange(image.shape[0], image.shape[1]):
        x, y = left + column, layer.shape[0] - 1 - top - row
        if 0 <= x < layer.shape[1] and 0 <= y < layer.shape[0]:
            paint = sn.Vector([image[row, column, channel] for channel in range(4)]) / 255
            lay_over(layer, x, y, paint.xyz, paint.w)


@sn.kernel
def _pack(layer: Array, background: Colour, words: Array) -> None:
    """Bytes of red, green and blue in a word, from the top row down."""
    for y, x in layer:
        shown = sn.math.clamp(layer[y, x].xyz + (1 - layer[y, x].w) * background, 0.0, 1.0)
        red, green, blue = sn.cast(shown * 255 + 0.5, sn.u32)
        words[layer.shape[0] - 1 - y, x] = red | green << 8 | blue << 16 | sn.u32(255) << 24


@functools.lru_cache(16)
def font(size: float) -> Any:
    return optional("PIL.ImageFont", "pillow", "ui").load_default(max(size, 1))


class Picture:
    def __init__(self, res: Any, background: Any = (0, 0, 0)) -> None:
        sides = np.broadcast_to(res, 2) if np.ndim(res) == 0 else on_host(res)
        if sides.shape != (2,) or not ((sides >= 1) & (sides <= _LONGEST_SIDE) & (sides % 1 == 0)).all():
            raise ArgumentError(f"a picture has two sides of 1 to {_LONGEST_SIDE} pixels, not {res!r}")
        self.size, self.background = (int(sides[0]), int(sides[1])), np.asarray(background, float)
        self.tables, self.is_finished = Tables(), False

    @property
    def layer(self) -> Any:
        return self.tables.array("layer", sn.math.vec4, self.size[::-1])

    def clear(self) -> None:
        self.layer.fill(0)
        self.is_finished = False

    def set_image(self, image: Any, may_stretch: bool) -> None:
        """It is indexed [x, y], and covers all that was drawn before."""
        is_ours = isinstance(image, sn.Field | sn.Ndarray) and len(image.shape or ()) == 2
        image = image if is_ours else on_host(image)
        shape = images.checked_shape(image.shape + (element_shape(image) if is_ours else ()), (1, 2, 3, 4))
        if not may_stretch and shape[:2] != self.size:
            raise ArgumentError(f"the image is {shape[:2]}, but the window is {self.size}")._also(
                AssertionError
            )
        white = images.white(image)
        if is_ours:
            table = self.tables.of_cells("image", image)
        else:
            table = self.tables.of_rows("image", image.reshape(-1, shape[2]))
        _stretch(table, *shape[:2], white, self.layer)

    def stamp(self, image: Any, left: float, top: float) -> None:
        """Lays an RGBA image of Pillow's over it, so many pixels from the top left corner."""
        if abs(left) < 2**30 and abs(top) < 2**30:
            _stamp(np.asarray(image), math.floor(left), math.floor(top), self.layer)

    def write(self, text: str, left: float, top: float, size: float, colour: Host) -> None:
        pen = optional("PIL.ImageDraw", "pillow", "ui").Draw
        box = pen(images.pillow().new("L", (1, 1))).textbbox((0, 0), text, font(size))
        sides = np.clip(np.ceil(box[2:]), 1, 4 * np.array(self.size)).astype(int).tolist()
        pen(mask := images.pillow().new("L", sides)).text((0, 0), text, 255, font(size))
        image = images.pillow().new("RGB", sides, tuple(round(255 * x) for x in colour))
        image.putalpha(mask)
        self.stamp(image, left, top)

    def pixels(self) -> Host:
        """Rows of RGBA bytes from the top down, as screens and files have them."""
        _pack(self.layer, self.background, words := self.tables.array("words", sn.u32, self.size[::-1]))
        return np.asarray(words.to_numpy().view(np.uint8).reshape(*words.shape, 4))

    def to_numpy(self) -> Host:
        """RGBA from 0 to 1, indexed [x, y]."""
        layer = self.layer.to_numpy().swapaxes(0, 1)
        return np.ascontiguousarray(layer + (1 - layer[..., 3:]) * [*self.background, 1], np.float32)
