import pytest

import snodes as sn
from passes.stages import CPU, GPU, inside, ops, scheduled, some_bins, sparse, switch_off, touching

each_target = pytest.mark.parametrize("target", [CPU, GPU], ids=["cpu", "gpu"])


def stencil(x, out):
    def program():
        for i in x:
            out[i] = x[i - 1] + x[i] + x[i + 1]

    return program


def scatter(x, y, read):
    def program():
        for i in x:
            for d in sn.static(range(3)):
                y[i + d] += read[i]

    return program


def phases(body, *codes):
    """The codes that occur between each barrier and the next, where any does."""
    found = [set()]
    for op in ops(body, "barrier", *codes):
        if op.code == "barrier":
            found.append(set())
        else:
            found[-1].add(op.code)
    return [each for each in found if each]


@each_target
def test_a_stencil_copies_three_blocks_and_waits_before_it_reads_the_copy(target):
    _, x, out = sparse(2)
    body = scheduled(stencil(x, out), target)
    copies, [result] = touching(body, x, "load"), touching(body, out, "store")
    order = ops(body, "load", "store", "barrier")
    assert len(copies) == 3 and not ops(body, "read")
    assert ops(order[order.index(copies[-1]) : order.index(result)], "barrier")


def test_a_field_with_other_blocks_is_copied_by_a_walk_for_each_cell():
    (_, x), y = sparse(), sn.field(sn.f32)
    sn.root.pointer(sn.i, 16).dense(sn.i, 8).place(y)

    def program():
        for i in x:
            x[i] = y[i - 1] + y[i] + y[i + 1]

    body = scheduled(program)
    assert len(ops(body, "read")) == 1 and ops(body, "scratch")


@each_target
def test_additions_go_to_a_tile_and_then_to_the_cells_that_they_touched(target):
    _, x, y = sparse(2)
    body = scheduled(scatter(x, y, x), target)
    assert phases(body, "store", "atomic", "update") == [{"store"}, {"store", "atomic"}, {"update"}]
    [flush] = [op for op in ops(body, "lanes") if inside(op, "update")]
    [mark] = inside(flush, "if")
    assert len(inside(mark, "update")) == len(ops(body, "update")) == 1


def marks(stop_early):
    _, x, y = sparse(2)

    def program():
        for i in x:
            for d in sn.static(range(3)):
                y[i + d] += 1
            if stop_early and x[i] > 0:
                continue
            y[i + 3] += 1

    stores = ops(scheduled(program), "store")
    return sum(op.args[2].type is sn.u8 and op.args[2].attr == 1 for op in stores)


def test_additions_share_a_mark_only_if_all_or_none_of_them_run():
    assert (marks(stop_early=False), marks(stop_early=True)) == (1, 2)


def test_a_binned_scatter_sums_in_registers_on_a_gpu_alone():
    _, y = sparse()
    bins = some_bins(grid=y)

    def program():
        for _, cell in bins:
            y[cell] += 1
            y[cell + 1] += 1

    assert [len(ops(scheduled(program, target), "atomic")) for target in (CPU, GPU)] == [2, 0]


def test_there_is_no_tile_where_it_would_be_stale_or_tiles_are_off():
    _, x, y = sparse(2)
    assert not ops(scheduled(stencil(x, x)) + scheduled(scatter(x, y, y)), "scratch")
    switch_off("tiles")
    assert not ops(scheduled(stencil(*sparse(2)[1:])), "scratch")
