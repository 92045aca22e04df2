"""Fields in users' own Numba functions."""

import subprocess
import sys

import numba
import numpy as np
import pytest
from helpers import cells, every_grid, nonzero, run_script
from limits import limited

import snodes as sn


@pytest.fixture(autouse=True)
def on_the_cpu():
    sn.init(arch=sn.cpu)
    yield
    sn.reset()


@numba.njit
def smooth(source, target):
    for i, j in source:
        target[i, j] = (
            source[i - 1, j] + source[i + 1, j] + source[i, j - 1] + source[i, j + 1] - source[i, j]
        )


@sn.kernel
def smooth_in_a_kernel(source: sn.template(), target: sn.template()):
    for i, j in source:
        target[i, j] = (
            source[i - 1, j] + source[i + 1, j] + source[i, j - 1] + source[i, j + 1] - source[i, j]
        )


@numba.njit
def store(x, index, new):
    x[index] = new


@numba.njit
def fetch(x, index):
    return x[index]


@numba.njit(parallel=True)
def count(x, points):
    for p in numba.prange(len(points)):
        sn.atomic_add(x, points[p], 1)


@every_grid
def test_a_stencil_matches_the_kernel(grid):
    source, ours, theirs = fields = [sn.field(sn.i32) for _ in range(3)]
    for each in fields:
        grid().place(each, offset=(-8, 4))
    random = np.random.default_rng(0)
    source.from_coo(random.integers(0, 24, (20, 2)) + np.array([-8, 4]), random.integers(1, 99, 20))
    smooth(source, ours)
    smooth_in_a_kernel(source, theirs)
    assert cells(ours) == cells(theirs) and len(nonzero(ours)) >= 20


@pytest.mark.parametrize(
    ("node", "limit"),
    [
        (lambda: sn.root.pointer(sn.ij, 8).pointer(sn.ij, 32).dense(sn.ij, 2), None),
        (lambda: sn.root.pointer(sn.ij, 8).pointer(sn.ij, 32).dense(sn.ij, 2), 20 << 20),
        (lambda: sn.root.pointer(sn.ij, 16).bitmasked(sn.ij, 32), None),
        (lambda: sn.root.hash(sn.ij).dense(sn.ij, 2), None),
        (lambda: sn.root.pointer(sn.i, 512).dynamic(sn.j, 512, 4), None),
    ],
    ids=["pointers", "pools that grow", "bitmasked", "a table that grows", "lists"],
)
def test_threads_that_activate_together_lose_nothing(node, limit):
    sn.init(arch=sn.cpu, memory_limit=limit)
    x, expected = sn.field(sn.i32), sn.field(sn.i32)
    for each in (x, expected):
        node().place(each)
    points = np.tile(np.random.default_rng(1).integers(0, 512, (40_000, 2)), (8, 1))
    count(x, points)
    expected.from_coo(*np.unique(points, axis=0, return_counts=True))
    assert cells(x) == cells(expected)


def test_a_loop_sees_each_active_cell_once_after_blocks_were_freed():
    @numba.njit
    def visit(x):
        return [i for i in x]

    x = sn.field(sn.f32)
    block = sn.root.pointer(sn.i, 8)
    block.dense(sn.i, 3).place(x, offset=-6)
    for i in (-6, 0, 9):
        store(x, i, 1)
    sn.deactivate(block, 2)
    assert sorted(visit(x)) == [-6, -5, -4, 9, 10, 11]


def test_activity_and_additions_are_as_in_a_kernel():
    @numba.njit
    def work(x):
        before = sn.is_active(x, (1, 1))
        return (
            before,
            sn.atomic_add(x, (-7, -7), 2.5),
            sn.atomic_add(x, (-7, -7), 1),
            sn.is_active(x, (1, 1)),
            x.shape,
        )

    x = sn.field(sn.f64)
    sn.root.pointer(sn.ij, 2).bitmasked(sn.ij, 4).place(x, offset=(-8, -8))
    assert work(x) == (False, 0, 2.5, True, (8, 8))
    assert cells(x) == {(-7, -7): 3.5} and sn.is_active(x.parent(), (1, 1))


def test_vectors_matrices_members_and_single_values():
    v, m, total = (
        sn.Vector.field(3, sn.f32),
        sn.Matrix.field(2, 2, sn.i16, shape=4),
        sn.field(sn.u1, shape=()),
    )
    for axis in range(3):
        sn.root.pointer(sn.i, 4).place(v.get_scalar_field(axis))
    body = sn.Struct.field({"mass": sn.f32, "age": sn.u8}, shape=3)
    for given, new in (((1, 2.5, 3), (1, 2.5, 3)), (np.arange(3.0), (0, 1, 2)), (7, (7, 7, 7))):
        store(v, 2, given)
        assert fetch(v, 2) == new == tuple(v[2])
    store(m, 1, ((1, 2), (3, 4)))
    store(total, None, True)
    store(body.age, 2, 200)
    assert fetch(m, 1) == ((1, 2), (3, 4)) and m[1][1, 0] == 3
    assert fetch(total, ()) is True and body.age.to_numpy().tolist() == [0, 0, 200]
    with pytest.raises(ValueError, match="wrong length"):
        store(v, 2, np.zeros(2))


def test_fields_of_one_layout_share_a_compiled_function_but_no_data():
    @numba.njit
    def mark(pair, i):
        pair[0][i] = 1
        pair[1][i + 4] = 2

    a, b = sn.field(sn.i32), sn.field(sn.i32)
    for each in (a, b):
        sn.FieldsBuilder().pointer(sn.i, 8).place(each)
    mark((a, b), 0)
    mark((b, a), 1)
    assert (cells(a), cells(b), len(mark.signatures)) == ({(0,): 1, (5,): 2}, {(4,): 2, (1,): 1}, 1)


def test_out_of_range_reads_give_zero_and_writes_raise():
    x = sn.field(sn.i32)
    sn.root.pointer(sn.i, 4).dense(sn.i, 4).place(x)
    assert fetch(x, -1) == fetch(x, 2**32) == 0
    for index in (16, -1, 2**32 + 1):
        with pytest.raises(
            sn.OutOfRangeError, match=rf"Numba function: index \[{index}\] is outside \[0:16\]"
        ):
            store(x, index, 5)
    store(x, 3, 5)
    assert nonzero(x) == {(3,): 5}


def test_the_memory_limit_raises_and_leaves_a_usable_tree():
    sn.init(arch=sn.cpu, memory_limit=1 << 20)
    x = sn.field(sn.i32)
    block = sn.root.pointer(sn.i, 4096)
    block.dense(sn.i, 1024).place(x)
    with pytest.raises(sn.OutOfMemoryError, match="memory_limit"):
        count(x, np.arange(4096)[:, None] * 1024)
    block.deactivate_all()
    store(x, 5, 1)
    assert nonzero(x) == {(5,): 1}


def test_what_cannot_work_says_why():
    x = sn.field(sn.i32, shape=(4, 4))
    with pytest.raises(numba.TypingError, match="takes 2 integer indices"):
        fetch(x, 1)
    with pytest.raises(numba.TypingError, match="an element of this field is int32"):
        store(x, (1, 1), (1, 2))
    with pytest.raises(numba.TypingError, match="only through an argument"):
        numba.njit(lambda: x[0, 0])()
    with pytest.raises(sn.KernelTypeError, match="members"):
        fetch(sn.Struct.field({"mass": sn.f32}, shape=3), 0)
    with pytest.raises((sn.LayoutError, numba.TypingError), match="not placed"):
        fetch(sn.field(sn.i32), 0)
    fetch(x, (0, 0))
    sn.reset()
    with pytest.raises(sn.LayoutError, match="destroyed"):
        fetch(x, (0, 0))


def test_a_gpu_field_is_refused(arch):
    x = sn.field(sn.i32, shape=4)
    if arch == "cpu":
        assert fetch(x, 0) == 0
    else:
        with pytest.raises(sn.KernelTypeError, match="runs on the CPU"):
            fetch(x, 0)


def test_a_cached_function_works_in_a_new_process(tmp_path):
    script = """
        import numba, snodes as sn

        @numba.njit(cache=True)
        def fill(x):
            for i in range(9000):
                x[8 * i] = 1

        x = sn.field(sn.i32)
        sn.root.hash(sn.i).dense(sn.i, 2).place(x)
        fill(x)
        print(x.to_coo()[1].sum(), len(fill.stats.cache_hits))
    """
    first = run_script(tmp_path / "run.py", script)
    again = subprocess.run(limited(sys.executable, tmp_path / "run.py"), capture_output=True, text=True)
    assert (first, again.stdout) == (("9000 0\n", ""), "9000 1\n")
