import pytest

import snodes as sn
from passes.stages import cursors, dense, sparse


@pytest.mark.parametrize(("steps", "sizes"), [((0, 1, 16), [3]), ((0, 1, 17, 18), [2, 2]), ((0,), [])])
def test_a_cursor_serves_the_accesses_that_two_blocks_hold(steps, sizes):
    (_, x), where = sparse(), dense(dtype=sn.i32)

    def program():
        for p in where:
            for step in sn.static(steps):
                x[where[p] + step] += 1

    assert [len(each.accesses) for each in cursors(program)] == sizes


def test_it_is_kept_through_the_loop_in_which_its_index_moves():
    (_, x), where = sparse(), dense(dtype=sn.i32)

    def program():
        for p in where:
            at = where[p]
            while x[at] > 0:
                at += 1

    assert [each.kept_through.code for each in cursors(program)] == ["loop"]


def test_there_is_none_for_reads_of_what_the_loop_writes_or_where_blocks_may_go():
    (top, x), where = sparse(), dense(dtype=sn.i32)

    def sees_its_writes():
        for p in where:
            x[p] = x[where[p]] + x[where[p] + 1]

    def deactivates():
        for p in where:
            x[where[p]], x[where[p] + 1] = 1, 2
            sn.deactivate(top, 0)

    assert cursors(sees_its_writes) == cursors(deactivates) == []
