import pytest

from passes.stages import memory, merged, one_thread, ops, switch_off
from snodes.ir.statements import fence
from snodes.ir.types import f32
from snodes.ir.values import constant

ONE = constant(f32, 1)
HERE, ELSEWHERE = memory(), memory()
"""Accesses to one region may meet, whatever their addresses look like."""


def load(offset, region="x", start=HERE):
    return lambda: (start + offset).load(f32, region=region)


def store(offset, region="x", start=HERE):
    return lambda: (start + offset).store(ONE, region=region)


def atomic(offset, operator="add"):
    return lambda: (HERE + offset).atomic(operator, ONE, region="x")


def widths(code, *steps):
    with one_thread() as body:
        for step in steps:
            step()
    return [op.attr.width for op in ops(merged(body), code) if op.attr.region in ("x", "y")]


@pytest.mark.parametrize(("code", "access"), [("load", load), ("store", store), ("atomic", atomic)])
def test_adjacent_accesses_merge_up_to_sixteen_bytes(code, access):
    assert widths(code, *map(access, range(0, 24, 4))) == [4, 2]
    assert widths(code, access(0), fence, access(4)) == [1, 1]
    switch_off("merging")
    assert widths(code, access(0), access(4)) == [1, 1]


def test_a_load_may_span_a_gap_and_a_store_may_not():
    assert widths("load", load(0), load(8)) == [3]
    assert widths("store", store(0), store(8)) == [1, 1]


def test_a_wide_store_keeps_each_value_at_its_address():
    with one_thread() as body:
        for offset in (8, 0, 4):
            (HERE + offset).store(constant(f32, offset), region="x")
    [wide] = ops(merged(body), "store")
    assert (wide.attr.offset, [x.attr for x in wide.args[2:]]) == (0, [0, 4, 8])


def test_a_load_does_not_move_up_past_a_write_to_its_region():
    assert widths("load", load(0), store(0, "z", ELSEWHERE), load(4, "y")) == [2]
    assert widths("load", load(0), store(0, "y", ELSEWHERE), load(4, "y")) == [1, 1]


def test_a_store_does_not_move_down_past_an_access_to_its_region():
    assert widths("store", store(0), load(0, "z", ELSEWHERE), store(4, "y")) == [2]
    assert widths("store", store(0), load(0, "x", ELSEWHERE), store(4, "y")) == [1, 1]


def test_accesses_under_different_conditions_stay_apart():
    def guarded():
        (HERE + 4).store(ONE, ELSEWHERE.load(f32) > 0, region="x")

    assert widths("store", store(0), guarded) == [1, 1]


def test_only_additions_whose_results_are_unused_merge():
    def used():
        ELSEWHERE.store(atomic(4)(), region="z")

    assert widths("atomic", atomic(0), used) == widths("atomic", atomic(0, "max"), atomic(4, "max")) == [1, 1]


def test_an_addition_that_may_wait_does_not_take_along_one_that_may_not():
    def waiting():
        (HERE + 4).atomic("add", ONE, region="y", unordered=True)

    assert widths("atomic", atomic(0), waiting) == [1, 1]


def test_a_load_does_not_move_up_past_any_atomic_or_where_a_store_has_moved_to():
    assert widths("load", load(0, "y", ELSEWHERE), atomic(0, "max"), load(4, "x", ELSEWHERE)) == [1, 1]
    steps = store(0), load(0, "y", ELSEWHERE), store(4, "y"), load(4, "x", ELSEWHERE)
    assert (widths("store", *steps), widths("load", *steps)) == ([2], [1, 1])
