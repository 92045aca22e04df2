import gc

import numpy as np
import pytest
from helpers import blocks_taken, nonzero, raises_by_sync

import snodes as sn
from snodes.ir.optimisations import Optimisations
from snodes.runtime.session import session

pytestmark = pytest.mark.usefixtures("arch")
ROOMY = 1 << 32
"""With any limit, the CPU's pools start small and grow as a GPU's do."""


def capacity(node):
    return session().pools.capacity(node._level.region)


@pytest.mark.parametrize("root", ["pointer", "hash"])
@pytest.mark.large
def test_one_launch_that_needs_a_hundred_times_the_pool_keeps_every_write_once(init, root):
    init(memory_limit=ROOMY)
    x, items = sn.field(sn.i32), sn.field(sn.i32)
    top = sn.root.hash(sn.i) if root == "hash" else sn.root.pointer(sn.i, 2**10).pointer(sn.i, 2**10)
    top.dense(sn.i, 4).place(x)
    log = sn.root.dynamic(sn.i, 2**30, 8).place(items)
    x[1] = 9
    count = 101 * capacity(top)
    calls = sn.field(sn.i32, shape=count)

    @sn.kernel
    def spread(outside: sn.types.ndarray()) -> int:
        total = 0
        for n in calls:
            calls[n] += 1
            outside[n % 3] += 1
            x[4 * n] += n + x[4 * n + 2]
            items[()].append(n)
            total += 1
        return total

    assert (
        spread(outside := np.zeros(3, np.int32))
        == count
        == outside.sum()
        == sn.length(log)
        == blocks_taken(top)
    )
    assert (calls.to_numpy() == 1).all() and x[1] == 9
    assert np.array_equal(x.to_numpy(lo=[0], hi=[4 * count])[::4], np.arange(count))
    assert np.array_equal(np.sort(items.to_coo()[1]), np.arange(count))


def test_past_the_limit_raises_and_the_tree_is_usable(init):
    init(memory_limit=1 << 20)
    x = sn.field(sn.i32)
    top = sn.root.pointer(sn.i, 2**16)
    top.dense(sn.i, 256).place(x)
    x[5] = 1

    @sn.kernel
    def spread(blocks: int):
        for n in range(blocks):
            x[256 * n] += 1

    with raises_by_sync(MemoryError, r"(?s)in spread: no memory for \[\d+\].*capacity=.*x\[256 \* n\]"):
        spread(2000)
    assert nonzero(x) == {(5,): 1}
    spread(900)
    assert len(nonzero(x)) == 901
    assert session().memory.pool_bytes <= 1 << 20


@pytest.mark.large
def test_capacity_reserves_ahead(init):
    init(memory_limit=1 << 24)
    node = sn.root.pointer(sn.i, 10**6, capacity=50_000).place(x := sn.field(sn.i32))
    x[0] = 1
    assert capacity(node) == 50_000
    sn.root.pointer(sn.i, 10**6, capacity=10**6).place(y := sn.field(sn.i32))
    with pytest.raises(MemoryError, match="capacity=1000000"):
        y[0] = 1


@pytest.mark.parametrize("root", ["pointer", "hash"])
@pytest.mark.large
def test_cycling_an_upper_cell_reuses_its_blocks(init, root):
    init(memory_limit=ROOMY)
    x = sn.field(sn.i32)
    top = sn.root.hash(sn.i) if root == "hash" else sn.root.pointer(sn.i, 10_000)
    low = top.pointer(sn.i, 16)
    low.dense(sn.i, 8).place(x)

    @sn.kernel
    def cycle(cell: int) -> int:
        total = 0
        for n in range(128):
            total += sn.atomic_add(x[128 * cell + n], 1)
        sn.deactivate(top, cell)
        return total

    assert cycle(0) == 0
    before = session().memory.pool_bytes
    assert not any(cycle(n) for n in range(6000 if root == "hash" else 2000))
    assert (blocks_taken(top), blocks_taken(low), session().memory.pool_bytes) == (0, 0, before)


@pytest.mark.long
def test_building_filling_and_destroying_leaves_nothing_behind(monkeypatch):
    backend, live = session().backend, set()
    allocate, free = backend.allocate, backend.free
    monkeypatch.setattr(backend, "allocate", lambda size: live.add(address := allocate(size)) or address)
    monkeypatch.setattr(backend, "free", lambda address: live.discard(address) or free(address))

    @sn.kernel
    def fill(x: sn.template()):
        for n in range(64):
            x[n] = n

    def cycle():
        x, builder = sn.field(sn.i32), sn.FieldsBuilder()
        builder.pointer(sn.i, 8).dense(sn.i, 8).place(x)
        tree = builder.finalize()
        fill(x)
        tree.destroy()

    def footprint(cycles):
        for _ in range(cycles):
            cycle()
        gc.collect()
        return len(live), len(fill._versions), len(gc.get_objects())

    before, after = footprint(5), footprint(40)
    assert after[:2] == before[:2] and after[2] - before[2] < 40


def test_one_task_may_deactivate_and_activate_a_cell_any_number_of_times():
    node = sn.root.pointer(sn.i, 1).place(x := sn.field(sn.i32))

    @sn.kernel
    def flicker(times: int):
        sn.loop_config(serialize=True)
        for n in range(times):
            sn.deactivate(node, 0)
            x[0] += n

    flicker(500)
    assert (x[0], blocks_taken(node)) == (499, 1)


def test_a_new_ndarray_is_zeros_and_its_own_whatever_was_dropped_before():
    for size in (5000, 4500, 5000, 100, 5000):
        kept, dropped = sn.ndarray(sn.i32, size), sn.ndarray(sn.i32, size)
        assert not kept.to_numpy().any() and not dropped.to_numpy().any()
        kept.fill(1), dropped.fill(2)
        del dropped
        sn.ndarray(sn.i32, size).fill(3)
        assert (kept.to_numpy() == 1).all()
    assert "recycling" in Optimisations.current.applied
