"""A Z-order curve through the coarse blocks of space, cut into one stretch for each rank."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snodes.distributed.network import Network
from snodes.ir.nodes import Parameter
from snodes.ir.statements import parameter
from snodes.ir.types import i64
from snodes.ir.values import Value, cast, maximum, minimum, value
from snodes.parallel.bits import morton_share
from snodes.runtime.session import session

Array = NDArray[Any]
_KEY_BITS = 62


class Curve:
    """A key never falls as a coordinate rises, so a box's keys lie between those of its two corners."""

    def __init__(self, dimensions: int, block: int, network: Network) -> None:
        self.dimensions, self.block, self.network = dimensions, block, network
        self._bits = min(_KEY_BITS // dimensions, 32)
        self._limits = Parameter("first_key", i64), Parameter("stop_key", i64)
        self.cut(np.full(network.size - 1, 1 << _KEY_BITS))

    def cut(self, starts: Array) -> None:
        """Where each rank but the first starts."""
        self.starts = starts
        limits, device = [0, *starts.tolist(), 1 << _KEY_BITS][self.network.rank :], session()
        device.queue.settle_if_needed()
        for name, key in zip(self._limits, limits, strict=False):
            device.memory.settle(name, key)

    def key_along(self, axis: int, cell: Any) -> Any:
        """One axis's share of the key, of a kernel's value or of each entry of an array."""
        half = 1 << self._bits - 1
        if isinstance(cell, Value):
            x = minimum(maximum(cast(cell // self.block, i64) + half, 0), 2 * half - 1)
        else:
            x = np.clip(cell.astype(np.int64) // self.block + half, 0, 2 * half - 1)
        return morton_share(x, axis, self.dimensions, self._bits)

    def key(self, cell: Sequence[Any] | Array) -> Any:
        return sum(self.key_along(axis, x) for axis, x in enumerate(cell))

    def rank_of(self, keys: Array) -> Array:
        return np.searchsorted(self.starts, keys, side="right")

    def owners(self, cells: Array) -> Array:
        """The rank that owns each row."""
        return self.rank_of(self.key(cells.T))

    def is_own(self, cells: Array) -> Array:
        return np.asarray(self.owners(cells) == self.network.rank)

    def holds(self, low: Sequence[Value], high: Sequence[Value]) -> Value:
        """In a kernel: whether this rank owns every cell from one corner to the other, both included."""
        if self.network.size == 1:
            return value(True)
        first, stop = map(parameter, self._limits)
        return value((self.key(low) >= first) & (self.key(high) < stop))

    def balanced(self, cells: Array, weights: Array) -> Array:
        """Starts that share out all ranks' weights evenly. They bisect together, so none sees every block."""
        keys = self.key(cells.T)
        order = np.argsort(keys)
        keys, below = keys[order], np.concatenate([[0], np.cumsum(weights[order], dtype=np.int64)])

        def weight_below(starts: Array) -> Array:
            return np.asarray(self.network.reduce(below[np.searchsorted(keys, starts)], "sum"))

        total = int(self.network.reduce(below[-1], "sum"))
        if not total:
            return self.starts
        wanted, starts = (
            total * np.arange(1, self.network.size) / self.network.size,
            np.zeros_like(self.starts),
        )
        for bit in reversed(range(_KEY_BITS)):
            starts += (weight_below(starts + (1 << bit)) <= wanted) << bit
        return np.asarray(starts + (weight_below(starts + 1) - wanted < wanted - weight_below(starts)))
