import snodes as sn
from passes.stages import dense, ops, place, promoted, switch_off


def accesses(body, field):
    return [op.code for op in ops(body, "read", "write") if op.attr is place(field)]


def test_a_sum_in_an_inner_loop_touches_memory_before_and_after_it():
    x, force = dense(), dense()

    def program():
        for i in range(32):
            for j in range(32):
                if i != j:
                    force[i] += x[j]

    body = promoted(program)
    assert accesses(body, force) == ["read", "write"] and not accesses(ops(body, "for"), force)
    switch_off("promotion")
    x, force = dense(), dense()
    assert accesses(ops(promoted(program), "for"), force) == ["read", "write"]


def test_a_value_that_is_written_first_is_never_read():
    x, y = dense(), dense()

    def program():
        for i in range(32):
            x[i] = y[i] * 3
            if y[i] > 0:
                x[i] += 1

    body = promoted(program)
    assert accesses(body, x) == ["write"] and ops(body, "rounded_mul")


def test_a_cell_that_another_iteration_may_touch_stays_in_memory():
    x = dense()

    def program():
        for i in range(32):
            x[i // 2] = 1
            x[i // 2] = x[i // 2] * 2

    assert accesses(promoted(program), x) == ["write", "read", "write"]


def test_a_write_whose_activation_shows_stays_where_it_is():
    x = sn.field(sn.i32)
    (node := sn.root.bitmasked(sn.i, 32)).place(x)

    def program():
        for i in range(32):
            x[i] = 1
            x[i] = x[i] + sn.is_active(node, i)

    assert accesses(promoted(program), x) == ["write", "read", "write"]
