import itertools

import numpy as np
import pytest
from helpers import cells, every_grid

import snodes as sn

pytestmark = pytest.mark.usefixtures("arch")


@pytest.mark.parametrize("serial", [False, True])
def test_ranges_match_pythons(serial):
    @sn.kernel
    def summary(start: int, stop: int, step: int) -> tuple[int, sn.i64]:
        count, total = 0, sn.i64(0)
        sn.loop_config(serialize=serial)
        for n in range(start, stop, step):
            count += 1
            total += n
        return count, total

    top = 2**31 - 1
    for limits in [
        (0, 10, 1),
        (3, 100, 7),
        (10, -11, -3),
        (5, 5, 1),
        (9, 0, 2),
        (0, 9, -1),
        (-top, top, 2**29),
    ]:
        assert summary(*limits) == (len(range(*limits)), sum(range(*limits)))


def test_ndrange_visits_a_box_once_and_an_empty_one_never():
    x = sn.field(sn.i32, shape=(5, 40, 19), offset=(-2, 0, 0))

    @sn.kernel
    def visit(width: int):
        for at in sn.grouped(sn.ndrange((-2, 2), width, (1, 19))):
            x[at] += 1

    visit(37)
    visit(-3)
    expected = np.zeros(x.shape)
    expected[:4, :37, 1:] = 1
    assert np.array_equal(x.to_numpy(), expected)


@pytest.mark.parametrize("outer", ["dense", "pointer", "bitmasked"])
@pytest.mark.parametrize("inner", ["dense", "pointer", "bitmasked"])
def test_a_struct_for_visits_each_active_cell_once_at_odd_sizes(outer, inner):
    x, visits = sn.field(sn.i32), sn.field(sn.i32, shape=(21, 15))
    getattr(getattr(sn.root, outer)(sn.ij, (3, 5)), inner)(sn.ij, (7, 3)).place(x)
    x[20, 14], x[0, 4] = 1, 1

    @sn.kernel
    def visit():
        for i, j in x:
            visits[i, j] += 1

    visit()
    expected = np.full((21, 15), outer == inner == "dense")
    if inner == "dense":
        expected[14:, 12:] = expected[:7, 3:6] = True
    expected[20, 14] = expected[0, 4] = True
    assert np.array_equal(visits.to_numpy(), expected)


@every_grid
def test_a_nested_struct_for_is_serial_and_can_break(grid):
    x, counts = sn.field(sn.i32), sn.field(sn.i32, shape=20)
    grid().place(x)
    for n in range(0, 24, 2):
        x[n, 23 - n] = 1

    @sn.kernel
    def count():
        for limit in counts:
            found = 0
            for i, j in x:
                if found == limit:
                    break
                found += x[i, j]
            counts[limit] = found

    count()
    assert counts.to_numpy().tolist() == [min(n, 12) for n in range(20)]


def test_a_struct_for_over_a_node_uses_its_coordinates():
    block = sn.root.pointer(sn.ij, 5)
    block.dense(sn.ij, 3).place(x := sn.field(sn.i32), offset=(-9, -9))
    x[-1, 4] = 1

    @sn.kernel
    def where() -> sn.math.ivec2:
        found = sn.Vector([0, 0])
        for at in sn.grouped(block):
            found += at
        return found

    assert where().to_list() == [2, 4]


@pytest.mark.large
def test_each_outermost_loop_ends_before_the_next_and_locals_cross():
    x = sn.field(sn.i32, shape=50_000)

    @sn.kernel
    def stages() -> tuple[int, int, bool]:
        largest, wrong, seen = 0, 0, False
        for n in x:
            x[n] = n
            sn.atomic_max(largest, n)
        limit = largest + 1
        for n in range(limit):
            wrong += x[limit - 1 - n] != largest - n
            if n == 777:
                seen = True
        return limit, wrong, seen

    assert stages() == (50_000, 0, True)


def test_break_continue_and_while_differ_from_lane_to_lane():
    x = sn.field(sn.i32, shape=300)

    def steps(n):
        count = 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            if n % 5 == 0:
                continue
            count += 1
            if count > 40:
                break
        return count

    compiled = sn.func(steps)

    @sn.kernel
    def run():
        for n in x:
            if n == 0:
                continue
            x[n] = compiled(n)

    run()
    assert x.to_numpy().tolist() == [0, *map(steps, range(1, 300))]


def test_static_loops_take_static_and_run_time_jumps():
    @sn.kernel
    def run(skip: int, stop: int) -> sn.math.ivec2:
        a, b = 0, 0
        weights = sn.Vector([1, 10, 100])
        for n in sn.static(range(9)):
            if sn.static(n == 3):
                break
            a += weights[n]
        for n in sn.static(range(3)):
            if n == skip:
                continue
            if n == stop:
                break
            b += weights[n]
        return a, b

    assert [run(*each).to_list() for each in ((0, 9), (9, 1), (1, 1))] == [[111, 110], [111, 1], [111, 101]]


def test_a_static_break_beside_a_run_time_continue():
    @sn.kernel
    def run(skip: int) -> int:
        total = 0
        for n in sn.static(range(5)):
            if n == skip:
                continue
            if sn.static(n == 2):
                break
            total += 10**n
        return total

    assert [run(n) for n in (0, 2, 9)] == [10, 11011, 11]


@pytest.mark.parametrize("option", [{"serialize": True}, {"parallelize": 1}])
def test_a_serialized_loop_runs_in_order(option):
    x = sn.field(sn.i32, shape=5000)

    @sn.kernel
    def prefix():
        sn.loop_config(**option)
        for n in range(1, 5000):
            x[n] = x[n - 1] + n
            if n == 4000:
                break

    prefix()
    assert x.to_numpy().tolist() == [*itertools.accumulate(range(4001)), *[0] * 999]


def test_wrong_hints_change_nothing():
    x, y = sn.field(sn.i32), sn.field(sn.i32, shape=4)
    sn.root.pointer(sn.i, 8).dense(sn.i, 4).place(x)
    x[0], x[30] = 1, 5

    @sn.kernel
    def run():
        sn.loop_config(block_dim=7)
        sn.block_local(x)
        for n in x:
            y[sn.loop_unique(n % 2)] += x[sn.assume_in_range(30, n, 0, 1)]

    run()
    assert (y.to_numpy().tolist(), len(cells(x))) == ([20, 20, 0, 0], 8)


@pytest.mark.large
def test_every_atomic_operator_on_fields_and_on_shared_locals():
    x = sn.field(sn.i32, shape=8)
    x.from_numpy([0, 0, 1, -1, 0, 0, 999, -999])

    @sn.func
    def apply(v: sn.template(), n):
        v[0] += n
        v[1] -= n
        v[2] *= 2 * n + 1
        v[3] &= ~(1 << n % 9)
        v[4] |= 1 << n % 9
        v[5] ^= n * n
        sn.atomic_min(v[6], 50 - n)
        sn.atomic_max(v[7], n - 50)

    @sn.kernel
    def run() -> sn.types.vector(8, int):
        local = sn.Vector([x[n] for n in range(8)])
        for n in range(70_000):
            apply(x, n)
            apply(local, n)
        return local

    n = np.arange(70_000, dtype=np.int32)
    sums = [n.sum(dtype=np.int32), -n.sum(dtype=np.int32), (2 * n + 1).prod(dtype=np.int32)]
    expected = [*sums, ~511, 511, np.bitwise_xor.reduce(n * n), 50 - 69_999, 69_999 - 50]
    assert run().to_list() == x.to_numpy().tolist() == expected


@pytest.mark.large
def test_an_atomic_gives_each_thread_a_different_old_value():
    order = sn.field(sn.i32, shape=40_000)

    @sn.kernel
    def run():
        cursor = 0
        for n in order:
            order[sn.atomic_add(cursor, 1)] = n

    run()
    assert sorted(order.to_numpy()) == list(range(40_000))


def test_a_serial_loop_checks_ranges_when_either_end_needs_it():
    x = sn.field(sn.i32, shape=(2, 10))
    x.fill(1)

    @sn.kernel
    def total(row: int, start: int, stop: int) -> int:
        found = 0
        sn.loop_config(serialize=True)
        for n in range(start, stop):
            found += x[row, n + 1]
        return found

    assert [total(*each) for each in [(0, 0, 9), (0, -5, 3), (0, 4, 30), (2, 0, 9), (1, 5, 2)]] == [
        9,
        4,
        5,
        0,
        0,
    ]


@pytest.mark.parametrize("chunk", [8, 32])
@pytest.mark.large
def test_each_lane_walks_a_list_of_its_own_length(chunk):
    x, found = sn.field(sn.i32), sn.field(sn.i32, shape=50)
    sn.root.dense(sn.i, 50).dynamic(sn.j, 4000, chunk).place(x)
    x.from_coo(coords := [(i, j) for i in range(50) for j in range(i * i)], [j for _, j in coords])

    @sn.kernel
    def run():
        for i in found:
            for j in range(x[i].length()):
                if j > 2000 + i:
                    break
                found[i] += x[i, j] + j

    run()
    assert found.to_numpy().tolist() == [2 * sum(range(min(i * i, 2001 + i))) for i in range(50)]


def test_lanes_divide_exactly_by_a_number_that_they_share():
    given = np.array([0, 1, -1, 49, 98, -49, 2**31 - 1, -(2**31), 2**31 - 2, 1234567890], np.int32)

    @sn.kernel
    def divide(x: sn.types.ndarray(), by: int):
        for n in x:
            x[n] //= by

    for by in (3, 7, 49, -49, 2**31 - 1, -(2**31), 2**30 - 1):
        divide(x := given.copy(), by)
        assert x.tolist() == [n // by for n in given.tolist()]


def test_a_read_whose_index_wraps_does_not_move_the_reads_beside_it(arch):
    """NVRTC takes one address as the base of the others, even if its index has wrapped."""
    x, found = sn.Vector.field(5, sn.i32, shape=(8, 8, 12)), sn.field(sn.i32, shape=64)
    x.from_numpy(np.arange(8 * 8 * 12 * 5).reshape(8, 8, 12, 5))
    cells = np.indices((4, 4, 4)).reshape(3, -1).T.astype(np.int32) - 2

    @sn.kernel
    def read(cells: sn.types.ndarray(sn.math.ivec3)):
        for n in found:
            i, j, k = cells[n]
            total = x[i + 1, j + 1, k + 1][0] + x[i + 1, j, k][0]
            if total > 0:
                total += x[i + 1, j + 2147483647, k + 2147483646][2]
            found[n] = total + x[i - 1, j, k][0] + x[i, j + 1, k - 1][1]

    read(cells)
    padded = np.pad(x.to_numpy(), [(3, 0)] * 3 + [(0, 0)])
    steps = [((1, 1, 1), 0), ((1, 0, 0), 0), ((-1, 0, 0), 0), ((0, 1, -1), 1)]
    assert (found.to_numpy() == sum(padded[(*(cells + step + 3).T, part)] for step, part in steps)).all()
