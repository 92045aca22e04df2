"""Where a volume's voxels are in the world."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np

import snodes as sn
from snodes.errors import ArgumentError
from snodes.volumes.grids import DVEC3
from snodes.volumes.outline import Host

_Mapping = sn.types.struct(
    linear=sn.types.matrix(3, 3, sn.f64),
    shift=DVEC3,
    low=DVEC3,
    sides=DVEC3,
    taper=sn.f64,
    depth=sn.f64,
    frustum=sn.i32,
)
"""`frustum` is 1 from indices to the world, -1 the other way, and 0 where there is none."""
Mapping = Annotated[Any, _Mapping]


@sn.func
def moved(mapping: Any, point: Any) -> Any:
    at, middle = DVEC3(point), DVEC3(mapping.sides.x / 2, mapping.sides.y / 2, 0)
    if mapping.frustum > 0:
        at -= mapping.low + middle
        along = at.z / mapping.sides.z
        at = DVEC3(at.xy * (1 + (1 / mapping.taper - 1) * along) / mapping.sides.x, along * mapping.depth)
    at = mapping.linear @ at + mapping.shift
    if mapping.frustum < 0:
        along = at.z / mapping.depth
        at = DVEC3(at.xy * mapping.sides.x / (1 + (1 / mapping.taper - 1) * along), along * mapping.sides.z)
        at += mapping.low + middle
    return at


@dataclass(frozen=True, eq=False)
class Transform:
    """A point is `linear @ index + shift`, after any frustum: a box's two corners, a taper and a depth."""

    linear: Host
    shift: Host
    frustum: Host | None = None

    @classmethod
    def of(cls, voxel_size: Any, origin: Any = (0, 0, 0)) -> Transform:
        try:
            sizes, shift = (np.broadcast_to(np.array(x, float), 3) for x in (voxel_size, origin))
        except (TypeError, ValueError):
            sizes = shift = np.full(3, np.nan)
        if not ((sizes > 1e-30) & (sizes < 1e30) & np.isfinite(shift)).all():
            raise ArgumentError(f"{voxel_size!r} is no voxel size, or {origin!r} no origin")
        return cls(np.diag(sizes), shift)

    def is_sound(self) -> bool:
        box = np.array([0, 0, 0, 1, 1, 1, 1, 1]) if self.frustum is None else self.frustum
        numbers = np.concatenate([self.linear.ravel(), self.shift, box])
        is_tame = (abs(numbers) < 1e100).all() and (box[3:6] > box[:3]).all() and (box[6:] > 1e-100).all()
        return bool(is_tame and abs(np.linalg.det(self.linear)) > 1e-200)

    def is_like(self, other: Transform) -> bool:
        """Whether they agree to a thousandth of a voxel, within a thousand voxels of the origin."""
        probes = np.vstack([np.zeros(3), 1000 * np.eye(3)])
        return bool(abs(self.to_index(other.to_world(probes)) - probes).max() < 1e-3)

    @cached_property
    def voxel_size(self) -> Host:
        if self.frustum is None:
            return np.asarray(np.linalg.norm(self.linear, axis=0))
        middle = (self.frustum[:3] + self.frustum[3:6]) / 2
        return np.asarray(np.linalg.norm(self.to_world(middle + np.eye(3)) - self.to_world(middle), axis=1))

    @property
    def has_cubes(self) -> bool:
        squares = self.linear.T @ self.linear / self.voxel_size[0] ** 2
        return self.frustum is None and np.allclose(squares, np.eye(3), atol=1e-4)

    @property
    def mirrors(self) -> bool:
        return bool(np.linalg.det(self.linear) < 0)

    @cached_property
    def inverse(self) -> Host:
        return np.linalg.inv(self.linear)

    def mapping(self, backwards: bool = False) -> Any:
        linear, shift = (self.inverse, -self.inverse @ self.shift) if backwards else (self.linear, self.shift)
        if (box := self.frustum) is None:
            return _Mapping(linear.tolist(), shift.tolist())
        return _Mapping(
            *(x.tolist() for x in (linear, shift, box[:3], box[3:6] - box[:3], *box[6:])), 1 - 2 * backwards
        )

    def _widening(self, along: Host) -> Host:
        assert self.frustum is not None
        return np.asarray((1 + (1 / self.frustum[6] - 1) * along) / (self.frustum[3] - self.frustum[0]))

    def to_world(self, at: Host) -> Host:
        if (box := self.frustum) is not None:
            along = (at[..., 2:] - box[2]) / (box[5] - box[2])
            across = (at[..., :2] - (box[:2] + box[3:5]) / 2) * self._widening(along)
            at = np.concatenate([across, along * box[7]], axis=-1)
        return np.asarray(at @ self.linear.T + self.shift)

    def to_index(self, points: Host) -> Host:
        at = (points - self.shift) @ self.inverse.T
        if (box := self.frustum) is not None:
            along = at[..., 2:] / box[7]
            across = at[..., :2] / self._widening(along) + (box[:2] + box[3:5]) / 2
            at = np.concatenate([across, along * (box[5] - box[2]) + box[2]], axis=-1)
        return np.asarray(at)
