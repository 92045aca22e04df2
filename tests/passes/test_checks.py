import pytest

import snodes as sn
from passes.stages import dense, inside, ops, switch_off, touching, versioned


def conditions(index):
    """What guards the store in each copy of the loop."""
    x, n = dense(), dense(dtype=sn.i32)

    def program():
        sn.loop_config(serialize=True)
        for j in range(n[0], n[1]):
            x[index(j)] = 1

    return [op.args[1].code for op in touching(versioned(program), x, "store")]


def test_a_loop_gets_a_copy_without_checks_and_keeps_the_one_with_them():
    assert conditions(lambda j: j) == conditions(lambda j: j - 3) == ["assumed", "lt"]


def test_an_index_that_may_fail_between_two_good_ends_keeps_its_check():
    assert conditions(lambda j: j * j) == conditions(lambda j: j ^ 5) == ["lt"]


def test_it_can_be_switched_off():
    switch_off("versions")
    assert conditions(lambda j: j) == ["lt"]


def test_only_the_innermost_loop_is_copied_and_no_load_leaves_its_guard():
    x, y, n = dense((8, 8)), dense(), dense(dtype=sn.i32)

    def program():
        sn.loop_config(serialize=True)
        for i in range(n[0]):
            for j in range(n[1]):
                y[j] = x[i, j]

    body = versioned(program)
    outer, fast, _ = ops(body, "for")
    [choice] = [op for op in inside(outer, "if") if fast in op.blocks[0]]
    unchecked = [op for op in touching(body, x, "load") if op.args[1].code == "assumed"]
    assert unchecked and set(unchecked) <= set(ops(choice.blocks[0], "load"))


@pytest.mark.parametrize(("start", "stop"), [(-1, 5), (5, 65)])
def test_a_loop_with_either_end_outside_keeps_its_checks(start, stop):
    x = dense(64)

    def program():
        sn.loop_config(serialize=True)
        for j in range(start, stop):
            x[j] = 1

    assert [op.args[1].code for op in touching(versioned(program), x, "store")] == ["lt"]
