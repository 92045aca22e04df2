"""Vectors and matrices that are long enough to be kept in memory, where a loop indexes them at run time."""

import numpy as np
import pytest

import snodes as sn

pytestmark = pytest.mark.usefixtures("arch")
Array = sn.types.ndarray()


def is_in_memory(kernel, *arguments):
    text = kernel.source("ir", *arguments)
    return "pick(" in text and text.count("select(") < 12


@pytest.mark.core
@pytest.mark.parametrize("serial", [False, True])
@pytest.mark.parametrize("dtype", [sn.f32, sn.i64, sn.u8])
def test_each_iteration_sorts_its_own_numbers(dtype, serial):
    size, out = 40, sn.Vector.field(40, dtype, shape=77)
    given = np.random.default_rng(0).integers(0, 200, (77, size)).astype(out.to_numpy().dtype)

    @sn.kernel
    def sort(given: Array):
        sn.loop_config(serialize=serial)
        for n in range(77):
            kept = sn.Vector.zero(dtype, size)
            for count in range(n % 41):
                j = count
                while j > 0 and kept[j - 1] > given[n, count]:
                    kept[j] = kept[j - 1]
                    j -= 1
                kept[j] = given[n, count]
            out[n] = kept

    sort(given)
    expected = [np.pad(np.sort(row[: n % 41]), (0, size - n % 41)) for n, row in enumerate(given)]
    assert np.array_equal(out.to_numpy(), expected) and is_in_memory(sort, given)


@pytest.mark.parametrize("size", [3, 4, 13])
def test_elimination_in_a_matrix_gives_its_determinant(size):
    given = np.random.default_rng(0).random((19, size, size)) + size * np.eye(size)
    matrices, out = sn.Matrix.field(size, size, sn.f64, shape=19), sn.field(sn.f64, shape=19)
    matrices.from_numpy(given)

    @sn.kernel
    def determinants():
        for n in out:
            a, product = matrices[n], sn.f64(1)
            for c in range(size):
                product *= a[c, c]
                for r in range(c + 1, size):
                    factor = a[r, c] / a[c, c]
                    for k in range(c, size):
                        a[r, k] -= factor * a[c, k]
            out[n] = product

    determinants()
    assert np.allclose(out.to_numpy(), np.linalg.det(given), rtol=1e-12)
    assert ("put(" in determinants.source("ir")) == (size > 3)


def test_rows_columns_and_entries_of_an_oblong_matrix():
    out = sn.Matrix.field(13, 14, sn.i32, shape=9)

    def change(a: sn.template(), n, j):
        r, c = (n + j) % 13, n * j % 14
        a[r, c] += j
        a[r, :][(c + 1) % 14] = a[:, c][(r + 2) % 13] + 1
        a[2, c] += a[r, 3] + n
        a[r, 5] = a[1, c] - a[0, 0]

    compiled = sn.func(change)

    @sn.kernel
    def run():
        for n in out:
            a = sn.Matrix.zero(sn.i32, 13, 14)
            for j in range(20):
                compiled(a, n, j)
            out[n] = a

    run()
    expected = np.zeros((9, 13, 14), int)
    for n, j in np.ndindex(9, 20):
        change(expected[n], n, j)
    assert np.array_equal(out.to_numpy(), expected)


@pytest.mark.parametrize("at", [(0, 5), (1, -1), (4, 0), (-1, 7), (2**30, 0), (0, 2**32)], ids=str)
def test_an_index_outside_a_matrix_reads_zero_and_cannot_be_written(at):
    @sn.kernel
    def touch(r: sn.i64, c: sn.i64, turns: int, writes: int) -> int:
        a, total = sn.Matrix([[1] * 5] * 4), 0
        sn.loop_config(serialize=True)
        for _ in range(turns):
            total += a[r, c]
            if writes:
                a[r, c] += 1
        return total

    assert touch(3, 4, 3, 1) == 6 and touch(*at, 3, 0) == 0
    wrong, extent = (at[1], 5) if at[0] in range(4) else (at[0], 4)
    with pytest.raises(sn.OutOfRangeError, match=rf"\[?{wrong}\]? is outside \[0:{extent}\]"):
        touch(*at, 1, 1)


@pytest.mark.core
@pytest.mark.parametrize("last", [2.5, -0.0, np.inf])
def test_a_table_of_constants(last):
    numbers, out = [n * n % 17 - 3.5 for n in range(199)] + [last], sn.field(sn.f32, shape=210)

    @sn.kernel
    def look_up():
        for n in out:
            out[n] = sn.Vector(numbers)[n - 5]

    look_up()
    assert out.to_numpy().tobytes() == np.pad(np.float32(numbers), 5).tobytes()
    assert is_in_memory(look_up) == np.isfinite(last)


def test_a_vector_that_a_loop_only_reads_and_one_of_flags():
    given = np.random.default_rng(0).integers(0, 30, (50, 30), np.int32)
    links, out = sn.Vector.field(30, sn.i32, shape=50), sn.field(sn.i32, shape=50)
    links.from_numpy(given)

    @sn.kernel
    def steps_before_a_repeat():
        for n in out:
            onward, seen, at = links[n], sn.Vector([False] * 30), 0
            while not seen[at]:
                seen[at] = True
                at = onward[at]
                out[n] += 1

    def steps(onward):
        path = [0]
        while onward[path[-1]] not in path:
            path.append(onward[path[-1]])
        return len(path)

    steps_before_a_repeat()
    assert out.to_numpy().tolist() == list(map(steps, given)) and is_in_memory(steps_before_a_repeat)


def test_a_very_long_one_does_not_take_the_stack_of_every_lane(init):
    init(arch=sn.cpu)
    out = sn.field(sn.f64, shape=50)

    @sn.kernel
    def run():
        for n in out:
            kept = sn.Vector([sn.f64(1)] * 2100)
            for j in range(9):
                kept[n * 42 + j] = j
            out[n] = kept[n * n]

    run()
    assert out.to_numpy().tolist() == [int(n not in (0, 42)) * (n * n < 2100) for n in range(50)]
    assert "not widened, so" in run.explain()


def test_threads_add_to_a_long_vector_that_they_share():
    @sn.kernel
    def count() -> sn.types.matrix(4, 4, sn.i32):
        counts = sn.Matrix.zero(sn.i32, 4, 4)
        for n in range(16_000):
            counts[n % 4, n // 4 % 4] += 1 + n % 4
        return counts

    assert count().to_numpy().tolist() == [[1000 * (1 + r)] * 4 for r in range(4)]


def test_a_gradient_goes_through_one():
    x, loss = sn.field(sn.f32, shape=30, needs_grad=True), sn.field(sn.f32, shape=(), needs_grad=True)
    x.from_numpy(given := np.arange(30, dtype=np.float32) / 8)

    @sn.kernel
    def squares_of_sums():
        for half in range(2):
            sums = sn.Matrix.zero(sn.f32, 3, 4)
            for n in range(15):
                sums[n % 3, n % 4] += x[15 * half + n]
            loss[None] += (sums * sums).sum()

    with sn.ad.Tape(loss):
        squares_of_sums()
    bins = np.arange(30) // 15 * 12 + np.arange(30) % 15 % 12
    assert np.allclose(x.grad.to_numpy(), 2 * np.bincount(bins, given)[bins])
