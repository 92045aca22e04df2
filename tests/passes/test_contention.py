import snodes as sn
from passes.stages import contested, level, sparse


def racing(node, x, distance):
    def program():
        for i in range(64):
            sn.deactivate(node, i)
            x[i + distance] = 1

    return contested(program)


def test_a_bitmasked_cell_is_contested_if_another_iteration_may_write_it():
    _, x = sparse(leaf="bitmasked")
    assert racing(x.snode, x, 1) == [level(x.snode)]
    assert racing(x.snode, x, 0) == []


def test_a_write_below_the_node_contests_it():
    x, node = sn.field(sn.f32), sn.root.bitmasked(sn.i, 64)
    node.dense(sn.i, 4).place(x)
    assert racing(node, x, 0) == [level(node)]


def test_a_write_elsewhere_and_a_pointer_cell_are_not_contested():
    (_, masked), (top, x) = sparse(leaf="bitmasked"), sparse()
    assert racing(masked.snode, x, 1) == racing(top, x, 1) == []


def test_one_thread_has_no_rival():
    _, x = sparse(leaf="bitmasked")

    def program():
        sn.deactivate(x.snode, 0)
        x[1] = 1

    assert contested(program) == []
