import snodes as sn
from passes.stages import dense, forwarded, inside, ops, shared, sparse, switch_off, written


def test_a_variable_that_a_loop_leaves_alone_becomes_its_value():
    x = dense()

    def program():
        scale = x[0]
        scale = scale * 2
        for i in x:
            x[i] = scale

    assert ops(written(program), "get") and not ops(forwarded(program), "var", "get", "set")


def test_a_variable_that_a_loop_or_a_branch_sets_stays():
    x = dense()

    def program():
        for i in x:
            total, sign = 0.0, 1.0
            for j in range(i):
                total = total + x[j]
            if i > 3:
                sign = -1.0
            x[i] = total * sign

    body = forwarded(program)
    assert len(ops(body, "var")) == 2 and inside(ops(body, "for")[0], "get")


def read_twice(x, y):
    def program():
        for i in range(8):
            for j in range(4):
                y[j] = x[i]
                y[j + 4] = x[i]

    body = shared(program)
    return len(ops(body, "read")), len(inside(ops(body, "for")[0], "read"))


def test_reads_are_shared_and_hoisted_unless_the_task_writes_the_field():
    x = dense()
    assert read_twice(x, dense()) == (1, 0)
    assert read_twice(x, x) == (2, 2)


def test_each_half_of_that_can_be_switched_off():
    switch_off("hoisting")
    assert read_twice(dense(), dense()) == (1, 1)
    switch_off("sharing")
    assert read_twice(dense(), dense()) == (2, 2)


def test_a_read_is_not_shared_across_a_deactivation_in_its_tree():
    (top, x), (other, _), y = sparse(), sparse(), dense()

    def reads(node):
        def program():
            y[0] = x[0]
            sn.deactivate(node, 0)
            y[1] = x[0]

        return len(ops(shared(program), "read"))

    assert (reads(other), reads(top)) == (1, 2)


def test_a_query_is_not_shared_across_a_write_that_may_activate():
    (top, x), y = sparse(), dense()

    def queries(field):
        def program():
            y[0] = sn.is_active(top, 0)
            field[2] = 1
            y[1] = sn.is_active(top, 0)

        return len(ops(shared(program), "query"))

    assert (queries(y), queries(x)) == (1, 2)
