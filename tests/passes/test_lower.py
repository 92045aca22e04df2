import snodes as sn
from passes.stages import dense, inside, lowered, ops, sources, sparse, switch_off, touching


def test_only_a_write_to_a_sparse_field_may_activate():
    (top, x), y = sparse(), dense()

    def copying(source, target, passive=()):
        def program():
            sn.no_activate(*passive)
            for i in range(8):
                target[i] = source[i]

        return lowered(program)

    assert len(ops(copying(y, x), "call")) == 1
    assert not ops(copying(x, y), "call") and not ops(copying(y, x, [top]), "call")


def test_an_access_keeps_a_range_check_unless_its_index_is_known_to_fit():
    x = dense(64)

    def is_checked(count):
        def program():
            for i in range(count):
                x[i] = 1

        [store] = touching(lowered(program), x, "store")
        return store.args[1].code != "const"

    assert not is_checked(64) and is_checked(65)


def activations(deactivating):
    top, x, y = sparse(2)

    def program():
        for i in range(8):
            x[i] = 1
            if sn.static(deactivating):
                sn.deactivate(top, 0)
            y[i] = 2

    return len(ops(lowered(program), "call"))


def test_writes_to_one_cell_share_a_walk_unless_it_may_be_deactivated():
    assert (activations(False), activations(True)) == (1, 2)
    switch_off("sharing")
    assert activations(False) == 2


def test_a_read_walks_again_after_a_write_that_may_activate_its_cell():
    (_, x), y = sparse(), dense()

    def program():
        for i in range(8):
            y[i] = x[i]
            for j in range(3):
                y[i] = x[i]
                x[i + j] = 1

    body = lowered(program)
    before, within = touching(body, x, "load")
    assert within in inside(ops(body, "for")[0], "load") and before.args[0] is not within.args[0]


def test_an_addition_may_wait_unless_the_task_reads_the_field():
    x, y = dense(), dense()

    def may_wait(source):
        def program():
            for i in range(8):
                x[i // 2] += source[i]

        [addition] = touching(lowered(program), x, "atomic")
        return addition.attr.unordered

    assert may_wait(y) and not may_wait(x)


def test_a_write_that_activates_nothing_walks_afresh_if_another_may_have_activated_its_cell():
    (top, x), y, other = sparse(), sn.field(sn.f32), dense()
    leaf = top.dense(sn.i, 16)
    leaf.place(y)

    def is_unchanging(first):
        def program():
            sn.no_activate(leaf)
            for i in range(8):
                first[i] = 1
                y[i] = 2

        [store] = touching(lowered(program), y, "store")
        [lookup] = [op for op in sources(store.args[0]) if op.code == "load"]
        return lookup.pure

    assert is_unchanging(other) and not is_unchanging(x)
