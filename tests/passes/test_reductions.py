import pytest

import snodes as sn
from passes.stages import dense, inside, ops, reduced, sparse, switch_off


def atomics(program):
    """How many are in the loop, and how many after it."""
    body = reduced(program)
    within = len(inside(ops(body, "each")[0], "update"))
    return within, len(ops(body, "update")) - within


def totalling(s, atomic=sn.atomic_add):
    def program():
        for i in range(100):
            atomic(s[0], i)

    return program


@pytest.mark.parametrize(
    ("dtype", "atomic", "total_type", "start"),
    [
        (sn.f32, sn.atomic_add, sn.f64, "-0.0"),
        (sn.f32, sn.atomic_max, sn.f32, "nan"),
        (sn.i32, sn.atomic_mul, sn.i32, "1"),
        (sn.i32, sn.atomic_min, sn.i32, "2147483647"),
        (sn.u32, sn.atomic_and, sn.u32, "4294967295"),
    ],
)
def test_atomics_on_one_address_become_a_total_that_starts_neutral(dtype, atomic, total_type, start):
    program = totalling(dense(dtype=dtype), atomic)
    total = ops(reduced(program), "var")[0]
    assert atomics(program) == (0, 1) and (total.type, repr(total.args[0].attr)) == (total_type, start)


def test_it_can_be_switched_off():
    switch_off("reductions")
    assert atomics(totalling(dense())) == (1, 0)


def test_a_total_is_stored_only_if_something_went_into_it():
    assert [op for op in ops(reduced(totalling(sparse()[1])), "if") if inside(op, "update")]


def test_an_index_that_varies_is_no_total():
    s = dense()

    def program():
        for i in range(100):
            s[i % 2] += 1

    assert atomics(program) == (1, 0)


def test_a_total_that_the_loop_looks_at_stays_an_atomic():
    s, y = dense(), dense()

    def reading(at):
        def program():
            for i in y:
                s[0] += 1
                y[i] = s[at]

        return program

    def taking_tickets():
        for i in y:
            y[i] = sn.atomic_add(s[0], 1)

    assert atomics(reading(1)) == (0, 1)
    assert atomics(reading(0)) == atomics(taking_tickets) == (1, 0)


def test_a_total_whose_activation_the_loop_could_see_stays_an_atomic():
    (top, s), y = sparse(), dense()

    def program():
        for i in y:
            s[0] += 1
            y[i] = sn.is_active(top, 0)

    assert atomics(program) == (1, 0)
