"""What a `Window` is drawn on."""

from typing import Any

import numpy as np

from snodes.errors import ArgumentError, Withholding
from snodes.ui import colours, flat
from snodes.ui.arrows import arrow_lines, sampled
from snodes.ui.camera import View
from snodes.ui.picture import Picture
from snodes.ui.scene import Scene
from snodes.ui.shapes import gather

_GREY = (0.5, 0.5, 0.5)


class Canvas(Withholding):
    """Draws in order, from (0, 0) at the bottom left to (1, 1). Sizes are parts of the window's height.

    Points are fields or arrays of vectors. A colour is red, green, blue and perhaps opacity, from 0 to 1.
    """

    def __init__(self, picture: Picture) -> None:
        self._kept = picture
        self._view: View | None = None

    @property
    def _picture(self) -> Picture:
        if self._kept.is_finished:
            self._kept.clear()
        return self._kept

    def set_background_color(self, color: Any) -> None:
        """What shows where nothing is drawn. It starts black."""
        self._picture.background = colours.one_colour(color)[:3]

    def set_image(self, img: Any) -> None:
        """Stretches an image, indexed [x, y], over the whole window."""
        self._picture.set_image(img, may_stretch=True)

    def contour(self, scalar_field: Any, cmap_name: str = "plasma", normalize: bool = False) -> None:
        """Shows numbers from 0 to 1, or with `normalize` of any range, in a colour map of Matplotlib's."""
        self.set_image(colours.mapped(scalar_field, cmap_name, normalize))

    def _draw(self, corners: int, unit: float, *given: Any) -> None:
        shapes = gather(self._picture.tables, corners, corners, *given)
        flat.draw(self._picture, shapes, unit * self._picture.size[1], margin=0.5)

    def circles(
        self,
        centers: Any,
        radius: float,
        color: Any = _GREY,
        per_vertex_color: Any = None,
        per_vertex_radius: Any = None,
    ) -> None:
        """Draws a disc at each point."""
        self._draw(1, 1, centers, (color, per_vertex_color), (radius, per_vertex_radius))

    def lines(
        self,
        vertices: Any,
        width: float,
        indices: Any = None,
        color: Any = _GREY,
        per_vertex_color: Any = None,
    ) -> None:
        """Draws a line for each two vertices, or for each two `indices` of them."""
        self._draw(2, 0.5, vertices, (color, per_vertex_color), (width, None), indices)

    def triangles(
        self, vertices: Any, color: Any = _GREY, indices: Any = None, per_vertex_color: Any = None
    ) -> None:
        """Fills a triangle for each three vertices, or for each three `indices` of them."""
        self._draw(3, 0, vertices, (color, per_vertex_color), (0, None), indices)

    def vector_field(
        self,
        vector_field: Any,
        arrow_spacing: int = 5,
        scale: float = 0.1,
        width: float = 0.002,
        color: Any = (0, 0, 0),
    ) -> None:
        """Draws an arrow at every so many cells. The longest has the length `scale`."""
        starts, directions = sampled(vector_field, arrow_spacing)
        self.lines(np.stack(arrow_lines(starts, directions * scale), axis=1), width, color=color)

    def scene(self, scene: Scene) -> None:
        """Draws a 3D scene over what is there."""
        if not isinstance(scene, Scene):
            raise ArgumentError(f"expected a `Scene`, not {scene!r}")
        self._view = scene._draw(self._picture)
