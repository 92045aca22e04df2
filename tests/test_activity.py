import itertools

import numpy as np
import pytest
from helpers import blocks_taken, cells, every_grid, nonzero, starve_pools

import snodes as sn
from amd import device
from snodes.layout import pool
from snodes.runtime.session import session

pytestmark = pytest.mark.usefixtures("arch")


def sparse_node(leaf):
    """The lowest node whose cells can be deactivated."""
    return leaf if leaf._level.sparse else leaf.parent()


@every_grid
def test_reading_gives_zero_and_never_activates(grid):
    x = sn.field(sn.i32)
    leaf = grid().place(x)

    @sn.kernel
    def total() -> int:
        found = 0
        for i, j in sn.ndrange(24, 24):
            found += x[i, j]
        return found

    assert (total(), x[5, 5], leaf.active_count()) == (0, 0, 0)


@every_grid
def test_storing_or_adding_zero_activates(grid):
    x = sn.field(sn.i32)
    leaf = grid().place(x)

    @sn.kernel
    def touch():
        x[1, 1] = 0
        x[22, 13] += 0

    touch()
    assert [sn.is_active(leaf, at) for at in ([1, 1], [22, 13], [12, 12])] == [True, True, False]


@pytest.mark.core
@every_grid
def test_many_threads_activating_the_same_cells_keep_every_write_and_take_each_block_once(grid):
    x = sn.field(sn.i32)
    leaf = grid().place(x)
    top, crowd = leaf.parent(len(leaf._level.path) - 1), 7 if device.current else 300

    @sn.kernel
    def splat():
        for n in range(576 * crowd):
            x[n // 7 % 24, n // 168 % 24] += 1

    n = np.arange(576 * crowd)
    expected = np.bincount(n // 7 % 24 * 24 + n // 168 % 24).reshape(24, 24)
    for _ in range(4):
        top.deactivate_all()
        splat()
        assert np.array_equal(x.to_numpy(lo=(0, 0), hi=(24, 24)), expected)
        for node in map(leaf.parent, range(len(leaf._level.path))):
            if node._level.pooled:
                assert blocks_taken(node) == node.active_count()


def test_activate_reaches_the_ancestors_and_an_emptied_parent_stays():
    top = sn.root.pointer(sn.i, 4)
    middle = top.bitmasked(sn.i, 4)
    low = middle.pointer(sn.i, 4).place(sn.field(sn.i32))
    sn.activate(low, 37)
    assert [sn.is_active(*each) for each in ((top, 2), (middle, 9), (low, 37), (low, 36))] == [1, 1, 1, 0]
    sn.deactivate(low, 37)
    assert [sn.is_active(*each) for each in ((top, 2), (middle, 9), (low, 37))] == [1, 1, 0]


@pytest.mark.parametrize("kind", ["pointer", "bitmasked"])
def test_deactivating_zeroes_and_frees_everything_below(kind):
    x, items = sn.field(sn.i32), sn.field(sn.i32)
    top = getattr(sn.root, kind)(sn.i, 3)
    below = top.pointer(sn.i, 5)
    below.bitmasked(sn.i, 2).place(x)
    chunks = top.dynamic(sn.j, 100).place(items)
    x[12], x[19], x[20], items[1, 70] = 1, 2, 3, 4
    sn.deactivate(top, 1)
    assert (blocks_taken(below), blocks_taken(chunks)) == (1, 0)
    x[13] = 5
    assert (cells(x), items[1].length(), x[12]) == ({(13,): 5, (20,): 3}, 0, 0)


@pytest.mark.parametrize("kind", ["pointer", "hash", "dynamic"])
@pytest.mark.parametrize(("cells_a_block", "freed"), [(8, 3), (8, 40), (128, 5), (8192, 2)])
def test_freed_blocks_come_back_empty_whether_few_or_many_were_unlinked(
    monkeypatch, kind, cells_a_block, freed
):
    monkeypatch.setattr(pool, "_MOST_SUSPECTS", 16)
    x, count = sn.field(sn.i32), freed + 4
    if kind == "dynamic":
        node = pooled = sn.root.dense(sn.i, 64).dynamic(sn.j, cells_a_block, cells_a_block).place(x)
    else:
        node = pooled = sn.root.hash(sn.i) if kind == "hash" else sn.root.pointer(sn.i, 64)
        node.dense(sn.j, cells_a_block).place(x)

    @sn.kernel
    def fill(first: int):
        for n, item in sn.ndrange(count, (first, cells_a_block)):
            x[n, item] = 1

    @sn.kernel
    def free():
        for n in range(2 * freed):
            sn.deactivate(node, n // 2 + 2)

    fill(0)
    free()
    assert blocks_taken(pooled) == 4
    fill(cells_a_block - 1)
    sums = x.to_numpy(lo=(0, 0), hi=(count, cells_a_block)).sum(axis=1)
    assert sums.tolist() == [cells_a_block] * 2 + [1] * freed + [cells_a_block] * 2
    assert blocks_taken(pooled) == count


def test_only_the_blocks_that_were_unlinked_are_examined():
    x, node = sn.field(sn.i32), sn.root.pointer(sn.i, 4).pointer(sn.i, 16)
    node.dense(sn.i, 4).place(x)
    x.from_numpy(np.ones(256, np.int32))
    sn.deactivate(node, 9)
    assert blocks_taken(node) == 63
    counters = np.empty(pool._TO_EXAMINE + 1, np.int32)
    session().backend.download(session().memory.address(node._level.pool.headers), counters)
    assert counters[-1] == 1


@every_grid
def test_a_thread_sees_its_own_deactivation_even_at_the_loops_index(grid):
    x, seen = sn.field(sn.i32), sn.field(sn.i32, shape=())
    leaf = grid().place(x)
    node = sparse_node(leaf)
    x[8, 12] = 7

    @sn.kernel
    def cycle():
        for i, j in x:
            if x[i, j] == 7:
                sn.deactivate(node, sn.rescale_index(x, node, [i, j]))
                seen[None] = x[i, j] + 100
                x[i, j] += 3

    cycle()
    assert (seen[None], nonzero(x)) == (100, {(8, 12): 3})


@every_grid
def test_no_activate_drops_writes_for_good(grid):
    x = sn.field(sn.i32)
    node = sparse_node(grid().place(x))
    x[0, 0] = 1

    @sn.kernel
    def write():
        sn.no_activate(node)
        x[0, 0] += 1
        x[20, 20] = 5

    write()
    assert x[20, 20] == x[13, 13] == 0
    sn.activate(node, sn.rescale_index(x, node, [20, 20]))
    assert nonzero(x) == {(0, 0): 2}


@every_grid
def test_bulk_clears(grid):
    x, dense = sn.field(sn.i32), sn.field(sn.i32, shape=1)
    node = sparse_node(grid().place(x))
    dense[0] = 6
    for clear in (node.deactivate_all, sn.deactivate_all_snodes):
        x[3, 20], x[17, 2] = 1, 2
        clear()
        assert cells(x) == {}
        x[3, 21] = 3
        assert (nonzero(x), dense[0]) == ({(3, 21): 3}, 6)


@every_grid
def test_dilate_adds_exactly_the_cells_within_reach(grid):
    node = sparse_node(grid().place(sn.field(sn.i32)))
    sn.activate(node, [0, 3])
    node.dilate(2)
    rows = range(-2 if node.shape is None else 0, 3)
    assert node.active_count() == len(rows) * 5
    assert all(sn.is_active(node, at) for at in itertools.product(rows, range(1, 6)))


@every_grid
def test_prune_judges_by_bits(grid):
    x = sn.field(sn.f32)
    node = sparse_node(grid().place(x))
    x[0, 0], x[10, 10], x[20, 20] = 0.0, -0.0, 1.0
    node.prune()
    assert [sn.is_active(x, [n, n]) for n in (0, 10, 20)] == [False, True, True]


def test_prune_looks_at_every_field_and_list_below():
    a, b, items = (sn.field(sn.i32) for _ in range(3))
    top = sn.root.pointer(sn.i, 5).place(a)
    top.pointer(sn.i, 3).place(b, offset=-4)
    top.dynamic(sn.j, 8).place(items)
    a[0], b[0], b[3], a[4] = 1, 1, 0, 0
    items[3].append(0)
    top.prune()
    assert [sn.is_active(top, n) for n in range(5)] == [1, 1, 0, 1, 0]


def test_sparse_grid_and_usage():
    grid = sn.sparse.grid({"mass": sn.f32, "v": sn.math.vec2}, shape=(4, 5))
    grid[1, 1].mass = 2
    assert (sn.sparse.usage(grid), grid.mass[1, 1]) == (0.05, 2)


def test_a_dense_cell_cannot_be_deactivated():
    node = sn.root.pointer(sn.i, 2).dense(sn.i, 2).place(sn.field(sn.i32))
    with pytest.raises(sn.LayoutError, match="dense"):
        sn.deactivate(node, 0)


@pytest.mark.core
@pytest.mark.parametrize("is_starved", [False, True])
def test_a_band_moves_by_writing_ahead_and_deactivating_behind(is_starved, monkeypatch):
    if is_starved:
        starve_pools(monkeypatch)
    age = sn.field(sn.i32)
    band = sn.root.pointer(sn.ij, 8).bitmasked(sn.ij, 5).place(age)
    for i, j in np.ndindex(40, 3):
        age[i, j] = 1

    @sn.kernel
    def advance(now: int):
        for i, j in age:
            if j == now + 2:
                age[i, j + 1] = now + 2
            elif j == now:
                sn.deactivate(band, [i, j])

    for now in range(20):
        advance(now)
    assert cells(age) == {(i, j): j - 1 for i in range(40) for j in (20, 21, 22)}
    assert age.to_numpy().sum() == 40 * 60 and "postponed" in advance.explain()


@pytest.mark.parametrize("size", [4, 40])
def test_a_loop_deactivates_its_own_cell_and_no_other(size):
    x, y = sn.field(sn.i32), sn.field(sn.i32)
    block = sn.root.pointer(sn.i, 3)
    block.dense(sn.i, 2 * size).place(y)
    node = block.dense(sn.i, 2).bitmasked(sn.i, size).place(x, offset=-7)
    x.from_numpy(np.arange(1, 6 * size + 1))

    @sn.kernel
    def thin(step: sn.template()):
        for i in x:
            if (i + 7) % 4 == 0:
                sn.deactivate(node, i + 7 + step)

    thin(1), thin(0)
    assert cells(x) == {(n - 7,): n + 1 for n in range(6 * size) if n % 4 > 1}
    assert "postponed" in thin.explain(0) and not y.to_numpy().any()


def test_deactivations_are_not_lost_when_a_loop_outgrows_its_pool_and_fails(monkeypatch):
    starve_pools(monkeypatch)
    x = sn.field(sn.i32)
    node = sn.root.pointer(sn.i, 64).bitmasked(sn.i, 8).place(x)
    x[0] = x[1] = 1

    @sn.kernel
    def run(stop: int, gone: int):
        for n in range(1, stop):
            x[8 * n] = 2
            sn.deactivate(node, gone)

    with pytest.raises(sn.OutOfRangeError):
        run(65, 0)
        sn.sync()
    assert not sn.is_active(node, 0)
    x[0] = 3
    run(2, 1)
    assert cells(x) == {(0,): 3} | {(8 * n,): 2 for n in range(1, 64)}


@pytest.mark.parametrize("leaf", [1, 3])
def test_a_cell_is_marked_in_a_block_that_the_same_loop_has_just_taken(leaf):
    x = sn.field(sn.i32)
    sn.root.pointer(sn.i, 4).bitmasked(sn.i, 4).dense(sn.i, leaf).place(x)

    @sn.kernel
    def run(start: int):
        for n in range(64):
            if n % 2 == 0:
                sn.atomic_xor(x[start], n + 1)
            if n > 40:
                x[start + leaf] += sn.atomic_add(x[start + 2 * leaf], 0) + 1

    run(0)
    assert nonzero(x) == {(leaf,): 23}
    assert [n for n in range(16) if sn.is_active(x.snode, n * leaf)] == [0, 1, 2]
