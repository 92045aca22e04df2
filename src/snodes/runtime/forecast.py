"""What the host knows about the pools, as they will be once every queued launch has run."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping

from snodes.layout.buffers import Buffer
from snodes.layout.level import Pool
from snodes.passes.launches import Launch


class Forecast:
    def __init__(self) -> None:
        self.occupancy: dict[Pool, float] = {}
        """An upper bound on the blocks, or the keys, in use. There is none for a pool that is missing."""
        self.seen: dict[Pool, int] = {}
        """How many were in use when that was last known exactly."""
        self.blank: set[Buffer] = set()
        """The buffers that hold only zeros."""
        self.unsorted: set[Pool] = set()
        """The pools that have taken blocks since their visiting order was made."""
        self.visits_until_sort: defaultdict[Pool, float] = defaultdict(float)

    def bound(self, pool: Pool) -> float:
        return self.occupancy.get(pool, math.inf)

    def know(self, pool: Pool, occupancy: int) -> None:
        self.occupancy[pool] = self.seen[pool] = occupancy

    def follow(self, launch: Launch, demand: Mapping[Pool, float] | None = None) -> None:
        self.blank -= launch.writes
        if demand:
            for pool, blocks in demand.items():
                self.occupancy[pool] = self.occupancy.get(pool, math.inf) + blocks
            self.unsorted.update(demand)
        if launch.blanks:
            self.blank |= launch.blanks
            for pool in launch.frees:
                self.know(pool, 0)
                self.visits_until_sort[pool] = 0

    def forget(self) -> None:
        """For when launches were skipped, or have run out of the host's sight."""
        self.occupancy.clear()
        self.blank.clear()

    def drop(self, pool: Pool) -> None:
        for table in (self.occupancy, self.seen, self.visits_until_sort):
            table.pop(pool, None)
        self.unsorted.discard(pool)
