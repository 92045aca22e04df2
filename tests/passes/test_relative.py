import snodes as sn
from passes.stages import dense, reaches, sparse, tile_plans


def test_an_access_is_relative_if_it_is_the_cell_plus_something():
    (_, x), k = sparse(), dense(dtype=sn.i32)

    def program():
        for i in x:
            x[i - 2] = 1
            x[2 * i] = 1
            x[5 - i] = 1
            x[i - (k[0] & 3)] = 1
            for j in range(-1, 3):
                x[i + j] = 1

    assert reaches(program) == [[(-2, -2)], [(-3, 0)], [(-1, 2)]]


def stencil(x, out):
    def program():
        for i in x:
            out[i] = x[i - 1] + x[i] + x[i + 2] + x[i + 50]

    return program


def test_a_tile_holds_the_block_and_the_near_accesses():
    [plan] = tile_plans(stencil(*sparse(2)[1:]))
    assert (plan.accumulates, plan.low, plan.shape, len(plan.accesses)) == (False, [-1], [19], 3)


def test_a_field_that_the_loop_writes_is_not_gathered():
    _, x = sparse()
    assert not tile_plans(stencil(x, x))


def test_a_tile_must_fit():
    assert not tile_plans(stencil(*sparse(2)[1:]), budget=19 * 4 - 1)


def test_additions_get_a_tile_unless_the_loop_could_tell():
    (_, x), (top, y), out = sparse(), sparse(), dense(128)

    def plans(also):
        def program():
            for i in x:
                for d in sn.static(range(3)):
                    y[i + d] += 1
                if sn.static(also == "read"):
                    out[i] = y[0]
                if sn.static(also == "query"):
                    out[i] = sn.is_active(top, 0)
                if sn.static(also == "deactivate"):
                    sn.deactivate(top, 0)

        return tile_plans(program)

    [plan] = plans(None)
    assert plan.accumulates and plan.shape == [18]
    assert plans("read") == plans("query") == plans("deactivate") == ()
