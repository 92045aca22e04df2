import snodes as sn
from passes.stages import dense, inside, ops, seeded, shared, sources


def draws(x):
    def program():
        for i, j in x:
            x[i, j] = sn.random() - sn.random()

    return program


def test_an_iteration_draws_from_its_indices_and_the_seed_alone():
    body = seeded(draws(dense((4, 4))))
    needed = sources(ops(body, "write")[0].args[-1])
    assert not ops(body, "random") and set(ops(body, "index")) <= needed
    assert sorted(op.attr.name for op in needed if op.code == "param") == ["draw", "status"]


def test_two_draws_differ():
    first, second = ops(seeded(draws(dense((4, 4)))), "write")[0].args[-1].args
    assert first is not second


def test_an_inner_loop_moves_a_stream_that_belongs_to_the_iteration():
    x = dense()

    def program():
        for i in x:
            for _ in range(i):
                x[i] += sn.random()

    body = seeded(program)
    [step] = inside(ops(body, "for")[0], "set")
    assert step.args[0] in inside(ops(body, "each")[0], "var")


def test_each_task_has_streams_of_its_own():
    def constants(number):
        value = ops(seeded(draws(dense((4, 4))), number), "write")[0].args[-1]
        return {op.attr for op in sources(value) if op.code == "const"}

    assert constants(5) == constants(5) != constants(6)


def test_a_task_that_draws_nothing_gains_nothing():
    x = dense()

    def program():
        for i in x:
            x[i] = i

    assert [op.code for op in seeded(program)] == [op.code for op in shared(program)] == ["each"]
