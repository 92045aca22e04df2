import pytest

import snodes as sn
from passes.stages import rows, switch_off


def blocks(leaf, width=1):
    fields = [sn.field(sn.f32) for _ in range(width)]
    sn.root.pointer(sn.ij, 8).dense(sn.ij, leaf).place(*fields)
    return fields[0]


@pytest.mark.parametrize(("leaf", "width", "sizes"), [(16, 1, [8]), (12, 1, [4]), (6, 1, []), (8, 2, [])])
def test_a_row_needs_four_cells_side_by_side(leaf, width, sizes):
    x, y = blocks(leaf, width), blocks(8)

    def program():
        for i, j in sn.ndrange(40, 40):
            y[i, j] = x[i, j + 1]

    assert [row.size for row in rows(program).values()] == sizes
    switch_off("rows")
    x, y = blocks(leaf, width), blocks(8)
    assert not rows(program)


def test_only_reads_and_blind_sums_along_the_last_axis_are_rows():
    x, y, z = blocks(8), blocks(8), blocks(8)

    def program():
        for i, j in sn.ndrange(40, 40):
            y[i, j + 1] += x[j, i] + x[i, 2 * j] + x[j, j + 1] + x[i, j + 8]
            z[i, j + 1] = x[i, j - 3]

    assert sorted((op.code, row.constant) for op, row in rows(program).items()) == [
        ("read", -3),
        ("update", 1),
    ]
