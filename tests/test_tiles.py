"""Each rule under which an access may go through a tile or lose its atomic, with a kernel that breaks it."""

import itertools

import numpy as np
import pytest
from helpers import cells, every_grid, nonzero, raises_by_sync

import snodes as sn
from snodes.ir.optimisations import Optimisations

pytestmark = pytest.mark.usefixtures("arch")


def blocked(*fields, **options):
    top = sn.root.pointer(sn.ij, 6)
    top.dense(sn.ij, 8).place(*fields, **options)
    return top


def particles(grid=None, count=3000):
    """Points in the cells from 8 to 23, their bins, and how many are in each cell."""
    points = np.random.default_rng(0).uniform(8, 24, (count, 2)).astype(np.float32)
    x = sn.Vector.field(2, sn.f32, shape=count)
    x.from_numpy(points)
    bins = sn.Bins(x, 1.0, grid=grid)
    bins.update()
    return bins, np.histogram2d(*points.T, bins=np.arange(49))[0]


@every_grid
def test_a_stencil_agrees_with_numpy_at_block_and_domain_edges(grid):
    a, b = sn.field(sn.i32), sn.field(sn.i32, shape=(24, 24))
    grid().place(a)
    values = np.random.default_rng(0).integers(1, 99, (24, 24))
    values[4:16, 8:12] = 0
    a.from_numpy(values, lo=(0, 0))

    @sn.kernel
    def run():
        for i, j in a:
            b[i, j] = (
                a[i - 1, j] + 2 * a[i + 2, j - 1] + 3 * a[i, j + 1] + 5 * a[i - 3, j - 3] + 7 * a[i + 11, j]
            )

    run()
    p = np.pad(values, 12)
    terms = [(-1, 0, 1), (2, -1, 2), (0, 1, 3), (-3, -3, 5), (11, 0, 7)]
    expected = sum(weight * p[12 + i : 36 + i, 12 + j : 36 + j] for i, j, weight in terms)
    assert all(b[at] == expected[at] for at in cells(a))


@pytest.mark.core
@pytest.mark.parametrize(("leaf", "low", "high"), [((4, 4, 4), -1, 1), ((3, 4, 5), 0, 1), ((8, 2, 2), -2, 0)])
def test_a_box_of_neighbours_agrees_with_numpy(arch, leaf, low, high):
    a, b, shape = sn.Vector.field(2, sn.i32), sn.field(sn.i32), tuple(2 * size for size in leaf)
    sn.root.pointer(sn.ijk, 2).dense(sn.ijk, leaf).place(a, b, offset=(-3, 0, 1))
    values = np.random.default_rng(0).integers(1, 99, (*shape, 2))
    a.from_numpy(values)
    steps = list(itertools.product(range(low, high + 1), repeat=3))

    @sn.kernel
    def run():
        for at in sn.grouped(a):
            b[at] = sum([n * a[at + sn.Vector(step)].sum() for n, step in enumerate(steps, 1)])

    run()
    padded, inside = np.pad(values.sum(-1), 2), (slice(2, -2),) * 3
    expected = sum(n * np.roll(padded, np.negative(step), (0, 1, 2)) for n, step in enumerate(steps, 1))
    assert np.array_equal(b.to_numpy(), expected[inside])
    assert ("columns" in Optimisations.current.applied) == (arch != "cpu")


def test_legal_accesses_do_use_tiles():
    a, b = sn.field(sn.f32), sn.field(sn.f32)
    blocked(a, b)
    bins, _ = particles(a)

    @sn.kernel
    def run():
        for _, c in bins:
            for d in sn.grouped(sn.ndrange(2, 2)):
                a[c + d] += b[c - d]

    assert "accumulates into a 9x9 tile" in run.explain()
    assert "gathers from a 9x9 tile" in run.explain()


def test_an_update_whose_result_is_used_is_not_accumulated():
    a = sn.field(sn.i32)
    blocked(a)
    bins, counts = particles(a)

    @sn.kernel
    def run() -> int:
        total = 0
        for _, c in bins:
            total += sn.atomic_add(a[c + 1], 1)
        return total

    assert run() == (counts * (counts - 1) / 2).sum()


def test_a_field_that_is_also_read_is_neither_accumulated_nor_gathered():
    a = sn.field(sn.i32)
    blocked(a)
    bins, counts = particles(a)

    @sn.kernel
    def run() -> int:
        unseen = 0
        for _, c in bins:
            before = a[c + 1]
            a[c + 1] += 1
            unseen += a[c + 1] <= before
        return unseen

    assert run() == 0
    assert np.array_equal(a.to_numpy()[1:, 1:], counts[:-1, :-1])


def test_a_field_with_another_atomic_is_not_accumulated():
    a = sn.field(sn.i32)
    blocked(a)
    bins, counts = particles(a, count=1)

    @sn.kernel
    def run():
        for _, c in bins:
            a[c] += 3
            a[c] *= 2

    run()
    assert np.array_equal(a.to_numpy(), 6 * counts)


def test_a_flush_activates_what_was_touched_whatever_its_value():
    a = sn.field(sn.f32)
    sn.root.pointer(sn.ij, 6).bitmasked(sn.ij, 8).place(a)
    bins, counts = particles(a, count=9)

    @sn.kernel
    def run():
        for _, c in bins:
            for d in sn.static([(0, 0), (0, 2), (1, -1)]):
                a[c + d] += 0.0
            if c.x % 2 == 0:
                a[c.x - 2, c.y] += 1.0
                a[c.x - 2, c.y] -= 1.0

    run()
    offsets = [(0, 0), (0, 2), (1, -1), (-2, 0)]
    touched = {(i + di, j + dj) for i, j in np.argwhere(counts).tolist() for di, dj in offsets[: 4 - i % 2]}
    assert cells(a) == dict.fromkeys(touched, 0)


def test_a_block_that_was_missing_is_found_again_after_a_write():
    a, b, seen = sn.field(sn.i32), sn.field(sn.i32), sn.field(sn.i32, shape=())
    blocked(a, b)
    a[15, 15] = 1

    @sn.kernel
    def run():
        for i, j in a:
            if a[i, j] == 1:
                before = b[i + 1, j] + b[i, j + 1] + b[i + 1, j + 1]
                b[i + 1, j] = 5
                seen[None] = before + b[i + 1, j]

    run()
    assert (seen[None], nonzero(b), b[40, 40]) == (5, {(16, 15): 5}, 0)


def test_nothing_is_hoisted_where_the_task_deactivates():
    a, seen = sn.field(sn.i32), sn.field(sn.i32, shape=2)
    top = blocked(a)
    a[15, 15], a[16, 15] = 1, 7

    @sn.kernel
    def run():
        for i, j in a:
            if i == j == 15:
                seen[0] = a[i + 1, j] + a[i, j + 1] + a[i - 1, j]
                sn.deactivate(top, [2, 1])
                seen[1] = a[i + 1, j] + 100

    run()
    assert seen.to_numpy().tolist() == [7, 100]


@pytest.mark.large
def test_an_atomic_at_the_own_index_stays_one_if_another_access_can_meet_it():
    a = sn.field(sn.i32, shape=200_000)

    @sn.kernel
    def run():
        for n in a:
            a[n] += 1
            a[(n + 100_000) % 200_000] += 1
            a[n // 2 * 2] += 1

    run()
    assert a.to_numpy().tolist() == [4, 2] * 100_000


@pytest.mark.large
def test_a_bins_cell_is_never_a_threads_own():
    a = sn.field(sn.i32, shape=(48, 48))
    bins, counts = particles(count=50_000)

    @sn.kernel
    def run() -> int:
        total = 0
        for _, c in bins:
            total += sn.atomic_add(a[c], 1) >= 0
        return total

    assert run() == 50_000
    assert np.array_equal(a.to_numpy(), counts)


def test_a_struct_for_can_scatter_through_a_tile():
    a, b = sn.field(sn.i32), sn.field(sn.i32)
    blocked(a)
    blocked(b, offset=(-3, -3))
    values = np.zeros((48, 48), int)
    values[8:24, 16:40] = np.random.default_rng(0).integers(1, 9, (16, 24))
    a.from_numpy(values)

    @sn.kernel
    def run():
        for i, j in a:
            for di, dj in sn.static([(0, 0), (-1, 0), (1, 2)]):
                b[i + di, j + dj] += a[i, j]

    run()
    assert np.array_equal(b.to_numpy(), sum(np.roll(values, d, (0, 1)) for d in [(3, 3), (2, 3), (4, 5)]))


def test_a_tiled_write_out_of_range_is_an_error_and_the_rest_is_kept():
    a = sn.field(sn.i32, shape=(24, 24))
    bins, counts = particles(a)

    @sn.kernel
    def run():
        for _, c in bins:
            a[c.x + 1, c.y] += 1

    with raises_by_sync(sn.OutOfRangeError, r"index \[24, "):
        run()
    assert np.array_equal(a.to_numpy()[1:], counts[:23, :24])


def test_explain_says_why_an_access_has_no_tile_and_every_text_can_be_printed():
    a, b = sn.field(sn.f32), sn.field(sn.f32)
    blocked(a, b)

    @sn.kernel
    def run(scale: float):
        for i, j in a:
            a[i, j] = a[i + 1, j] + b[2 * i, j] * scale

    said = run.explain(1.0)
    assert "a parallel loop over the cells of pointer[6, 6] > dense[8, 8]" in said
    assert "read `a[i + 1, j]`: walks the tree; no tile, because the loop also writes the field" in said
    assert (
        "read `b[2 * i, j]`: walks the tree; no tile, because its index is not the loop's cell plus" in said
    )
    assert "write `a[i, j]`: the loop's own cell" in said
    run(1.0)
    assert (
        "lanes(" in run.source() and "<8 x float>" in run.source("llvm") and "__global__" in run.source("hip")
    )


@pytest.mark.parametrize("spreads", [False, True])
@pytest.mark.large
def test_a_stencil_over_a_pool_large_enough_to_be_sorted_visits_each_block_once(spreads):
    a, b = sn.field(sn.i32), sn.field(sn.i32)
    top = sn.root.pointer(sn.ijk, 64)
    top.dense(sn.ijk, 8).place(a, b)

    @sn.kernel
    def fill(blocks: int):
        for n in range(blocks):
            at = n * 7919 % 32**3
            a[16 * (at // 1024), 16 * (at // 32 % 32), 16 * (at % 32) + 6] = 1

    @sn.kernel
    def run() -> int:
        total = 0
        for i, j, k in a:
            found = a[i, j, k] + a[i, j, k - 1] + a[i + 1, j, k]
            total += found
            if spreads and found > 0:
                b[i, j + 8, k] += 1
        return total

    for blocks in (20_000, 30_000, 9):
        if blocks == 9:
            top.deactivate_all()
        fill(blocks)
        assert run() == run() == 2 * blocks
        assert top.active_count() == blocks * (1 + spreads)


@pytest.mark.core
@pytest.mark.parametrize("passive", [False, True])
def test_a_write_to_a_bitmasked_sibling_activates_in_the_loops_own_block(passive):
    a, b, seen = sn.field(sn.i32), sn.field(sn.i32), sn.field(sn.i32, shape=(48, 48))
    top = sn.root.pointer(sn.ij, 6)
    top.bitmasked(sn.ij, 8).place(a)
    (leaf := top.bitmasked(sn.ij, 8)).place(b)
    a[1, 2], a[1, 3], a[20, 30], a[40, 7], b[1, 3] = 1, 2, 3, -1, 10

    @sn.kernel
    def run():
        if sn.static(passive):
            sn.no_activate(leaf)
        for i, j in a:
            before = sn.is_active(leaf, [i, j])
            if a[i, j] > 0:
                b[i, j] += a[i, j]
            seen[i, j] = 1 + 2 * before + 4 * sn.is_active(leaf, [i, j])

    run()
    assert cells(b) == ({(1, 3): 12} if passive else {(1, 2): 1, (1, 3): 12, (20, 30): 3})
    assert [seen[1, 2], seen[1, 3], seen[40, 7]] == [1 if passive else 5, 7, 1]
    assert "walks the tree" not in run.explain()
