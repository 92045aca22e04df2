"""What a 3D frame holds."""

from typing import Any

import numpy as np

from snodes.errors import ArgumentError, Withholding
from snodes.ui import solid
from snodes.ui.camera import Camera, View
from snodes.ui.colours import one_colour
from snodes.ui.picture import Picture
from snodes.ui.shapes import gather, part, per_vertex
from snodes.ui.tables import Host, Tables, on_host

_GREY = (0.5, 0.5, 0.5)


class Scene(Withholding):
    """Lights and things in space, which `Canvas.scene` draws and then forgets. The camera stays.

    Points are fields or arrays of vectors, and are read when they are given. An offset and a count choose
    some of the vertices, or some of the `indices`, to which `vertex_offset` is then added.
    """

    def __init__(self) -> None:
        self._tables, self._camera = Tables(), Camera()
        self._bodies: list[solid.Body] = []
        self._lights: list[Host] = [np.zeros(6)]

    def set_camera(self, camera: Camera) -> None:
        """Sees the scene as the camera does now."""
        vars(self._camera).update(vars(camera))

    def ambient_light(self, color: Any) -> None:
        """The light that falls on everything alike. It starts black."""
        self._lights[0][3:] = one_colour(color)[:3]

    def point_light(self, pos: Any, color: Any) -> None:
        """Adds a lamp. It casts no shadows, and does not fade with distance."""
        if (place := on_host(pos)).shape != (3,):
            raise ArgumentError(f"a light's place is three numbers, not {pos!r}")
        self._lights.append(np.concatenate([place, one_colour(color)[:3]]))

    def _gather(self, corners: int, *given: Any) -> Any:
        return gather(self._tables, len(self._bodies), corners, *given)

    def particles(
        self,
        centers: Any,
        radius: float,
        color: Any = _GREY,
        per_vertex_color: Any = None,
        per_vertex_radius: Any = None,
        index_offset: int = 0,
        index_count: int | None = None,
    ) -> None:
        """Adds balls. None is drawn smaller than a pixel."""
        looks = (color, per_vertex_color), (radius, per_vertex_radius)
        self._bodies.append(solid.Body(self._gather(1, centers, *looks, None, (index_offset, index_count))))

    def lines(
        self,
        vertices: Any,
        width: float,
        indices: Any = None,
        color: Any = _GREY,
        per_vertex_color: Any = None,
        vertex_offset: int = 0,
        vertex_count: int | None = None,
        index_offset: int = 0,
        index_count: int | None = None,
    ) -> None:
        """Adds a line for each two vertices or indices. It is `width` pixels wide, and needs no light."""
        ranges = (vertex_offset, vertex_count), (index_offset, index_count)
        shapes = self._gather(2, vertices, (color, per_vertex_color), (width, None), indices, *ranges)
        self._bodies.append(solid.Body(shapes))

    def mesh(
        self,
        vertices: Any,
        indices: Any = None,
        normals: Any = None,
        color: Any = _GREY,
        per_vertex_color: Any = None,
        two_sided: bool = False,
        vertex_offset: int = 0,
        vertex_count: int | None = None,
        index_offset: int = 0,
        index_count: int | None = None,
        show_wireframe: bool = False,
    ) -> None:
        """Adds a triangle for each three vertices or indices.

        Unless it is `two_sided`, lamps light only the side from which its corners run anticlockwise.
        """
        ranges = vertex_offset, vertex_count, index_offset, index_count
        given: list[Any] = [vertices, indices, normals, color, per_vertex_color, two_sided, None, 0, None]
        given += [*ranges, show_wireframe]
        self.mesh_instance(*given)

    def mesh_instance(
        self,
        vertices: Any,
        indices: Any = None,
        normals: Any = None,
        color: Any = _GREY,
        per_vertex_color: Any = None,
        two_sided: bool = False,
        transforms: Any = None,
        instance_offset: int = 0,
        instance_count: int | None = None,
        vertex_offset: int = 0,
        vertex_count: int | None = None,
        index_offset: int = 0,
        index_count: int | None = None,
        show_wireframe: bool = False,
    ) -> None:
        """As `mesh`, with a copy for each 4 by 4 matrix in `transforms`."""
        ranges, role = ((vertex_offset, vertex_count), (index_offset, index_count)), len(self._bodies)
        shapes = self._gather(3, vertices, (color, per_vertex_color), (0, None), indices, *ranges)
        count, instances = shapes.points.shape[0], (0, 1)
        if normals is None:
            solid.add_up_normals(shapes, normals := self._tables.array((role, "normals"), float, (count, 3)))
        else:
            normals = per_vertex(self._tables, role, "normals", normals, (3,), count)
        if transforms is not None:
            transforms = self._tables.of((role, "transforms"), "transforms", transforms, (16,))
            instances = part("instances", (instance_offset, instance_count), transforms.shape[0])
        self._bodies.append(
            solid.Body(shapes, normals, transforms, instances, bool(two_sided), bool(show_wireframe))
        )

    def _draw(self, picture: Picture) -> View:
        bodies, lights = self._bodies, np.stack(self._lights)
        self._forget()
        solid.draw(picture, view := self._camera._view(picture.size), bodies, lights)
        return view

    def _forget(self) -> None:
        self._bodies, self._lights = [], self._lights[:1]
