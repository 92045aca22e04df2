"""A set of particles that can grow and shrink, kept sorted by cell."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

import snodes as sn
from snodes.distributed import Partition
from snodes.physics.checks import Array, ArrayArgument, Calls, Template
from snodes.physics.origins import extent, joined

_LEAST_ROOM = 1 << 16
_MOST = 2**31 - 1
_SORTS_A_CHECK, _MOST_IMBALANCE = 16, 1.1
"""How often the ranks compare their loads, and how far the greatest may exceed the mean."""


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


@sn.kernel
def _extent(position: Template, count: int, corners: ArrayArgument) -> None:
    low, high = sn.Vector([math.inf] * position.n), sn.Vector([-math.inf] * position.n)
    for p in range(count):
        sn.atomic_min(low, position[p])
        sn.atomic_max(high, position[p])
    for axis in sn.static(range(position.n)):
        corners[0, axis], corners[1, axis] = low[axis], high[axis]


@sn.kernel
def _shift(position: Template, count: int, offset: ArrayArgument) -> None:
    for p in range(count):
        for axis in sn.static(range(position.n)):
            position[p][axis] = float(position[p][axis] + offset[axis])


class _Batch(NamedTuple):
    size: int
    first_serial: int
    members: dict[str, Array]

    @property
    def positions(self) -> Array:
        return self.members["position"][: self.size]

    def shifted(self, offset: Array) -> "_Batch":
        rows = self.members["position"]
        return self._replace(members=self.members | {"position": (rows + offset).astype(rows.dtype)})

    def without(self, gone: Array) -> "_Batch":
        """The rest keep their serials."""
        if not gone.any():
            return self
        members = {"serial": self.first_serial + np.arange(self.size)[:, None]} | self.members
        kept = {name: rows if len(rows) == 1 else rows[~gone] for name, rows in members.items()}
        return _Batch(int((~gone).sum()), 0, kept)


class Start(NamedTuple):
    batches: tuple[_Batch, ...]
    total: int
    arrivals: int


class Particles:
    """`field` is a struct field whose first `count` cells are in use, and `bins` sorts them by `position`.

    Each of the `groups` names members that lie together in memory. One member is `serial`, which counts
    from 1 in the order of arrival. A kernel removes a particle by setting that to 0.

    With a `partition`, this rank holds the particles in its own cells, and copies of those within `reach`
    cells, which the member `is_ghost` marks. `total` counts every rank's own.
    """

    def __init__(
        self,
        groups: Sequence[dict[str, Any]],
        make_bins: Callable[..., sn.Bins],
        partition: Partition | None = None,
        reach: int = 0,
    ) -> None:
        self._partition = partition if partition and partition.size > 1 else None
        self.names = [name for group in groups for name in group]
        self._reach = reach if self._partition else 0
        self._groups = [*groups, {"is_ghost": sn.i32}] if self._reach else groups
        self._kind = sn.types.struct(**{name: kind for group in self._groups for name, kind in group.items()})
        self._make_bins = make_bins
        self._waiting: list[_Batch] = []
        self._added: list[_Batch] | None = []
        """The batches that have been admitted, until the particles change."""
        self._order: Array | None = None
        self.count = self.total = self.arrivals = self._sorts = 0
        self.to_sort: Any = sn.field(sn.i32, shape=())
        """The `count`, on the device."""
        self._allocate(1)
        self.is_sorted = False
        self.root: int | None = None
        """The one rank that `get` gives anything to, or None for all."""
        self.on_rebalance: Callable[[], None] = lambda: None

    def __getstate__(self) -> dict[str, Any]:
        """A copy's bins are empty."""
        return vars(self) | {"is_sorted": False}

    def _allocate(self, room: int) -> sn.Bins:
        field, builder = self._kind.field(), sn.FieldsBuilder()
        nodes = [builder.dense(sn.i, room) for _ in self._groups]
        for node, group in zip(nodes, self._groups, strict=True):
            node.place(*(getattr(field, name) for name in group))
        builder.finalize()
        if self.count:
            _copy(self.field, field, self.count)
        self.field: Any = field
        self.bins = self._make_bins(field.position, carry=nodes)
        return self.bins

    def _grow(self, needed: int) -> sn.Bins:
        may_grow_again = self.count > 0 or self._partition is not None
        return self._allocate(min(max(needed * (1 + may_grow_again), _LEAST_ROOM), _MOST))

    def _queue(self, size: int, first_serial: int, part: slice, members: dict[str, Any]) -> None:
        batch = {}
        for name, given in members.items():
            member = getattr(self.field, name)
            rows = np.reshape(given, (-1, getattr(member, "n", 1) * getattr(member, "m", 1)))
            batch[name] = np.array(rows if len(rows) == 1 else rows[part], member.dtype.numpy, order="C")
        self._waiting.append(_Batch(size, first_serial, batch))
        self.is_sorted = False

    def add(self, position: Array, **members: Any) -> range:
        """Members that are not given are zero. Gives the new particles' ids. Each rank keeps a share."""
        rank, ranks = (self._partition.rank, self._partition.size) if self._partition else (0, 1)
        if self.total + len(position) > _MOST * ranks:
            raise sn.ArgumentError("a solver holds at most 2**31 - 1 particles on each rank")
        first, stop = (len(position) * n // ranks for n in (rank, rank + 1))
        self._queue(
            stop - first, self.arrivals + first + 1, slice(first, stop), {"position": position, **members}
        )
        self.arrivals, self.total = self.arrivals + len(position), self.total + len(position)
        return range(self.arrivals - len(position), self.arrivals)

    def restore(self, members: dict[str, Array], total: int, arrivals: int) -> None:
        """Replaces the particles with these, which need not be in this rank's cells."""
        self._waiting, self._added, self.count, self._sorts = [], None, 0, 0
        self.total, self.arrivals = total, arrivals
        self._queue(len(members["serial"]), 0, slice(None), members)

    def start(self) -> Start:
        """All that `restart` needs. Before the first step that is little more than their positions."""
        if self._added is None:
            members = {name: self.own(name) for name in self.names}
            rows = {name: x.reshape(len(x), math.prod(x.shape[1:])) for name, x in members.items()}
            return Start((_Batch(len(rows["serial"]), 0, rows),), self.total, self.arrivals)
        return Start((*self._added, *self._waiting), self.total, self.arrivals)

    def restart(self, start: Start) -> None:
        self._waiting, self._added, self.count, self._sorts = list(start.batches), None, 0, 0
        self.total, self.arrivals, self.is_sorted = start.total, start.arrivals, False

    def _admitted(self, name: str) -> Array:
        """Ghosts too."""
        member = getattr(self.field, name)
        return np.asarray(member.to_numpy(lo=(0,), hi=(self.count,)))

    def positions(self) -> Array:
        """Of all that this rank holds, in no order. Those that wait go on waiting."""
        admitted = self._admitted("position") if self.count else np.empty((0, self.field.position.n))
        return np.concatenate([admitted, *(batch.positions for batch in self._waiting)])

    def extent(self) -> Array:
        """The low and the high corner of every rank's particles."""
        corners = extent(np.empty((0, self.field.position.n)))
        if self.count:
            _extent(self.field.position, self.count, corners)
        corners = joined(corners, *(extent(batch.positions) for batch in self._waiting))
        return joined(*self._partition.gather(corners)) if self._partition else corners

    def shift(self, offset: Array) -> None:
        """Moves them all. The sums are in double precision, so they are rounded only once."""
        self._waiting = [batch.shifted(offset) for batch in self._waiting]
        self._added = self._added and [batch.shifted(offset) for batch in self._added]
        if self.count:
            _shift(self.field.position, self.count, np.asarray(offset, float))
        self.is_sorted, self._sorts = False, 0

    def remove(self, are_gone: Callable[[Array], Array]) -> None:
        """Those whose positions the function picks."""
        before, admitted = sum(batch.size for batch in self._waiting), 0
        self._waiting = [batch.without(are_gone(batch.positions)) for batch in self._waiting]
        waiting = before - sum(batch.size for batch in self._waiting)
        if self.count and (gone := are_gone(self._admitted("position"))).any():
            self.field.serial.from_numpy(np.where(gone, 0, self._admitted("serial")), lo=(0,))
            admitted = int((gone & (self._admitted("is_ghost") == 0) if self._reach else gone).sum())
        if self._partition:
            waiting, admitted = self._partition.reduce([waiting, admitted]).tolist()
        self.total -= waiting + admitted
        if admitted:
            self._added = None
            self.sort(removing=True)

    def _admit(self) -> None:
        """Particles wait until they are needed, so that a scene's fields are made once, at its size."""
        if (needed := self.count + sum(batch.size for batch in self._waiting)) > self.field.shape[0]:
            self._grow(needed)
        while self._waiting:
            size, first_serial, members = self._waiting[0]
            _start(self.field, self._kind, self.count, size, first_serial)
            for name, rows in members.items():
                _store(getattr(self.field, name), self.count, size, rows)
            self.count += size
            batch = self._waiting.pop(0)
            if self._added is not None:
                self._added.append(batch)

    def _spread(self, partition: Partition) -> None:
        if self._sorts % _SORTS_A_CHECK == 0:
            most, mean = partition.reduce(self.count, "max"), partition.reduce(self.count) / partition.size
            if not self._sorts or most > _MOST_IMBALANCE * mean:
                self.bins.update(self.count, keep=self.field.serial)
                self.count = self.bins.count
                partition.rebalance(self.bins)
                self.on_rebalance()
        self._sorts += 1
        ghost = self.field.is_ghost if self._reach else None
        self.count = partition.migrate(self.bins, self.count, ghost=ghost, reach=self._reach, grow=self._grow)

    def sort(self, removing: bool = False) -> None:
        """For after the particles have moved, or new ones have been added."""
        if self._waiting:
            self._admit()
        if self._partition:
            self._spread(self._partition)
        self.to_sort[None] = self.count
        self.bins.update(self.to_sort, self.field.serial if removing else None)
        self.count, self.is_sorted, self._order = self.bins.count if removing else self.count, True, None

    def sorting(self, removing: bool = False) -> Calls:
        """The part of a sort that can be replayed. Call `catch_up` afterwards."""
        return [(self.bins.update, self.to_sort, self.field.serial if removing else None)]

    def catch_up(self, removed: int = 0) -> None:
        """For after steps, which may have reordered the particles, and marked some of this rank's to go."""
        self._order = self._added = None
        if self._partition:
            self.total -= self._partition.reduce(removed)
        else:
            self.count, self.total = self.count - removed, self.total - removed

    @sn.func
    def is_own(self, p: Any) -> Any:
        if sn.static(self._reach > 0):
            return self.field.is_ghost[p] == 0
        else:
            return True

    def own(self, name: str) -> Array:
        """One member of this rank's own particles, as they lie in memory."""
        if self._waiting:
            self.sort()
        found = self._admitted(name)
        return np.asarray(found[self._admitted("is_ghost") == 0] if self._reach else found)

    def gathered(self, rows: Array) -> Array:
        return (
            np.concatenate([rows[:0], *self._partition.gather(rows, self.root)]) if self._partition else rows
        )

    def get(self, name: str) -> Array:
        """One member of every particle, in the order of arrival."""
        found = self.gathered(self.own(name))
        if self._order is None or self._partition:
            self._order = np.argsort(self.gathered(self.own("serial")))
        return np.asarray(found[self._order])

    def put(self, name: str, values: Array) -> None:
        """The reverse of `get`."""
        rows = np.searchsorted(self.get("serial"), self._admitted("serial"))
        getattr(self.field, name).from_numpy(values[rows], lo=(0,))
        self._added = None
