"""What stays right while an iteration keeps its own cell in a register."""

import numpy as np
import pytest

import snodes as sn

pytestmark = pytest.mark.usefixtures("arch")


def test_every_way_out_of_an_iteration_stores_what_it_wrote():
    x, y = sn.field(sn.i32, 24), sn.field(sn.i32, 24)

    @sn.kernel
    def run():
        for i in range(24):
            for j in range(6):
                x[i] += j
                if j == i % 7:
                    break
                y[i] += 1
            if i % 2:
                continue
            x[i] *= 10
            if i % 3 == 0:
                continue
            y[i] = x[i] + y[i]

    run()
    turns = np.minimum(np.arange(24) % 7, 6)
    sums = np.array([sum(range(min(n + 1, 6))) for n in turns]) * np.where(np.arange(24) % 2, 1, 10)
    assert x.to_numpy().tolist() == sums.tolist()
    assert y.to_numpy().tolist() == (turns + sums * np.isin(np.arange(24) % 6, (2, 4))).tolist()


def test_a_loop_that_never_writes_activates_nothing():
    x = sn.Vector.field(2, sn.i32)
    sn.root.bitmasked(sn.i, 16).place(x)

    @sn.kernel
    def run():
        for i in range(16):
            for j in range(i % 4):
                if j > 0:
                    x[i] += [1, j]

    run()
    cells, values = x.to_coo()
    assert sorted(cells[:, 0]) == [2, 3, 6, 7, 10, 11, 14, 15] and values.sum(axis=0).tolist() == [12, 16]


def test_what_is_written_out_of_range_is_an_error_and_reads_as_zero():
    x, seen = sn.field(sn.i32, 4), sn.field(sn.i32, 6)

    @sn.kernel
    def run():
        for i in range(6):
            x[i] = 5
            seen[i] = x[i] + 1

    with pytest.raises(sn.OutOfRangeError, match=r"x\[i\] = 5"):
        run(), sn.sync()
    assert seen.to_numpy().tolist() == [6, 6, 6, 6, 1, 1]


def test_an_error_names_the_first_write_that_ran():
    x, y = sn.field(sn.i32, 8), sn.field(sn.i32, 4)

    @sn.kernel
    def branch(at: int):
        sn.loop_config(serialize=True)
        for _ in range(3):
            if at > 50:
                x[at] = 111
            else:
                x[at] = 222
            y[at + 1] = 1

    with pytest.raises(sn.OutOfRangeError, match=r"(?s)\[20\] is outside \[0:8\].*= 222"):
        branch(20), sn.sync()
