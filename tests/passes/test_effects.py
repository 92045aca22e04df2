import snodes as sn
from passes.stages import dense, effects_of, may_wait, place, separates, sparse


def test_a_field_is_unchanging_unless_it_is_written_or_its_tree_shrinks():
    (top, doomed), (_, read, beside), out = sparse(), sparse(2), dense()

    def program():
        for i in range(8):
            out[i] = read[i] + doomed[i]
            beside[i] = 1
            sn.deactivate(top, i)

    effects = effects_of(program)
    assert [effects.is_unchanging(place(x)) for x in (read, beside, doomed, out)] == [
        True,
        False,
        False,
        False,
    ]


def test_appending_and_popping_change_a_list():
    appended, popped, measured, out = (*(sn.field(sn.f32) for _ in range(3)), dense())
    for x in (appended, popped, measured):
        sn.root.dense(sn.i, 8).dynamic(sn.j, 64).place(x)

    def program():
        for i in range(8):
            appended[i].append(1)
            out[i] = popped[i].pop() + measured[i].length()

    effects = effects_of(program)
    assert [effects.is_unchanging(place(x)) for x in (appended, popped, measured)] == [False, False, True]


def test_a_field_only_accumulates_if_nothing_else_touches_it():
    added, mixed, looked_at, out = (dense() for _ in range(4))

    def program():
        for i in range(8):
            added[i] += 1
            added[0] -= 1
            mixed[i] += 1
            mixed[0] *= 2
            out[i] = sn.atomic_add(looked_at[i], 1)

    effects = effects_of(program)
    found = [effects.only_accumulates(place(x), "add") for x in (added, mixed, looked_at, out)]
    assert found == [True, False, False, False]


def test_an_atomic_may_wait_only_beside_accesses_that_are_known_to_be_elsewhere():
    x, y, out = dense(), dense(), dense()

    def program():
        for i in range(8):
            x[0] += 1
            y[0] += 1
            out[i] = x[1] + y[i]

    assert may_wait(program) == [True, False]


def test_an_atomic_may_not_wait_if_a_write_that_activates_nothing_could_find_its_cell():
    top, x = sparse()
    y, leaf = sn.field(sn.f32), top.dense(sn.i, 16)
    leaf.place(y)

    def writing(*passive):
        def program():
            sn.no_activate(*passive)
            for i in range(8):
                x[0] += 1
                y[i] = 1

        return program

    assert may_wait(writing()) == [True] and may_wait(writing(leaf)) == [False]


def test_indices_separate_iterations_only_if_each_loop_index_stands_alone_in_one():
    x, k = dense((8, 8)), dense(dtype=sn.i32)

    def program():
        for i, j in x:
            x[j, i] = 1
            x[i + 1, j + k[0]] = 1
            x[i, i] = 1
            x[i + j, j + i] = 1
            x[i, j + k[j]] = 1

    assert separates(program) == [True, True, False, False, False]
