"""A set of particles that can grow and shrink, kept sorted by cell."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np

import snodes as sn
from snodes.physics.checks import Array, ArrayArgument, Template

_LEAST_ROOM = 1 << 16
_MOST = 2**31 - 1


@sn.kernel
def _copy(source: Template, target: Template, count: int) -> None:
    for p in range(count):
        target[p] = source[p]


@sn.kernel
def _start(field: Template, kind: Template, first: int, count: int, serial: Annotated[int, sn.i64]) -> None:
    for n in range(count):
        field[first + n] = kind()
        field.serial[first + n] = serial + n


@sn.kernel
def _store(member: Template, first: int, count: int, rows: ArrayArgument) -> None:
    """A single row serves every particle."""
    for n in range(count):
        for i, j in sn.static(sn.ndrange(getattr(member, "n", 1), getattr(member, "m", 1))):
            scalar = sn.static(member.get_scalar_field(i, j) if hasattr(member, "n") else member)
            scalar[first + n] = rows[sn.min(n, rows.shape[0] - 1), i * getattr(member, "m", 1) + j]


class Particles:
    """`field` is a struct field whose first `count` cells are in use, and `bins` sorts them by `position`.

    Each of the `groups` names members that lie together in memory. One member is `serial`, which counts
    from 1 in the order of arrival. A kernel removes a particle by setting that to 0.
    """

    def __init__(self, groups: Sequence[dict[str, Any]], make_bins: Callable[..., sn.Bins]) -> None:
        self._groups, self._make_bins = groups, make_bins
        self._kind = sn.types.struct(**{name: kind for group in groups for name, kind in group.items()})
        self._waiting: list[dict[str, Array]] = []
        self._order: Array | None = None
        self._allocate(1)
        self.count = self.arrivals = 0
        self.is_sorted = False

    def _allocate(self, room: int) -> None:
        field, builder = self._kind.field(), sn.FieldsBuilder()
        nodes = [builder.dense(sn.i, room) for _ in self._groups]
        for node, group in zip(nodes, self._groups, strict=True):
            node.place(*(getattr(field, name) for name in group))
        builder.finalize()
        self.field, self.bins = field, self._make_bins(field.position, carry=nodes)

    def add(self, position: Array, **members: Any) -> range:
        """Members that are not given are zero. Gives the new particles' ids."""
        if self.total + len(position) > _MOST:
            raise sn.ArgumentError("a solver holds at most 2**31 - 1 particles")
        given = {"position": position, **members}
        self._waiting.append(
            {name: np.array(x, getattr(self.field, name).dtype.numpy, order="C") for name, x in given.items()}
        )
        self.arrivals, self.is_sorted = self.arrivals + len(position), False
        return range(self.arrivals - len(position), self.arrivals)

    @property
    def total(self) -> int:
        return self.count + sum(len(batch["position"]) for batch in self._waiting)

    def _admit(self) -> None:
        """Particles wait until they are needed, so that a scene's fields are made once, at its size."""
        old, total = self.field, self.total
        if total > old.shape[0]:
            self._allocate(min(max(total * (1 + (self.count > 0)), _LEAST_ROOM), _MOST))
            if self.count:
                _copy(old, self.field, self.count)
        while self._waiting:
            count = len(self._waiting[0]["position"])
            _start(self.field, self._kind, self.count, count, self.arrivals - (total - self.count) + 1)
            for name, rows in self._waiting[0].items():
                member = getattr(self.field, name)
                width = getattr(member, "n", 1) * getattr(member, "m", 1)
                _store(member, self.count, count, rows.reshape(-1, width))
            self.count += count
            del self._waiting[0]

    def sort(self, removing: bool = False) -> None:
        """For after the particles have moved, or new ones have been added."""
        if self._waiting:
            self._admit()
        self.bins.update(self.count, keep=self.field.serial if removing else None)
        self.count, self.is_sorted, self._order = self.bins.count, True, None

    def get(self, name: str) -> Array:
        """One member, in the order of arrival."""
        if self._waiting:
            self.sort()
        if self._order is None:
            self._order = np.argsort(self.field.serial.to_numpy(lo=(0,), hi=(self.count,)))
        return np.asarray(getattr(self.field, name).to_numpy(lo=(0,), hi=(self.count,))[self._order])
