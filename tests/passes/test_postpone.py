import snodes as sn
from passes.stages import level, postponed, sparse


def test_a_deactivation_that_ends_its_iteration_is_postponed():
    _, x = sparse(leaf="bitmasked")

    def program():
        for i in x:
            if x[i] > 0:
                sn.deactivate(x.snode, i)
            else:
                x[i + 1] = 1

    assert postponed(program) == [level(x.snode)]


def test_one_that_the_iteration_could_notice_is_not():
    _, x, y = sparse(2, leaf="bitmasked")

    def reads():
        for i in x:
            sn.deactivate(x.snode, i)
            print(y[i])

    def asks():
        for i in x:
            if i % 2:
                sn.deactivate(x.snode, i)
            print(sn.is_active(x.snode, i))

    def comes_round():
        for i in x:
            for n in range(i):
                x[n] += 1
                sn.deactivate(x.snode, n)

    assert postponed(reads) == postponed(asks) == postponed(comes_round) == []


def test_a_few_deactivations_do_not_pay_for_a_look_at_every_block():
    _, x = sparse(leaf="bitmasked")

    def program():
        for i in range(3):
            sn.deactivate(x.snode, i)

    assert postponed(program) == []


def test_nothing_is_postponed_in_a_tree_where_something_else_vanishes():
    top, x = sparse(leaf="bitmasked")

    def program():
        for i in x:
            sn.deactivate(top, 0)
            sn.deactivate(x.snode, i)

    assert postponed(program) == []
