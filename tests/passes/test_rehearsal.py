import pytest

import snodes as sn
from passes.stages import dense, ops, rehearsed, sparse
from snodes.ir.fold import split_constant


def touched(program):
    body = rehearsed(program)
    assert not ops(body, "write") and {op.update.operator for op in ops(body, "update")} == {"touch"}
    return [split_constant(op.args[0])[1] for op in ops(body, "update")]


@pytest.mark.parametrize(
    ("leaf", "offsets", "kept"),
    [
        ("dense", (0, 1, 2), [0, 2]),
        ("dense", (16, 3, 0), [16, 0]),
        ("dense", (0, 3, 17), [0, 3, 17]),
        ("dense", (0, 1, 9, 17, 18, 30), [0, 9, 18, 30]),
        ("bitmasked", (0, 1, 2), [0, 1, 2]),
    ],
)
def test_a_cell_between_two_that_are_within_a_block_of_each_other_is_not_touched(leaf, offsets, kept):
    (_, x), where = sparse(leaf=leaf), dense(dtype=sn.i32)

    def program():
        for p in where:
            where[p] += 1
            cell = where[p] ^ 3
            for offset in sn.static(offsets):
                x[cell + offset] += 1

    assert touched(program) == kept


def test_a_write_that_may_not_happen_stands_in_for_no_other():
    (_, x), where = sparse(), dense(dtype=sn.i32)

    def program():
        for p in where:
            cell = where[p]
            x[cell] += 1
            x[cell + 1] += 1
            if cell == 7:
                continue
            x[cell + 2] += 1

    assert touched(program) == [0, 1, 2]


def test_a_loop_over_a_blocks_list_is_rehearsed_if_it_leaves_the_lists_alone():
    (top, x), member = sparse(), sn.field(sn.i32)
    top.dynamic(sn.j, 64, 8).place(member)

    def program():
        for block, n in member:
            x[member[block, n]] += 1

    assert touched(program) == [0]
