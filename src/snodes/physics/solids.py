"""Shapes from a mesh, a level set or a user's function."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import snodes as sn
from snodes.io import Mesh
from snodes.physics.checks import Array
from snodes.physics.regions import Shape, in_the_world, lattice
from snodes.volumes import Volume

_BAND, _WIDEST_BAND = 6, 12
"""How far from a level set a collider asks for distances, in spacings, and the most voxels spent on that."""
_STEP = 0.01
"""In spacings: that of the differences which give a function's slope."""


@dataclass
class Solid(Shape):
    """The inside of a `Mesh`, of a level set `Volume`, or of a `func` in so many `dimensions`.

    The `func` takes a position, and gives its distance from the surface, negative inside. It has no bounds.
    """

    source: Any
    dimensions: int = 3

    def __post_init__(self) -> None:
        if isinstance(self.source, Volume):
            if self.source.kind != "level set" or (ends := self.source.bounds()) is None:
                raise sn.ArgumentError(f"a solid needs a level set with a surface, not {self.source!r}")
            corners = self.source.to_world(lattice(list(np.transpose(ends) + np.array([-1.0, 1.0]))))
            self._box = np.stack([corners.min(axis=0), corners.max(axis=0)])
        elif isinstance(self.source, Mesh):
            self._box = np.stack(self.source.bounds)
        elif not callable(self.source):
            raise sn.ArgumentError(
                f"a solid is made of a Mesh, a Volume or a `func`, not {self.source!r:.80}"
            )
        if self.dimensions not in ((2, 3) if callable(self.source) else (3,)):
            raise sn.ArgumentError(f"this solid cannot have {self.dimensions!r} dimensions")

    def _bounds(self) -> Array:
        return (
            np.outer([-math.inf, math.inf], np.ones(self.dimensions)) if callable(self.source) else self._box
        )

    def _placed(self, turn: Array, offset: Array) -> Shape:
        if isinstance(self.source, Mesh):
            return Solid(Mesh(self.source.triangles @ turn.T + offset))
        return super()._placed(turn, offset)

    def _ready(self, spacing: float) -> Shape:
        if callable(self.source):
            return in_the_world(_Formula(self, _STEP * spacing), spacing)
        if isinstance(self.source, Mesh):
            middle = self._box.mean(axis=0)
            volume = Volume.from_mesh(self.source.triangles - middle, spacing, _BAND)
            return _Sampled(Solid(volume))._moved(middle)
        volume, sizes = self.source, set(self.source.voxel_size)
        if len(sizes) == 1 and volume.background < 0.9 * (
            reach := min(_BAND * spacing, _WIDEST_BAND * max(sizes))
        ):
            volume = volume.redistance(reach / max(sizes))
        return in_the_world(_Sampled(Solid(volume)), spacing)


@dataclass
class _Sampled(Shape):
    solid: Solid

    def _bounds(self) -> Array:
        return self.solid._bounds()

    @sn.func
    def _surface(self, x: Any) -> Any:
        return float(self.solid.source.sample(x)), sn.cast(self.solid.source.sample_gradient(x), float)


@dataclass
class _Formula(Shape):
    solid: Solid
    step: float

    def _bounds(self) -> Array:
        return self.solid._bounds()

    @sn.func
    def _surface(self, x: Any) -> Any:
        """A function that is steeper than a distance is scaled down."""
        value, slope = self.solid.source(x), sn.Vector.zero(float, x.n)
        for axis in sn.static(range(x.n)):
            step = self.step * sn.Vector.unit(x.n, axis, float)
            slope[axis] = float(self.solid.source(x + step) - self.solid.source(x - step)) / (2 * self.step)
        return float(value) / sn.max(slope.norm(), 1), slope
