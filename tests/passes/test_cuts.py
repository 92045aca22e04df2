import snodes as sn
from passes.stages import cut, dense, sparse


def test_many_amounts_come_from_few_values():
    (_, x), a, b = sparse(), dense(), dense()

    def program():
        for p in a:
            weight, slope = a[p] * b[p] + a[p + 1], b[p + 1] - b[p + 2]
            for n in sn.static(range(2, 9)):
                x[p + n] += weight * n + slope

    assert sorted(op.code for op in cut(program).values) == ["add", "sub"]
    assert cut(program, most=1) is None
