"""Keeps a large pool's visiting order spatial, so that a stencil finds its neighbours' blocks in cache.

The order is a permutation of the first slots, by a counting sort on the low bits of their Z-order
codes. A loop checks each block for itself, so an old order is slower but never wrong.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from snodes.ir.builder import Builder
from snodes.ir.optimisations import applies
from snodes.ir.statements import Pointer, int32, serial
from snodes.ir.types import i32, i64
from snodes.ir.values import Value, cast, minimum, select
from snodes.layout.domains import IndexBox
from snodes.layout.level import Pool
from snodes.layout.pool import ORDERED, TALLY
from snodes.parallel.bits import morton_share
from snodes.parallel.sorting import scan
from snodes.passes.pipeline import plan_kernel
from snodes.runtime.forecast import Forecast
from snodes.runtime.program import Machine, Program

_RUN, _CODE_BITS = 32, 24


def _emit_sort(pool: Pool, least_bytes: int) -> None:
    """The counts follow the order in its workspace."""
    is_large = cast(pool.extent(), i64) * pool.block_bytes >= least_bytes
    blocks = select(is_large, pool.extent(), int32(0))
    mask = minimum(blocks, int32((1 << _CODE_BITS) - 1)) | (_RUN - 1)
    for bits in (1, 2, 4, 8, 16):
        mask |= mask >> bits
    counts, size = pool.order.start.at(blocks, 4), (cast(blocks, i64) + mask + 1) * 4

    def bucket(slot: Value) -> Pointer:
        origin = list(pool.origin(slot).values())
        bits = -(-_CODE_BITS // len(origin))
        shares = (morton_share(x & (1 << bits) - 1, axis, len(origin), bits) for axis, x in enumerate(origin))
        return counts.at(sum(shares) & mask, 4)

    @contextmanager
    def run_of_counts(run: Value) -> Iterator[list[tuple[Pointer, Value]]]:
        with serial(run * _RUN, run * _RUN + _RUN) as number:
            yield [(counts.at(number, 4), counts.at(number, 4).load(i32))]

    def start() -> None:
        pool.counter(ORDERED).store(int32(0))
        pool.order.ask_for(size)

    def finish() -> None:
        pool.counter(ORDERED).store(blocks)
        pool.counter(TALLY).store(int32(0))

    with IndexBox().and_once(select(pool.order.holds(size), mask + 1, int32(0)), start) as number:
        counts.at(number, 4).store(int32(0))
    with IndexBox().parallel([blocks]) as [number]:
        bucket(number + 1).atomic("add", int32(1))
    with IndexBox().parallel([(mask + 1) // _RUN]) as [run]:
        scan(
            partial(run_of_counts, run),
            partial(pool.counter(TALLY).atomic, "add"),
            lambda counter, first, _stop: counter.store(first),
        )
    with IndexBox().and_once(blocks, finish) as number:
        pool.order.start.at(bucket(number + 1).atomic("add", int32(1)), 4).store(number + 1)


class Ordering:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.sorters: dict[Pool, Program] = {}

    def sorter_if_due(self, pool: Pool, forecast: Forecast, visits: int = 1) -> Program | None:
        """For before launches that visit the pool."""
        schedule = self._machine.backend.schedule
        forecast.visits_until_sort[pool] -= visits
        is_due = pool in forecast.unsorted and forecast.visits_until_sort[pool] <= 0 and pool.level.axes
        if not applies("z_order", is_due and self._machine.memory.sizes[pool.data] >= schedule.ordered_bytes):
            return None
        forecast.unsorted.remove(pool)
        forecast.visits_until_sort[pool] = schedule.visits_between_sorts
        if pool not in self.sorters:
            with Builder() as builder:
                _emit_sort(pool, schedule.ordered_bytes)
            launches = plan_kernel(builder.body, schedule)
            self.sorters[pool] = Program(self._machine, "sort blocks", launches)
        return self.sorters[pool]
