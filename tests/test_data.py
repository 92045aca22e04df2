import numpy as np
import pytest
from helpers import cells, every_grid, nonzero, raises_by_sync

import snodes as sn

pytestmark = pytest.mark.usefixtures("arch")
CLEAN = np.arange(-5, 19, dtype=np.float32).reshape(4, 6)


def read_only(array):
    array.flags.writeable = False
    return array


def misaligned(array):
    result = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    result[...] = array
    return result


AS_SAVED = {
    "strided": lambda: np.repeat(CLEAN, 2, axis=1)[:, ::2],
    "reversed": lambda: CLEAN[::-1].copy()[::-1],
    "fortran": lambda: np.asfortranarray(CLEAN),
    "swapped": lambda: CLEAN.astype(">f4"),
    "double": lambda: CLEAN.astype(np.float64),
    "half": lambda: CLEAN.astype(np.float16),
    "integer": lambda: CLEAN.astype(np.int64),
    "misaligned": lambda: misaligned(CLEAN),
}
as_saved = pytest.mark.parametrize("make", AS_SAVED.values(), ids=AS_SAVED)


@as_saved
def test_from_numpy_takes_arrays_as_they_come(make):
    dense, sparse = sn.field(sn.f32, shape=(4, 6)), sn.field(sn.f32)
    sn.root.pointer(sn.ij, 2).dense(sn.ij, (2, 3)).place(sparse)
    for each in (dense, sparse, sn.ndarray(sn.f32, (4, 6))):
        each.from_numpy(read_only(make()))
        assert np.array_equal(each.to_numpy(), CLEAN)


@as_saved
def test_a_converted_argument_is_copied_back_if_written(make):
    @sn.kernel
    def bump(a: sn.types.ndarray(sn.f32, 2)):
        for i, j in a:
            a[i, j] += i * a.shape[1]

    bump(array := make())
    assert np.array_equal(array, CLEAN + 6 * np.arange(4)[:, None])


def test_entries_that_a_kernel_leaves_alone_keep_their_precision():
    @sn.kernel
    def first(a: sn.types.ndarray(sn.f32)):
        a[0] = 2

    first(array := np.full(2, 0.1))
    assert array.tolist() == [2, 0.1]


def test_a_read_only_argument_can_be_read_but_not_written():
    @sn.kernel
    def copy(source: sn.types.ndarray(), target: sn.types.ndarray()):
        for at in sn.grouped(source):
            target[at] = source[at]

    copy(read_only(CLEAN.copy()), target := np.zeros((4, 6)))
    assert np.array_equal(target, CLEAN)
    with pytest.raises(sn.ArgumentError, match="`target`, which is read-only"):
        copy(CLEAN, read_only(target))


def test_one_array_passed_twice_is_one_array():
    @sn.kernel
    def both(a: sn.types.ndarray(sn.f32), b: sn.types.ndarray(sn.f32)):
        for n in range(1000):
            a[n % 2] += 1
            b[n % 3] += 1

    both(array := np.zeros(3), array)
    assert array.tolist() == [834, 833, 333]


def test_ndarrays_of_vectors():
    a = sn.ndarray(sn.math.vec2, (2, 3))
    a.fill([1, 2])
    a[1, 2] = [3, 4]
    a[0, 0].y = 7

    @sn.kernel
    def total(x: sn.types.ndarray(ndim=2)) -> sn.math.vec2:
        found = sn.math.vec2(0)
        for i, j in x:
            found += x[i, j]
        return found

    assert (total(a).to_list(), a.shape, a.to_numpy().shape) == ([8, 19], (2, 3), (2, 3, 2))


def test_an_empty_array_runs_no_iterations_and_cannot_be_written():
    @sn.kernel
    def run(a: sn.types.ndarray(), write: bool) -> int:
        count = int(a[0, 0])
        for _ in sn.grouped(a):
            count += 1
        if write:
            a[0, 0] = 1
        return count

    assert run(np.zeros((3, 0)), False) == 0
    with raises_by_sync(IndexError, r"shape \[3, 0\]"):
        run(np.zeros((3, 0)), True)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((1.5, np.zeros((2, 2))), "`n` is an i32"),
        ((2**40, np.zeros((2, 2))), "cannot hold"),
        (("1", np.zeros((2, 2))), "cannot take '1'"),
        ((1, [[1, 2]]), "not list"),
        ((1, np.zeros((2, 3))), r"\(n, 2\), not \(2, 3\)"),
        ((1, np.zeros((2, 2), complex)), "complex"),
        ((1,), "missing"),
    ],
)
def test_a_bad_argument_is_named(given, message):
    @sn.kernel
    def run(n: int, a: sn.types.ndarray(sn.math.vec2, 1)):
        a[0].x = n

    with pytest.raises(sn.ArgumentError, match=message):
        run(*given)


@every_grid
def test_from_numpy_activates_only_what_is_not_zero_and_overwrites_the_rest(grid):
    x = sn.field(sn.f32)
    grid().place(x)
    x[20, 20] = 5
    array = np.zeros((24, 24))
    array[1, 2] = 3
    x.from_numpy(array, lo=(0, 0))
    assert (nonzero(x), sn.is_active(x, [20, 20]), sn.is_active(x, [12, 12])) == ({(1, 2): 3}, True, False)


def test_floats_become_integers_as_in_a_kernel():
    x = sn.field(sn.i64, shape=4)
    x.from_numpy(read_only(np.array([-2.7, np.nan, 1e30, -np.inf])))
    assert x.to_numpy().tolist() == [-2, 0, 2**63 - 1, -(2**63)]


@every_grid
def test_fill_sets_the_active_cells(grid):
    x = sn.Vector.field(2, sn.i32)
    leaf = grid().place(x)
    x[5, 5] = 0
    before = leaf.active_count()
    x.fill([1, 2])
    assert x.to_coo()[1].tolist() == [[1, 2]] * before


def test_parts_of_a_box_use_the_fields_indices():
    x = sn.field(sn.f32)
    sn.root.pointer(sn.ij, 2**10).pointer(sn.ij, 2**8).dense(sn.ij, 8).place(x, offset=(-100, -100))
    x.from_numpy(CLEAN, lo=(-2, -3))
    assert np.array_equal(x.to_numpy(lo=(-1, -3), hi=(2, 1)), CLEAN[1:, :4])
    with pytest.raises(MemoryError, match="to_coo"):
        x.to_numpy()
    with pytest.raises(IndexError, match="not within"):
        x.from_numpy(CLEAN, lo=(-101, 0))


def test_a_wrong_shape_names_both_and_changes_nothing():
    x = sn.Struct.field({"a": sn.i32, "b": sn.math.vec2}, shape=3)
    with pytest.raises(ValueError, match=r"\(3, 3\).*\(3, 2\)"):
        x.from_numpy({"a": np.ones(3), "b": np.ones((3, 3))})
    assert not x.a.to_numpy().any()


@every_grid
def test_coo_is_in_index_order_and_goes_back_in(grid):
    x, y = sn.field(sn.i32), sn.field(sn.i32)
    grid().place(x)
    grid().place(y)
    x.from_coo([[20, 1], [2, 9], [7, 7], [2, 9]], [1, 2, 0, 3])
    assert nonzero(x) == {(2, 9): 3, (20, 1): 1}
    assert list(cells(x)) == sorted(cells(x)) and (7, 7) in cells(x)
    y.from_coo(*x.to_coo())
    assert cells(y) == cells(x)


def test_bad_coordinates_store_nothing():
    x = sn.field(sn.i32)
    sn.root.pointer(sn.i, 4).place(x)
    with pytest.raises(IndexError, match="row 1"):
        x.from_coo([[0], [4]], [1, 1])
    with pytest.raises(ValueError, match="whole numbers"):
        x.from_coo([[0.5]], [1])
    x.from_coo([], [])
    assert cells(x) == {}


def test_copy_from_crosses_layouts():
    x, y = sn.field(sn.i32), sn.field(sn.f32, shape=8)
    sn.root.pointer(sn.i, 4).dense(sn.i, 2).place(x)
    x[3] = 4
    y.fill(1)
    y.copy_from(x)
    assert y.to_numpy().tolist() == [0, 0, 0, 4, 0, 0, 0, 0]


def test_a_small_field_among_others_comes_back_whole_and_in_boxes():
    before, x, after = sn.field(sn.u8), sn.Matrix.field(2, 2, sn.i16), sn.field(sn.f64)
    rows = sn.root.dense(sn.j, 5)
    rows.place(sn.field(sn.i32))
    rows.dense(sn.ik, (3, 1)).place(before, x, after, offset=(1, -2, 0))
    given = np.arange(60, dtype=np.int16).reshape(*x.shape, 2, 2)
    before.fill(7), x.from_numpy(given), after.fill(-1)
    assert (x.to_numpy() == given).all() and x.to_numpy().flags.c_contiguous
    assert (x.to_numpy(lo=(2, -1, 0), hi=(3, 1, 1)) == given[1:2, 1:3]).all()
