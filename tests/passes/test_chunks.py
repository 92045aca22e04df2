import snodes as sn
from passes.stages import chunked, dense, inside, ops, switch_off


def a_list():
    x = sn.field(sn.f32)
    sn.root.dense(sn.i, 4).dynamic(sn.j, 256, 16).place(x)
    return x


def walking(x, y, start=0):
    def program():
        for i in range(4):
            for j in range(start, x[i].length()):
                if x[i, j] < 0:
                    break
                y[i, j] = 1

    return chunked(program)


def loops(x, y=None, start=0):
    return ops(walking(x, dense((4, 256)) if y is None else y, start), "for")


def lookups(loop):
    return [op for op in inside(loop, "load") if op.attr.region is None]


def test_a_chunk_is_found_once_for_all_its_items():
    chunks, items = loops(a_list())
    assert lookups(chunks) and not lookups(items) and items.high == 15


def test_a_break_leaves_both_loops():
    chunks, items = loops(a_list())
    assert [op.attr for op in inside(items, "exit")] == [chunks]


def test_a_loop_that_starts_within_a_chunk_stays_whole():
    [loop] = loops(a_list(), start=1)
    assert lookups(loop)


def test_a_loop_that_may_add_chunks_looks_for_each_item_that_it_reads():
    x = a_list()
    assert lookups(loops(x, x)[-1])


def test_it_can_be_switched_off():
    switch_off("chunks")
    assert len(loops(a_list())) == 1


def test_a_loop_with_a_known_end_can_be_left():
    x, y = a_list(), dense((4, 256))

    def program():
        for i in range(4):
            for j in range(min(x[i].length(), 64)):
                if x[i, j] < 0:
                    break
                y[i, j] = 1

    outer, _ = ops(body := chunked(program), "for")
    assert [op.attr for op in ops(body, "exit")] == [outer]
