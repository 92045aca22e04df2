"""Programs whose result an optimisation could change, and the setting that switches optimisations off."""

import numpy as np
import pytest
from helpers import cells

import snodes as sn
from snodes.ir.optimisations import NAMES, Optimisations

pytestmark = pytest.mark.usefixtures("arch")


def smoothed():
    a, b = sn.field(sn.f32), sn.field(sn.f32)
    sn.root.pointer(sn.ij, 4).dense(sn.ij, 8).place(a, b)
    a.from_numpy(np.arange(32 * 32).reshape(32, 32) % 7)

    @sn.kernel
    def run() -> float:
        total = 0.0
        for i, j in a:
            b[i, j] += a[i - 1, j] + a[i + 1, j] + a[i, j + 1]
            total += b[i, j]
        return total

    return run(), run


@pytest.mark.parametrize("off", ["all", "tiles, lanes", *([name] for name in NAMES)], ids=str)
def test_what_is_switched_off_is_not_applied_and_changes_nothing(init, off):
    init(disable_optimisations=off)
    a = np.arange(32 * 32).reshape(32, 32) % 7
    assert smoothed()[0] == a[:-1].sum() + a[1:].sum() + a[:, 1:].sum()
    assert (
        Optimisations.current.disabled and not Optimisations.current.applied & Optimisations.current.disabled
    )


def test_the_environment_switches_them_off_too(init, monkeypatch):
    assert "through a tile" in smoothed()[1].explain()
    monkeypatch.setenv("SNODES_DISABLE_OPTIMISATIONS", "tiles,merging")
    init()
    assert "tiles are switched off" in smoothed()[1].explain()


@pytest.mark.parametrize("off", ["tile", ["tiles", 3], 7])
def test_an_unknown_name_is_refused_and_loses_nothing(init, off):
    x = sn.field(sn.i32, shape=())
    x[None] = 4
    with pytest.raises(sn.ArgumentError, match="choose from all, bounds"):
        init(disable_optimisations=off)
    assert x[None] == 4


@pytest.mark.parametrize("sides", [(33,), (255,), (7, 7), (9, 5), (5, 5, 5), (3, 3, 5)], ids=str)
def test_bins_on_an_odd_block_keep_every_particle(sides):
    rank, count = len(sides), 700
    x, ids, mass = sn.Vector.field(rank, sn.f32, shape=count), sn.field(sn.i32, shape=count), sn.field(sn.i32)
    sn.root.pointer(sn.axes(*range(rank)), 3).dense(sn.axes(*range(rank)), sides).place(mass)
    points = np.random.default_rng(0).integers(0, np.multiply(sides, 3), (count, rank))
    x.from_numpy(points + 0.5)
    ids.from_numpy(np.arange(count))
    bins = sn.Bins(x, 1.0, grid=mass, carry=(ids,))

    @sn.kernel
    def scatter():
        for _, cell in bins:
            mass[cell] += 1

    bins.update()
    scatter()
    np.add.at(expected := np.zeros(mass.shape), tuple(points.T), 1)
    assert np.array_equal(mass.to_numpy(), expected) and np.array_equal(
        x.to_numpy() - 0.5, points[ids.to_numpy()]
    )


@pytest.mark.parametrize("order", [1, -1])
def test_a_thread_sees_its_own_addition_beside_one_that_may_wait(order):
    hits, level = sn.field(sn.f32), sn.field(sn.f32)
    sn.root.dense(sn.i, 64).place(*[hits, level][::order])

    @sn.kernel
    def run():
        for i in range(64):
            c = i * 5 % 64
            hits[c] += 1
            level[c] += 5
            if level[c] > 3:
                level[c] = 3

    run()
    assert (level.to_numpy() == 3).all() and (hits.to_numpy() == 1).all()


def test_an_addition_to_one_address_activates_at_once():
    y, items, seen = sn.field(sn.i32), sn.field(sn.i32), sn.field(sn.i32, shape=8)
    node = sn.root.pointer(sn.i, 8).place(y)
    sn.root.dynamic(sn.i, 64).place(items)

    @sn.kernel
    def run():
        for i in range(8):
            y[5] += 1
            items[9] += 1
            seen[i] = sn.is_active(node, [5]) + items[()].length()

    run()
    assert (seen.to_numpy() == 11).all() and y[5] == items[9] == 8


def test_an_addition_beside_the_loops_cell_activates_at_once():
    a, b = sn.field(sn.i32), sn.field(sn.i32)
    sn.root.pointer(sn.i, 4).dense(sn.i, 32).place(a)
    node = sn.root.pointer(sn.i, 8).bitmasked(sn.i, 32).place(b)
    a[40] = 1

    @sn.kernel
    def run() -> int:
        seen = 0
        for i in a:
            for d in sn.static(range(3)):
                b[i + d] += 1
            seen += sn.is_active(node, i + 2)
        return seen

    assert run() == 32


def test_a_write_that_activates_nothing_sees_an_earlier_addition():
    hits, notes = sn.field(sn.i32), sn.field(sn.i32)
    top = sn.root.pointer(sn.i, 4)
    top.dense(sn.i, 8).place(hits)
    quiet = top.dense(sn.i, 8).place(notes)

    @sn.kernel
    def run():
        sn.no_activate(quiet)
        for i in range(8):
            hits[9] += 1
            notes[8 + i] = 7

    run()
    assert cells(notes) == {(8 + i,): 7 for i in range(8)}


def test_a_row_outside_the_field_is_not_read_ahead_of_its_check():
    x = sn.field(sn.i32)
    sn.root.pointer(sn.i, 8).dense(sn.j, 64).place(x)
    x[1, 3] = 5

    @sn.kernel
    def row_sum(row: int, n: int) -> int:
        total = 0
        sn.loop_config(serialize=True)
        for _ in range(n):
            for j in range(n):
                total += x[row, j]
        return total

    assert [row_sum(row, 10) for row in (1, 8, 10**6, 10**9, -(10**9))] == [50, 0, 0, 0, 0]


@pytest.mark.parametrize("below", ["cells", "blocks", "lists"])
def test_of_a_write_and_a_deactivation_that_race_one_wins(arch, below):
    count, x = 300 if arch == "hip" else 50_000, sn.field(sn.i32)
    if below == "lists":
        node = sn.root.dense(sn.i, count).dynamic(sn.j, 8).place(x)
    else:
        node = sn.root.bitmasked(sn.i, count)
        (node.pointer(sn.j, 1) if below == "blocks" else node.dense(sn.j, 1)).place(x)

    @sn.kernel
    def race() -> int:
        for n in range(count):
            x[n, 0] = 1
        tickets, strays = 0, 0
        for _ in range(2 * count):
            ticket = sn.atomic_add(tickets, 1)
            if ticket % 2:
                x[ticket // 2, 0] = 7
            else:
                sn.deactivate(node, ticket // 2)
        for n in range(count):
            strays += x[n, 0] != 7 * sn.is_active(x.snode, [n, 0])
        return strays

    assert not any(race() for _ in range(count // 1000 + 1))


@pytest.mark.large
def test_long_sums_stay_accurate():
    x, sums = sn.field(sn.f32), sn.field(sn.f32, shape=4)
    sn.root.pointer(sn.i, 2**10).dense(sn.i, 2**10).place(x)
    x.from_numpy(np.full(2**20, 0.1))

    @sn.kernel
    def add_up(where: int) -> tuple[float, float]:
        dense, sparse = 0.0, 0.0
        for _ in range(10**9):
            dense += 1.0
        for i in x:
            for _ in range(500):
                sparse += x[i]
        for _ in range(4 * 10**8):
            sums[where + 1] += 1.0
        for _ in range(4 * 10**8):
            sums[2] += 1.0
            sn.atomic_max(sums[3], sums[0] + 2)
        return dense, sparse

    expected = [1e9, 50 * 2**20, 0, 4e8, 4e8, 2]
    assert [*add_up(0), *sums.to_numpy()] == pytest.approx(expected, rel=3e-4)


@pytest.mark.core
@pytest.mark.parametrize("width", [5, 8])
@pytest.mark.parametrize(("off", "collected"), [("", 2), ("promotion", 1)])
def test_wide_elements_are_written_whole_and_only_where_the_loop_goes(arch, init, width, off, collected):
    """`new` is read after its write, so that write can wait only if promotion has removed the read."""
    init(disable_optimisations=off)
    old, new, seen = (sn.Vector.field(width, sn.f32, shape=(9, 37), offset=(-2, 1)) for _ in range(3))
    old.from_numpy(values := np.arange(9 * 37 * width).reshape(9, 37, width))
    new.fill(3)

    @sn.kernel
    def run():
        for i, j in sn.ndrange((-2, 6), (1, 38)):
            new[i, j] = 2 * new[i, j] + old[i + 1, j]
            seen[i, j] = new[i, j][0] * 0 + old[i, j]

    @sn.kernel
    def shift():
        for i, j in new:
            new[i, j] += old[i, j]

    run()
    shift()
    expected = values + np.concatenate([values[1:] + 6, np.full((1, 37, width), 3)])
    assert np.array_equal(new.to_numpy(), expected)
    assert np.array_equal(seen.to_numpy(), values * (np.arange(9) < 8)[:, None, None])
    counts = [each.explain().count("elements together") for each in (run, shift)]
    assert counts == ([0, 0] if arch == "cpu" else [collected, 1])


@pytest.mark.parametrize("dtype", [sn.f64, sn.i64])
def test_wide_results_are_aligned(dtype):
    @sn.kernel
    def sums() -> sn.types.vector(4, dtype):
        found = sn.Vector.zero(dtype, 4)
        for n in range(100):
            found += sn.Vector([1, n, 2, -n])
        return found

    assert list(sums()) == [100, 4950, 200, -4950]


@pytest.mark.large
@pytest.mark.parametrize("cells", [50, 40_000, 1_500_000], ids=["crowded", "small grid", "scattered"])
@pytest.mark.parametrize("dtype", [sn.f32, sn.f64, sn.i32, sn.u8])
def test_additions_that_wait_all_arrive_and_leave_their_neighbours_alone(cells, dtype):
    sums, bits, count = sn.Vector.field(3, dtype), sn.Vector.field(2, sn.i32), 600_000
    sn.root.dense(sn.i, cells).place(sums, bits)
    bits.fill(sn.Vector([1, -5_000_000]))  # As floats, a denormal and a signalling NaN.
    where = np.random.default_rng(0).integers(0, cells, count, np.int32)

    @sn.kernel
    def scatter(where: sn.types.ndarray()):
        for n in where:
            if n % 7:
                sums[where[n]] += sn.cast(sn.Vector([1, 2, n % 3]), dtype)

    scatter(where)
    scatter(where)  # It may go another way, by what the first call found.
    kept = np.arange(count)[np.arange(count) % 7 > 0]
    expected = 2 * np.stack([np.bincount(where[kept], kept * 0 + x, cells) for x in (1, 2, kept % 3)], 1)
    assert np.array_equal(sums.to_numpy(), expected % 256 if dtype is sn.u8 else expected)
    assert (bits.to_numpy() == [1, -5_000_000]).all()


@pytest.mark.large
@pytest.mark.parametrize("scattered", [0, 2, 16], ids=["no", "a few", "most"])
def test_threads_that_add_to_the_same_cells_in_different_ways_lose_nothing(scattered):
    sums, count = sn.field(sn.f32, shape=1 << 22), 1 << 20

    @sn.kernel
    def scatter(fixed: int):
        for n in range(count):
            sums[n % 4096] += 1
            sums[fixed + n // 64 % 64 * 64] += 1
            if n // 4096 % 16 < scattered:
                sums[n * 40503 % (1 << 22)] += 1

    for _ in range(3):
        scatter(5)
    n = np.arange(count)
    cells = [n % 4096, 5 + n // 64 % 64 * 64, n[n // 4096 % 16 < scattered] * 40503 % (1 << 22)]
    assert np.array_equal(sums.to_numpy(), 3 * np.bincount(np.concatenate(cells), minlength=1 << 22))


@pytest.mark.parametrize("dtype", [sn.f32, sn.f64, sn.i8, sn.u8, sn.i32, sn.u32, sn.i64, sn.u64])
def test_the_least_and_greatest_of_scattered_candidates(dtype):
    least, most, rng = sn.field(dtype, shape=50), sn.field(dtype, shape=50), np.random.default_rng(0)
    kind = least.to_numpy().dtype
    where, given = rng.integers(0, 50, 1003, np.int32), np.frombuffer(rng.bytes(1003 * kind.itemsize), kind)
    given = np.where(abs(given) > 1e-30, given, np.array(np.nan if kind.kind == "f" else 0, kind))
    least.from_numpy(given[:50])
    most.from_numpy(given[:50])

    @sn.kernel
    def offer(where: sn.types.ndarray(), given: sn.types.ndarray()):
        for n in where:
            sn.atomic_min(least[where[n]], given[n])
            sn.atomic_max(most[where[n]], given[n])

    offer(where, given)
    for field, best in ((least, np.fmin), (most, np.fmax)):
        best.at(expected := given[:50].copy(), where, given)
        assert np.array_equal(field.to_numpy(), expected)


@pytest.mark.core
@pytest.mark.parametrize("shape", [(37, 21), (16, 16), (0, 40), (3, 0)], ids=str)
def test_every_pixel_runs_its_own_while_loop_once(arch, shape):
    turns, table = sn.field(sn.i32, shape=(40, 40)), sn.field(sn.f32, shape=100)
    table.from_numpy(np.arange(100))

    @sn.kernel
    def run(rows: int, columns: int):
        for u, v in sn.ndrange(rows, columns):
            time, left = 0.0, u + 2.0 * v
            while left > table[int(time)]:
                time += 1
                turns[u, v] += 1

    run(*shape)
    u, v = np.indices((40, 40))
    assert np.array_equal(turns.to_numpy(), (u + 2 * v) * (u < shape[0]) * (v < shape[1]))
    assert ("patch" in run.explain()) == (arch != "cpu")


def test_a_cpu_does_without_lanes_only_for_light_work_along_rows(init):
    init(arch=sn.cpu)
    rng = np.random.default_rng(0)
    starts = np.append(0, rng.integers(0, 9, 300).cumsum()).astype(np.int32)
    values, out = rng.integers(0, 9, starts[-1]).astype(np.float32), sn.field(sn.f32, shape=300)

    @sn.kernel
    def sum_rows(starts: sn.types.ndarray(), values: sn.types.ndarray(), is_heavy: sn.template()):
        for i in out:
            out[i] = 0
            for e in range(starts[i], starts[i + 1]):
                out[i] += sn.sqrt(values[e] ** 2) if sn.static(is_heavy) else values[e]

    for is_heavy in (False, True):
        sum_rows(starts, values, is_heavy)
        assert np.array_equal(out.to_numpy(), np.diff(np.append(0, values.cumsum())[starts]))
        assert ("vector lanes" in sum_rows.explain(starts, values, is_heavy)) == is_heavy


@pytest.mark.core
@pytest.mark.parametrize("dtype", [sn.f32, sn.f64, sn.i32, sn.u32, sn.i64])
def test_neighbouring_iterations_update_the_cell_of_their_row(dtype):
    sums, least, most = (sn.field(dtype, shape=5) for _ in range(3))
    given = np.random.default_rng(0).integers(1, 1000, (5, 333)).astype(sums.to_numpy().dtype)
    least.fill(2000)

    @sn.kernel
    def reduce_rows(given: sn.types.ndarray()):
        for i, j in given:
            if i % 2 == 0 or j % 50 > 0:
                sums[i] += given[i, j]
                sn.atomic_min(least[i], given[i, j])
                sn.atomic_max(most[i], given[i, j])

    reduce_rows(given)
    kept = (np.arange(5)[:, None] % 2 == 0) | (np.arange(333) % 50 > 0)
    assert np.array_equal(sums.to_numpy(), given.sum(1, where=kept))
    assert np.array_equal(least.to_numpy(), given.min(1, where=kept, initial=2000))
    assert np.array_equal(most.to_numpy(), given.max(1, where=kept, initial=0))
    assert reduce_rows.source("hip").count("if (pool_operands(") == 3


@pytest.mark.parametrize(("dtype", "mark"), [(sn.i32, 1), (sn.u1, True), (sn.f32, -0.0), (sn.f64, np.nan)])
def test_a_flag_is_set_and_activated_if_any_iteration_sets_it(dtype, mark):
    flags, top = sn.field(dtype), sn.root.pointer(sn.i, 4)
    top.dense(sn.i, 2).place(flags)

    @sn.kernel
    def search(wanted: int) -> int:
        found = 0
        for i in range(5000):
            if i % 700 == wanted:
                flags[1], flags[4] = mark, 0
                found = 1
        return found

    assert search(700) == 0 and not len(flags.to_coo()[0])
    assert search(13) == search(13) == 1 and "glances" in Optimisations.current.applied
    expected = np.array([0, mark, 0, 0, 0, 0, 0, 0], flags.to_numpy().dtype)
    assert flags.to_numpy().tobytes() == expected.tobytes() and len(flags.to_coo()[0]) == 4


@pytest.mark.core
@pytest.mark.parametrize("dtype", [sn.f32, sn.f64, sn.i32, sn.u64])
def test_a_minimum_gives_what_was_there_whether_or_not_it_changes_it(dtype):
    best, before = sn.field(dtype, shape=3), sn.field(dtype, shape=999)
    offers = (np.random.default_rng(0).permutation(999) + 1).astype(best.to_numpy().dtype)
    best.fill(2000)

    @sn.kernel
    def offer(offers: sn.types.ndarray()):
        for n in offers:
            if n % 7:
                before[n] = sn.atomic_min(best[n % 3], offers[n])

    offer(offers)
    for cell in range(3):
        made = [n for n in range(cell, 999, 3) if n % 7]
        ours, seen = offers[made], before.to_numpy()[made]
        history = [*np.sort(ours[ours < seen]), 2000]
        assert best[cell] == ours.min() == history[0] and np.isin(seen, history).all()
        assert np.array_equal(np.sort(seen[ours < seen]), history[1:])


@pytest.mark.parametrize(("dtype", "width"), [(sn.f32, 1), (sn.f32, 4), (sn.i8, 3), (sn.u1, 1), (sn.u64, 2)])
def test_a_running_total_down_each_column_sees_its_own_stores(dtype, width):
    terms, sums = (
        sn.Vector.field(width, dtype, shape=(300, 40)),
        sn.Vector.field(width, sn.i32, shape=(301, 40)),
    )
    terms.from_numpy(given := np.random.default_rng(0).integers(0, 2, (300, 40, width)))

    @sn.kernel
    def add_up():
        for j in range(40):
            for i in range(300):
                sums[i + 1, j] = sums[i, j] + sn.cast(terms[i, j], sn.i32)

    add_up()
    assert np.array_equal(sums.to_numpy()[1:], given.cumsum(0))
    assert add_up.source("hip").count("= load_unchanging(") == 1


def test_a_store_that_frees_a_lock_is_no_flag():
    lock = sn.field(sn.i32, shape=())

    @sn.kernel
    def try_once():
        for _ in range(100):
            if sn.atomic_or(lock[None], 1) == 0:
                lock[None] = 0

    try_once()
    assert "load(" not in try_once.source().partition("atomic(")[2]


@pytest.mark.core
def test_many_unrolled_accesses_to_a_hash_field_share_one_search():
    source, target, rng = sn.field(sn.i32), sn.field(sn.i32), np.random.default_rng(0)
    for field in (source, target):
        sn.root.hash(sn.ij).dense(sn.ij, 2).place(field)
    source.from_numpy(given := rng.integers(1, 9, (400, 6), np.int32), lo=[0, 0])

    @sn.kernel
    def spread(far: int):
        for i, j in sn.ndrange(11, 5):
            for n in sn.static(range(50)):
                if (i + n) % 3:
                    target[i - 9 * n, j] += source[i + 9 * n, j] + source[i + n, far]

    spread(2**31 - 1)
    expected, given = np.zeros((452, 5), int), np.pad(given, ((0, 52), (0, 0)))
    for i, n in np.ndindex(11, 50):
        expected[441 + i - 9 * n] += given[i + 9 * n, :5] * bool((i + n) % 3)
    assert np.array_equal(target.to_numpy(lo=[-441, 0], hi=[11, 5]), expected)
    assert spread.source("ir").count("with loop()") < 45
