import pytest

import snodes as sn
from passes.stages import CPU, GPU, dense, inside, ops, scheduled, sparse, switch_off, team, touching

each_target = pytest.mark.parametrize("target", [CPU, GPU], ids=["cpu", "gpu"])


def filling(count):
    x = dense()

    def program():
        for i in range(count):
            x[i] = 1

    return program


@each_target
def test_groups_of_lanes_cover_a_loop_exactly(target):
    body = scheduled(filling(1 << 16), target)
    [groups] = ops(body, "groups")
    [lanes] = inside(groups, "lanes")
    assert groups.args[0].attr * lanes.args[0].attr == 1 << 16
    assert inside(lanes, "write") and not ops(body, "each", "index")


@each_target
def test_the_last_group_of_an_odd_count_is_cut_short(target):
    [lanes] = ops(scheduled(filling((1 << 16) + 1), target), "lanes")
    assert lanes.args[0].code == "min"


def test_a_loop_of_more_iterations_than_an_i32_holds_counts_in_i64():
    x = dense()

    def counting_type(side):
        def program():
            for i, j in sn.ndrange(side, side):
                x[0] = i + j

        return ops(scheduled(program, GPU), "groups")[0].type

    assert (counting_type(1 << 15), counting_type(1 << 16)) == (sn.i32, sn.i64)


@each_target
def test_a_team_is_one_thread_for_serial_code_or_with_lanes_off(target):
    x = dense()

    def serial():
        x[0] = 1

    assert (team(filling(64), target), team(serial, target)) == (target.team, 1)
    switch_off("lanes")
    assert team(filling(64), target) == 1


def walks_left(x, y, distance=0, doomed=None):
    def program():
        for i in x:
            y[i + distance] = 1
            if sn.static(doomed is not None):
                sn.deactivate(doomed, 0)

    body = scheduled(program)
    assert len(ops(body, "write") + touching(body, y, "store")) == 1
    return len(ops(body, "write"))


def test_the_loops_own_cell_needs_no_walk():
    assert walks_left(*sparse(2)[1:]) == 0
    switch_off("own_cell")
    assert walks_left(*sparse(2)[1:]) == 1


def test_another_cell_another_tree_or_a_cell_that_may_vanish_needs_one():
    (top, x, y), (_, elsewhere) = sparse(2), sparse()
    assert walks_left(x, y, 1) == walks_left(x, elsewhere) == walks_left(x, y, doomed=top) == 1


def test_a_write_at_the_own_cell_of_a_bitmasked_sibling_activates_it():
    (top, x), masked, plain = sparse(), sn.field(sn.f32), sn.field(sn.f32)
    top.bitmasked(sn.i, 16).place(masked)
    top.dense(sn.i, 16).place(plain)

    def activations(y):
        def program():
            for i in x:
                y[i] = 1

        return len(ops(scheduled(program), "change"))

    assert (activations(masked), activations(plain)) == (1, 0)


def test_a_sibling_with_blocks_of_another_size_needs_a_walk():
    (top, x), y = sparse(), sn.field(sn.f32)
    top.dense(sn.i, 8).place(y)
    assert walks_left(x, y) == 1
