from passes.stages import dense, ops, pieces


def shared_cells(body, code):
    found = (op.attr[0] if code == "update" else op.attr for op in ops(body, code))
    return [storage.name for storage in found if storage.name.startswith("shared")]


def test_each_parallel_loop_is_a_task_and_so_is_the_code_between():
    x = dense()

    def program():
        x[0] = 1
        x[1] = 2
        for i in x:
            for j in range(i):
                x[i] += j
        for i in x:
            x[i] *= 2
        x[0] = 3

    assert [len(ops(task, "each")) for task in pieces(program)] == [0, 1, 1, 0]


def test_a_read_crosses_in_a_cell_and_what_follows_from_it_is_computed_again():
    x = dense()

    def program():
        first = x[0] * 3
        for i in x:
            x[i] = first

    before, loop = pieces(program)
    assert shared_cells(before, "write") == shared_cells(loop, "read") == ["shared0"]
    assert len(ops(loop, "read")) == 1, "the loop changes x[0], so it must not read it again"
    assert ops(loop, "mul") and not ops(before, "mul")


def test_a_variable_that_threads_share_becomes_an_atomic_and_their_own_does_not():
    x = dense()

    def program():
        total = 0.0
        for i in x:
            own = 0.0
            for j in range(i):
                own += x[j]
            total += own
        x[0] = total

    before, loop, after = pieces(program, results=2)
    assert shared_cells(loop, "update") == ["shared2"], "the results have the first two cells"
    assert shared_cells(before, "write") == shared_cells(after, "read") == ["shared2"]
    assert len(ops(loop, "var")) == 1
