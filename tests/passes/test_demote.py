import pytest

import snodes as sn
from passes.stages import arrays, demote, demoted, dense, ops, parallel, place, some_bins, switch_off


def atomics_left(index):
    x, k = dense(), dense(dtype=sn.i32)

    def program():
        for i in range(32):
            x[index(i, k)] += 1

    body = demoted(program)
    assert len(ops(body, "update", "write")) == 1
    return len(ops(body, "update"))


@pytest.mark.parametrize("index", [lambda i, k: i, lambda i, k: i + 3, lambda i, k: i + k[0]])
def test_an_atomic_at_an_index_of_the_iterations_own_becomes_a_write(index):
    assert atomics_left(index) == 0
    switch_off("demotion")
    assert atomics_left(index) == 1


@pytest.mark.parametrize("index", [lambda i, k: 0, lambda i, k: i // 2, lambda i, k: i + k[i]])
def test_an_atomic_that_iterations_may_share_stays(index):
    assert atomics_left(index) == 1


def test_every_index_of_the_loop_must_take_part():
    x, y = dense((8, 8)), dense()

    def program():
        for i, j in x:
            x[j, i] += 1
            y[i] += 1

    assert len(ops(demoted(program), "update")) == 1


def test_an_access_at_another_index_keeps_the_atomics():
    x = dense()

    def program():
        for i in range(32):
            x[i] += 1
            x[i + 1] += 1

    assert len(ops(demoted(program), "update")) == 2


def test_an_iteration_may_have_a_row_to_itself():
    own, shared, crossed = dense((8, 8)), dense((8, 8)), dense((8, 8))

    def program():
        for i in range(7):
            for j in range(7):
                own[i, j + 1] += own[i, j]
                shared[i, j] += 1
                shared[i + 1, j + 1] += 1
                crossed[i, j] += 1
                crossed[j, i] += 1

    assert [op.attr[0] for op in ops(demoted(program), "update")] == [place(shared)] * 2 + [
        place(crossed)
    ] * 2


def test_a_particle_is_an_iterations_own_and_its_cell_is_not():
    bins, per_particle, per_cell = some_bins(), dense(), dense()

    def program():
        for p, cell in bins:
            per_particle[p] += 1
            per_cell[cell] += 1

    [left] = ops(demoted(program), "update")
    assert left.attr[0] is place(per_cell)


def test_one_thread_needs_no_atomic_and_still_gets_the_old_value():
    x, y = dense(), dense()

    def program():
        y[0] = sn.atomic_max(x[0], 5)

    body = demoted(program)
    assert not ops(body, "update") and ops(body, "write")[-1].args[-1] is ops(body, "read")[0]


def test_two_arrays_keep_their_atomics_because_they_may_overlap():
    def left(count):
        with parallel(8) as (body, i):
            for each in arrays(count):
                each.update([i], "add", 1)
        return len(ops(demote(body), "update"))

    assert (left(1), left(2)) == (0, 2)
