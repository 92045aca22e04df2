"""Keeps a large pool's visiting order spatial, so that a stencil finds its neighbours' blocks in cache.

The order is a permutation of the first slots, by a counting sort on the low bits of their Z-order
codes. A loop checks each block for itself, so an old order is slower but never wrong.
"""

from __future__ import annotations

from snodes.frontend.context import Compilation
from snodes.frontend.references import Local
from snodes.ir.nodes import Parameter
from snodes.ir.statements import Pointer, Variable, int32, parameter, serial
from snodes.ir.types import i32
from snodes.ir.values import Value
from snodes.layout.domains import Box
from snodes.layout.pool import Pool
from snodes.passes.pipeline import plan_kernel
from snodes.runtime import pools
from snodes.runtime.program import Program
from snodes.runtime.session import Session

_LEAST_BYTES = 32 << 20
"""A smaller pool stays in cache whatever its order."""
_LOOPS_BETWEEN_SORTS = 16
_RUN, _CODE_BITS = 32, 24


def _bucket(pool: Pool, slot: Value, buckets: Value) -> Pointer:
    origin, code = list(pool.origin(slot).values())[::-1], int32(0)
    for bit in range(_CODE_BITS):
        code |= (origin[bit % len(origin)] >> bit // len(origin) & 1) << bit
    return pool.order.start.at(parameter(pool.ordered) + (code & buckets - 1), 4)


def _program(session: Session, pool: Pool) -> Program:
    """The counts follow the order in its buffer."""
    size = Parameter("buckets", i32)
    blocks, buckets = parameter(pool.ordered), parameter(size)
    with Compilation(debug=False) as builder:
        counts, cursor = pool.order.start.at(blocks, 4), Local(int32(0))
        with Box().parallel([blocks]) as [number]:
            _bucket(pool, number + 1, buckets).atomic("add", int32(1))
        with Box().parallel([buckets // _RUN]) as [run]:
            total = Variable(int32(0))
            with serial(run * _RUN, run * _RUN + _RUN) as bucket:
                total.set(total + counts.at(bucket, 4).load(i32))
            total.set(cursor.modify("add", total))
            with serial(run * _RUN, run * _RUN + _RUN) as bucket:
                count = counts.at(bucket, 4).load(i32)
                counts.at(bucket, 4).store(total.get())
                total.set(total + count)
        with Box().parallel([blocks]) as [number]:
            place = _bucket(pool, number + 1, buckets).atomic("add", int32(1))
            pool.order.start.at(place, 4).store(number + 1)
    return Program("sort blocks", plan_kernel(builder.body, session.backend.target), [size])


def keep_ordered(session: Session, pool: Pool) -> None:
    pool.loops_until_sort -= 1
    if not pool.has_changed or pool.loops_until_sort > 0 or pool.data.size < _LEAST_BYTES:
        return
    session.sync()
    blocks = pools.extent(pool, pools.read_counters(session, pool.counters)[pool.number])
    pool.has_changed, pool.loops_until_sort = False, _LOOPS_BETWEEN_SORTS
    if blocks * pool.block_bytes < _LEAST_BYTES or not pool.level.axes:
        return
    session.optimisations.applied.add("z_order")
    programs, buckets = pool.level.layout.programs, min(max(1 << blocks.bit_length(), _RUN), 1 << _CODE_BITS)
    if pool not in programs:
        programs[pool] = _program(session, pool).run
    pools.forget_order(session, pool)
    session.memory.allocate(pool.order, 4 * (blocks + buckets))
    pool.ordered.value, pool.loops_until_sort = blocks, _LOOPS_BETWEEN_SORTS
    programs[pool]([buckets])
