import pytest

from passes.stages import one_thread, switch_off
from passes.test_merge import ELSEWHERE, atomic, load, store
from snodes.ir.nodes import walk
from snodes.ir.statements import fence
from snodes.passes.sink import sink_writes


def order(*steps):
    with one_thread() as body:
        for step in steps:
            step()
    sink_writes(body)
    return [op.code for op in walk(body) if op.code in ("load", "store", "atomic") and op.attr.region]


def test_writes_keep_their_order_and_wait_for_loads_of_other_regions():
    assert order(store(0), atomic(4), load(0, "y")) == ["load", "store", "atomic"]


@pytest.mark.parametrize("steps", [(load(8, "x", ELSEWHERE),), (fence, load(0, "y"))])
def test_a_write_stays_before_what_may_see_it(steps):
    assert order(store(0), *steps) == ["store", "load"]


def test_it_can_be_switched_off():
    switch_off("sinking")
    assert order(store(0), load(0, "y")) == ["store", "load"]
