"""What users hold."""

from __future__ import annotations

import contextvars
import math
import operator
import os
import warnings
from types import SimpleNamespace
from typing import Any

import numpy as np

import snodes as sn
from snodes.errors import ArgumentError
from snodes.frontend.lookups import attribute
from snodes.io.meshes import read_triangles
from snodes.ir.builder import building
from snodes.volumes import bands, booleans, fields, meshing, particles, queries, resampling, triangles
from snodes.volumes.checks import numbers, points_of, positive
from snodes.volumes.formats import statistics
from snodes.volumes.formats.contents import FOG, KINDS, LEVEL_SET, STAGGERED, UNKNOWN
from snodes.volumes.grids import Grid, on_device
from snodes.volumes.outline import NOWHERE, Host, Outline
from snodes.volumes.transforms import Transform

_WIDEST_BAND, _LONGEST_OFFSET = 256, 4096


class Volume:
    """A sparse 3D field with a place in the world. `read` and the `from_` methods make one.

    Its `name`, its `kind` and the dict `metadata` may be changed. The kind is "level set", "fog volume",
    "staggered" or "unknown". `file_metadata` is that of the file that it came from. `v[i, j, k]` is a voxel's
    value, in a kernel or from Python, where the indices may be arrays.
    """

    def __init__(self, grid: Grid, transform: Transform, name: str = "", kind: str = UNKNOWN) -> None:
        self._made, self._transform, self.name, self.kind = grid, transform, name, kind
        self.metadata: dict[str, Any] = {}
        self.file_metadata: dict[str, Any] = {}
        self._is_mask = False
        """Whether its file said that its values are just its activity."""
        self._lent = SimpleNamespace(field=None)
        """A kernel that reads this volume watches for the field."""

    def __repr__(self) -> str:
        return f"<volume {self.name!r}: {self.kind} of {self._made.element}>"

    def __reduce__(self) -> Any:
        raise ArgumentError("a volume cannot be pickled or copied; write it to a file")

    @property
    def _grid(self) -> Grid:
        """With whatever has been written to the field."""
        return self._made if self._lent.field is None else fields.over(self._lent.field, self._made)

    def _like(self, grid: Grid, kind: str | None = None, transform: Transform | None = None) -> Volume:
        result = Volume(grid, transform or self._transform, self.name, kind or self.kind)
        result.metadata = {key: x for key, x in self.metadata.items() if key != "is_saved_as_half_float"}
        return result

    @classmethod
    def from_field(
        cls,
        field: Any,
        voxel_size: Any = 1,
        origin: Any = (0, 0, 0),
        *,
        name: str = "",
        kind: str | None = None,
    ) -> Volume:
        """A copy of the active cells of a 3D field, with cell (0, 0, 0) at `origin`.

        Floats with a positive background, some of them negative, are taken for a level set. A gap between two
        negative cells along z is then inside.
        """
        if (
            not isinstance(field, sn.Field)
            or isinstance(field, sn.StructField)
            or len(field.snode._shift) != 3
        ):
            raise ArgumentError(f"a volume is made from a 3D field of numbers or vectors, not {field!r}")
        dtype = field.dtype if field.dtype is sn.f16 else field.dtype.computed
        if isinstance(field, sn.MatrixField) and field.ndim != 1:
            raise ArgumentError("a volume cannot hold matrices")
        element = sn.types.vector(field.n, dtype) if isinstance(field, sn.MatrixField) else dtype
        background = np.array(
            field.background.to_list() if element is not dtype else field.background, dtype.numpy
        )
        may_be_distances = element is dtype and dtype.is_float and background > 0
        kind = kind or (LEVEL_SET if may_be_distances and (field.min() or 0) < 0 else UNKNOWN)
        if kind not in KINDS or (kind == LEVEL_SET and not may_be_distances):
            raise ArgumentError(f"the kind is one of {KINDS}, and a level set has a positive background")
        palette = np.stack([background, -background]) if kind == LEVEL_SET else background[None]
        grid = fields.over(field, Grid(Outline.of(NOWHERE)[0], element, palette), kind == LEVEL_SET)
        return cls(grid, Transform.of(voxel_size, origin), name, kind)

    @classmethod
    def from_mesh(cls, mesh: Any, voxel_size: float, half_width: float = 3, *, name: str = "") -> Volume:
        """The distances to a mesh, out to `half_width` voxels, and negative inside.

        It takes a file's path, an `io.Mesh`, a pair of vertices and triangles, or corners of shape (n, 3, 3).
        The mesh may have holes and parts that overlap.
        """
        size, width = positive("voxel_size", voxel_size), positive("half_width", half_width, _WIDEST_BAND)
        if isinstance(mesh, str | os.PathLike):
            mesh = read_triangles(mesh)
        elif (
            isinstance(mesh, tuple | list)
            and len(mesh) == 2
            and np.ndim(mesh[1]) == 2
            and np.ndim(mesh[0]) == 2
        ):
            mesh = (
                _corners(*mesh) if isinstance(mesh, tuple) or np.asarray(mesh[1]).dtype.kind in "iu" else mesh
            )
        corners = numbers("mesh", getattr(mesh, "triangles", mesh))
        if corners.shape[1:] != (3, 3) or not corners.size or not np.isfinite(corners).all():
            raise ArgumentError(f"a mesh is some triangles with finite corners, not of shape {corners.shape}")
        return cls(triangles.level_set(corners / size, width, size), Transform.of(size), name, LEVEL_SET)

    @classmethod
    def from_particles(
        cls, points: Any, radius: Any, voxel_size: float, half_width: float = 3, *, name: str = ""
    ) -> Volume:
        """A level set of balls, with one radius or one each. A value is the least distance to any."""
        size, width = positive("voxel_size", voxel_size), positive("half_width", half_width, _WIDEST_BAND)
        centres, radii = points_of("points", points).reshape(-1, 3), numbers("radius", radius).ravel()
        if radii.size not in (1, len(centres)) or not ((radii > 0) & (radii < math.inf)).all():
            raise ArgumentError("give one radius, or one for each point, above 0 and finite")
        if not np.isfinite(centres).all():
            raise ArgumentError(f"point {np.isfinite(centres).all(axis=1).argmin()} is not finite")
        grid = particles.level_set(centres / size, radii / size, width, size)
        return cls(grid, Transform.of(size), name, LEVEL_SET)

    @property
    def background(self) -> Any:
        """The value wherever nothing is kept."""
        found = self._made.palette[0].tolist()
        return sn.Vector(found) if isinstance(found, list) else found

    @property
    def voxel_size(self) -> tuple[float, ...]:
        """Along each axis. Of a frustum, it is that at the middle."""
        return tuple(self._transform.voxel_size.tolist())

    @property
    def field(self) -> Any:
        """The active voxels as an ordinary field. What is written there shows in the volume.

        Active tiles are not in it, unless `expand_tiles` came first.
        """
        if self._lent.field is None:
            self._lent.field = contextvars.Context().run(self._lend)  # Outside any kernel's compilation.
        return self._lent.field

    def _lend(self) -> Any:
        if count := len(fields.active_tiles(self._made).spans):
            warnings.warn(f"{count:,} active tiles are not in this field; see `expand_tiles`", stacklevel=3)
        return fields.to_field(self._made)

    def expand_tiles(self) -> Volume:
        """The same volume, with voxels in place of its active tiles."""
        leaves = fields.leaves_of(fields.active_tiles(grid := self._grid))
        return self._like(fields.copied(grid, np.concatenate([grid.leaves, leaves])))

    def to_world(self, indices: Any) -> Any:
        """Where voxels' centres are. It takes an array of rows, or in a kernel one vector."""
        return queries.moved(self._transform, indices, backwards=False)

    def to_index(self, points: Any) -> Any:
        """The reverse of `to_world`. The indices are not rounded."""
        return queries.moved(self._transform, points, backwards=True)

    def active_count(self) -> int:
        """How many voxels are active, those of tiles too."""
        return statistics.active_count(*queries.activity(self._grid))

    def bounds(self) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
        """The lowest and the highest index of the active voxels, or None."""
        return statistics.bounds(*queries.activity(self._grid))

    def sum(self) -> Any:
        """Over the active voxels, entry by entry."""
        return queries.summary(self._grid, "sum")

    def min(self) -> Any:
        """Likewise, or None."""
        return queries.summary(self._grid, "min")

    def max(self) -> Any:
        """Likewise, or None."""
        return queries.summary(self._grid, "max")

    def _source(self) -> tuple[Grid, Any]:
        return (self._made, attribute(self._lent, "field")) if building() else (self._grid, None)

    def __getitem__(self, key: Any) -> Any:
        return queries.element(*self._source(), key)

    def sample(self, points: Any, order: int = 1) -> Any:
        """The values at points of the world, as `snodes.sample` has them. A kernel gives one point."""
        return queries.sample(*self._source(), self._transform, points, (order, self._is_staggered, False))

    def sample_gradient(self, points: Any, order: int = 1) -> Any:
        """The slopes of `sample` in the world. At a level set's surface they are its normals."""
        return queries.sample(*self._source(), self._transform, points, (order, self._is_staggered, True))

    @property
    def _is_staggered(self) -> bool:
        return self.kind == STAGGERED and self._made.palette.shape[1:] == (3,)

    def _sign(self, doing: str, level: float) -> int:
        """1 if the inside is below the level, and otherwise -1. The background is outside."""
        if self._made.palette.ndim > 1 or not math.isfinite(level):
            raise ArgumentError(f"{doing} needs a volume of single numbers, and a finite level")
        far = self._made.palette[0]
        return -1 if far < level or (far == level and self.kind == FOG) else 1

    def cast(self, origins: Any, directions: Any, level: float = 0) -> Any:
        """How far each ray goes before the value crosses `level`, or infinity. A kernel gives one ray."""
        scale = self._sign("`cast`", level) / (
            self._transform.voxel_size.max() if self.kind == LEVEL_SET else 1
        )
        surface = float(level), float(scale), self.kind == LEVEL_SET
        return queries.cast(*self._source(), self._transform, origins, directions, surface)

    def to_mesh(
        self, level: float = 0, *, active_only: bool = False, device: bool = False
    ) -> tuple[Any, Any]:
        """Vertices in the world, and triangles that face the background's side of the level.

        With `active_only` it leaves holes where voxels are inactive, as a scan needs.
        `device` gives ndarrays.
        """
        found = meshing.mesh(self._grid, level, self._sign("`to_mesh`", level), self._transform, active_only)
        if device and not active_only:
            return found
        vertices, faces = (each.to_numpy() for each in found)
        if active_only:
            vertices, faces = meshing.without_spare_vertices(vertices, faces)
        return (
            (on_device(vertices, found[0].element_type), on_device(faces, sn.i32))
            if device
            else (vertices, faces)
        )

    def _size(self, doing: str) -> float:
        if not self._transform.has_cubes:
            raise ArgumentError(f"{doing} needs voxels that are cubes; `resample` this volume first")
        return float(self._transform.voxel_size[0])

    def _width(self, doing: str) -> float:
        """Of a level set's band, in voxels."""
        if self.kind != LEVEL_SET or self._made.palette.ndim > 1 or not self._made.element.is_float:
            raise ArgumentError(f"{doing} needs a level set, not {self!r}; `redistance(level=...)` makes one")
        width = float(self._made.palette[0] / self._transform.voxel_size.min())
        return width if 0 < width <= _WIDEST_BAND else 3

    def _combined(self, other: Any, signs: tuple[int, int]) -> Volume:
        if not isinstance(other, Volume):
            return NotImplemented  # type: ignore[no-any-return]
        if not all(
            0 < each._made.palette[0] / each._transform.voxel_size.min() <= _WIDEST_BAND
            for each in (self, other)
            if each._width("a boolean")
        ):
            return self.redistance()._combined(other.redistance(), signs)  # As Blender's, it has no band.
        width = min(each._width("a boolean") * each._transform.voxel_size.min() for each in (self, other))
        if not other._transform.is_like(self._transform):
            other, width = other.resample(self), self._width("a boolean") * self._transform.voxel_size.min()
        return self._like(booleans.combine(self._grid, other._grid, signs, float(width)))

    def __or__(self, other: Volume) -> Volume:
        return self._combined(other, booleans.UNION)

    def __and__(self, other: Volume) -> Volume:
        return self._combined(other, booleans.INTERSECTION)

    def __sub__(self, other: Volume) -> Volume:
        return self._combined(other, booleans.DIFFERENCE)

    def offset(self, distance: float) -> Volume:
        """A level set whose surface lies so far outside this one's, or inside if that is negative."""
        width, size = self._width("`offset`"), self._size("`offset`")
        if not abs(move := float(numbers("distance", distance)) / size) <= _LONGEST_OFFSET:
            raise ArgumentError(f"an offset is at most {_LONGEST_OFFSET} voxels, not {move}")
        return self._like(bands.redistanced(self._grid, size, width, 0, move))

    def smooth(self, iterations: int = 1) -> Volume:
        """So many times, each voxel becomes the mean of the 27 round it. A level set stays one."""
        if (
            not 0 <= operator.index(iterations) <= _LONGEST_OFFSET
            or not self._made.arrays.values.dtype.is_float
        ):
            raise ArgumentError(f"`smooth` takes a volume of floats, and 0 to {_LONGEST_OFFSET} iterations")
        grid = self._grid
        for _ in range(iterations):
            if self.kind == LEVEL_SET:
                grid = bands.redistanced(grid, self._size("`smooth`"), self._width("`smooth`"), 0, blurs=True)
            else:
                grid = resampling.smoothed(grid)
        return self._like(grid)

    def redistance(self, half_width: float | None = None, level: float = 0) -> Volume:
        """A level set of true distances to the surface at `level`, out to so many voxels."""
        size = self._size("`redistance`") * self._sign("`redistance`", level)
        usual = self._width("`redistance`") if self.kind == LEVEL_SET else 3
        width = usual if half_width is None else positive("half_width", half_width, _WIDEST_BAND)
        return self._like(bands.redistanced(self._grid, size, width, level), LEVEL_SET)

    def resample(self, voxel_size: Any) -> Volume:
        """The same thing on other voxels: of this size, round the same origin, or else those of a volume."""
        source, is_volume = self._transform, isinstance(voxel_size, Volume)
        target = voxel_size._transform if is_volume else Transform.of(voxel_size, source.shift)
        if not is_volume and source.frustum is None:
            target = Transform(source.linear / source.voxel_size * target.voxel_size, source.shift)
        if self.kind != LEVEL_SET or not target.has_cubes:
            return self._like(
                resampling.resampled(self._grid, source, target, self._is_staggered), transform=target
            )
        width = (voxel_size if is_volume and voxel_size.kind == LEVEL_SET else self)._width("`resample`")
        return self._like(resampling.resampled_level_set(self._grid, source, target, width), transform=target)


def _corners(vertices: Any, faces: Any) -> Host:
    """Faces of more than three corners are cut into fans."""
    points, rows = points_of("vertices", vertices), numbers("faces", faces)
    if rows.shape[1] < 3 or not ((rows >= 0) & (rows < len(points)) & (rows % 1 == 0)).all():
        raise ArgumentError(f"each face needs three or more whole numbers from 0 to {len(points) - 1}")
    fans = [[0, k, k + 1] for k in range(1, rows.shape[1] - 1)]
    return np.asarray(points[rows.astype(np.int64)[:, fans].reshape(-1, 3)])
