"""Many atomics on a small field, of which each team keeps a copy."""

import numpy as np
import pytest
from helpers import poison_scratch, raises_by_sync

import snodes as sn

pytestmark = pytest.mark.usefixtures("arch")
UFUNCS = {"add": np.add, "min": np.fmin, "max": np.fmax, "and": np.bitwise_and, "xor": np.bitwise_xor}


@pytest.fixture(autouse=True)
def poisoned(monkeypatch):
    poison_scratch(monkeypatch)


def copies(kernel, *arguments):
    return kernel.source("hip", *arguments).count("__shared__")


@pytest.mark.core
@pytest.mark.parametrize(
    ("dtype", "operator"),
    [
        *((sn.f32, "add"), (sn.f32, "min"), (sn.f64, "add"), (sn.f64, "max")),
        *((sn.i32, "add"), (sn.u32, "and"), (sn.i64, "min"), (sn.u64, "xor")),
    ],
)
def test_a_histogram_gains_what_numpy_gives(dtype, operator):
    bins, rng = sn.field(dtype), np.random.default_rng(0)
    sn.root.dense(sn.ij, (2, 3)).dense(sn.ij, (3, 2)).place(bins, offset=(-2, 5))
    bins.from_numpy(rng.integers(0, 900, (6, 6)))
    expected, atomic = bins.to_numpy(), getattr(sn, f"atomic_{operator}")
    cells, amounts = rng.integers(0, 5, (3001, 2)), rng.integers(100, 800, 3001).astype(expected.dtype)
    cells[1000:2000] = 3

    @sn.kernel
    def count(cells: sn.types.ndarray(), amounts: sn.types.ndarray()):
        for n in amounts:
            atomic(bins[cells[n, 0] - 2, cells[n, 1] + 5], amounts[n])

    count(cells, amounts)
    UFUNCS[operator].at(expected, tuple(cells.T), amounts)
    assert np.array_equal(bins.to_numpy(), expected) and copies(count, cells, amounts) == 1


def test_cells_that_gain_nothing_keep_their_bits():
    sums, least = sn.field(sn.f32, shape=4), sn.field(sn.f32, shape=4)
    sums.from_numpy(np.array([-0.0, -0.0, 1e-40, np.inf], np.float32))
    least.from_numpy(np.array([np.nan, 3, np.nan, 3], np.float32))
    before = sums.to_numpy()

    @sn.kernel
    def count(nan: float):
        for n in range(1000):
            sums[n % 2 * 3] += 1
            sn.atomic_min(least[n % 2], nan if n % 3 else 7.0)

    count(np.nan)
    before[0] = 500
    assert sums.to_numpy().tobytes() == before.tobytes()
    assert np.array_equal(least.to_numpy(), [7, 3, np.nan, 3], equal_nan=True)


def test_factors_meet_their_cell_before_they_can_overflow():
    products = sn.field(sn.f32, shape=3)
    products.from_numpy(np.array([0, 1e30, 1e-30]))

    @sn.kernel
    def multiply():
        for i in range(96):
            products[i % 3] *= 1 / 32 if i % 3 == 1 else 32.0

    multiply()
    assert np.allclose(products.to_numpy(), [0, 1e30 / 2**160, 1e-30 * 2**160], rtol=1e-6, atol=0)


@pytest.mark.parametrize("stray", [(0, 4), (3, 0), (-1, 7), (2**32, 0)])
def test_an_index_outside_is_an_error_and_lands_nowhere(stray):
    bins = sn.field(sn.i32, shape=(3, 4))

    @sn.kernel
    def count(i: sn.i64, j: sn.i64):
        for n in range(1000):
            bins[i if n == 500 else 2, j if n == 500 else 3] += 1

    with raises_by_sync(sn.OutOfRangeError, rf"{stray[0]}, {stray[1]}.* is outside \[0:3, 0:4\]"):
        count(*stray)
    assert bins.to_numpy().sum() == bins[2, 3] and copies(count, *stray) == 1


@pytest.mark.parametrize("start", [-3, 60, 10**9])
def test_a_run_of_indices_that_leaves_the_field_harms_nothing_beside_it(start):
    first, second = sn.field(sn.f32, shape=64), sn.field(sn.i32, shape=64)

    @sn.kernel
    def count(start: int, is_guarded: sn.template()):
        for _, j in sn.ndrange(500, 32):
            second[j] += 1
            if sn.static(not is_guarded) or 0 <= start + j < 64:
                first[start + j] += 1

    count(start, True)
    assert np.array_equal(first.to_numpy(), 500 * np.isin(np.arange(64) - start, range(32)))
    assert np.array_equal(second.to_numpy(), 500 * (np.arange(64) < 32))
    with raises_by_sync(sn.OutOfRangeError):
        count(start, False)


def test_only_what_fits_and_is_not_looked_at_gets_a_copy():
    small, large, read, tickets = (sn.field(sn.i32, shape=n) for n in (8, 8190, 8, 8))
    out = sn.field(sn.i32, shape=200_000)

    @sn.kernel
    def count():
        for n in out:
            small[n % 8] += 1
            large[n % 8000] += 1
            read[n % 4] += 1
            out[n] = sn.atomic_add(tickets[n % 8], 1) + read[4 + n % 4]

    count()
    assert copies(count) == 1 and (small.to_numpy() == 25_000).all() and (large.to_numpy()[:8000] == 25).all()
    assert np.array_equal(np.sort(out.to_numpy()), np.arange(200_000) // 8)


def test_a_loop_has_a_tile_a_total_and_a_histogram_while_its_pool_grows():
    x, y, bins = sn.field(sn.i32), sn.field(sn.i32), sn.field(sn.i32, shape=5)
    for field in (x, y):
        sn.root.pointer(sn.ij, 32).dense(sn.ij, 8).place(field)
    x.from_numpy(given := np.random.default_rng(0).integers(0, 5, (96, 96)), lo=[8, 8])

    @sn.kernel
    def spread() -> int:
        total = 0
        for i, j in x:
            for step in sn.static((-1, 0, 1)):
                y[i + step, j] += x[i, j]
            bins[x[i, j]] += 1
            total += x[i, j]
        return total

    assert spread() == given.sum() == y.to_numpy().sum() // 3
    assert np.array_equal(bins.to_numpy(), np.bincount(given.ravel()))
