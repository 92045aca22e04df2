import numpy as np
import pytest
from helpers import cells, raises_by_sync

import snodes as sn

pytestmark = pytest.mark.usefixtures("arch")


def lists(most=100, chunk=None, dtype=sn.i32, **options):
    x = sn.field(dtype)
    return x, sn.root.pointer(sn.i, 4).dynamic(sn.j, most, chunk).place(x, **options)


@pytest.mark.parametrize("chunk", [8, 512, 2**13])
def test_a_loop_visits_each_item_once_wherever_its_list_ends(chunk):
    x, node = lists(9000, chunk, offset=(-2, 5))
    lengths, visits = [1, chunk, chunk + 1, 9000 if chunk > 512 else 0], sn.field(sn.i32, shape=(4, 9000))
    for n, length in enumerate(lengths):
        if length:
            x[n - 2, length + 4] = 1

    @sn.kernel
    def visit():
        for i, j in x:
            visits[i + 2, j - 5] += 1

    visit()
    sn.deactivate(node, 2)
    visit()
    assert np.array_equal(visits.to_numpy(), (np.arange(9000) < np.c_[lengths]) * np.c_[[2, 2, 1, 2]])


@pytest.mark.parametrize("is_sparse", [False, True])
def test_clearing_large_chunks_leaves_no_item_behind(is_sparse):
    x = sn.Vector.field(9, sn.u8)
    top = (sn.root.pointer if is_sparse else sn.root.dense)(sn.i, 4)
    node = top.dynamic(sn.j, 20000, 2**13).place(x)

    @sn.kernel
    def fill(n: int, length: int):
        for j in range(length):
            x[n, j] = [7] * 9

    for cleared in (node, top):
        for n, length in enumerate([1, 1821, 2**13 + 3, 5]):
            fill(n, length)
        sn.deactivate(node, 3)
        cleared.deactivate_all()
        for n in range(3):
            x[n, 2**13 + 9] = [0] * 9
        assert not x.to_numpy(lo=(0, 0), hi=(3, 2**13 + 9)).any()
        top.deactivate_all()


@pytest.mark.parametrize(
    ("most", "chunk"), [(5000, None), (5000, 1), (2**30, 32), (2**31 - 1, None), (5000, 10**6)]
)
def test_racing_appends_each_get_their_own_slot(most, chunk):
    x, node = lists(most, chunk)
    slots = sn.field(sn.i32, shape=15000)

    @sn.kernel
    def fill():
        for n in slots:
            slots[n] = sn.append(node, n % 3, n)

    fill()
    assert [x[n].length() for n in range(4)] == [5000, 5000, 5000, 0]
    assert cells(x) == {(n % 3, slot): n for n, slot in enumerate(slots.to_numpy().tolist())}


def test_length_and_reads_do_not_activate():
    x, node = lists()
    assert (sn.length(node, 2), x[2, 5], node.parent().active_count()) == (0, 0, 0)


def test_writing_past_the_end_extends_with_zeros():
    x, _ = lists(chunk=8)
    x[1, 40] = 7
    assert (x[1].length(), x[1, 41]) == (41, 0)
    assert list(cells(x).values()) == [0] * 40 + [7]


def test_deactivate_empties_one_list():
    x, node = lists()
    x[0, 3], x[1, 3] = 1, 2
    sn.deactivate(node, 0)
    x[0].append(5)
    assert (x[0].length(), x[0, 3], x[1, 3]) == (1, 0, 2)


def test_a_fields_methods_use_its_offset():
    x, node = lists(offset=(-2, 10))
    assert x[-2].append(8) == 10
    assert (sn.length(node, 0), cells(x), x[-2].pop()) == (1, {(-2, 10): 8}, 8)


def test_append_with_no_value_reserves_a_slot_for_several_fields():
    a, b = sn.field(sn.i32), sn.Vector.field(2, sn.f32)
    node = sn.root.dynamic(sn.i, 1000).place(a, b)

    @sn.kernel
    def fill():
        for n in range(600):
            slot = sn.append(node, [])
            a[slot], b[slot] = n, [n, -n]

    fill()
    assert sn.length(node, []) == 600
    assert sorted(a.to_numpy()[:600]) == list(range(600))
    assert np.array_equal(b.to_numpy()[:, 1], -a.to_numpy())


def test_items_can_be_matrices_and_structs():
    pair = sn.types.struct(tag=sn.u8, m=sn.types.matrix(2, 2, sn.f64))
    x, node = lists(dtype=pair)

    @sn.kernel
    def fill():
        x[0].append(pair(1, [[1, 2], [3, 4]]))
        sn.append(node, 0, pair(tag=2, m=0.5))

    fill()
    assert x[0].pop().to_dict() == {"tag": 2, "m": [[0.5, 0.5], [0.5, 0.5]]}
    assert x[0, 0].m.to_list() == [[1, 2], [3, 4]]


def test_pop_gives_the_last_item_and_leaves_zero_behind():
    x, _ = lists(chunk=8)

    @sn.kernel
    def churn() -> int:
        sn.loop_config(serialize=True)
        for n in range(9):
            x[0].append(n + 1)
        return x[0].pop() * 10 + x[0].pop()

    assert churn() == 98
    x[0, 9] = 1
    assert list(cells(x).values()) == [1, 2, 3, 4, 5, 6, 7, 0, 0, 1]


def test_popping_an_empty_list_is_an_error():
    x, _ = lists()
    with raises_by_sync(IndexError, r"empty list at \[2\]"):
        x[2].pop()
    assert x[2].length() == 0


@pytest.mark.core
def test_a_full_list_stores_nothing_and_is_an_error():
    x, _ = lists(most=10)
    refused = sn.field(sn.i32, shape=())

    @sn.kernel
    def overfill():
        for _ in range(500):
            refused[None] += x[1].append(7) == -1

    with raises_by_sync(sn.OutOfRangeError, r"full list of 10 items at \[1\]"):
        overfill()
    assert (refused[None], x[1].length(), cells(x)) == (490, 10, {(1, n): 7 for n in range(10)})


def test_a_shorter_array_sets_the_length():
    x = sn.field(sn.f32)
    sn.root.dynamic(sn.i, 1000).place(x)
    x.from_numpy(np.ones(700))
    x.from_numpy(np.array([3.0, 0.0]))
    assert cells(x) == {(0,): 3, (1,): 0}
    assert x.to_numpy().sum() == 3


@pytest.mark.core
@pytest.mark.parametrize("run", [1, 5, 40, 1000])
def test_neighbouring_iterations_may_share_a_list_or_skip_their_turn(run):
    """Lanes that share a list make one atomic between them, wherever the runs of them begin and end."""
    x, _ = lists(1000, 8)
    slots, popped = (sn.field(sn.i32, shape=300) for _ in range(2))

    @sn.kernel
    def fill():
        for n in slots:
            if n % 7 != 3:
                slots[n] = x[n // run % 4].append(n)

    @sn.kernel
    def drain():
        for n in slots:
            if n % 7 != 3:
                popped[n] = x[n // run % 4].pop()

    fill()
    chosen, found = [n for n in range(300) if n % 7 != 3], slots.to_numpy()
    assert cells(x) == {(n // run % 4, found[n]): n for n in chosen} and len(cells(x)) == len(chosen)
    drain()
    assert sorted(popped.to_numpy()[chosen]) == chosen and not cells(x)
