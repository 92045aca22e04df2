"""Loops over ranges and along rays, whose lanes share their walks where they can."""

import numpy as np
import pytest

import snodes as sn

pytestmark = pytest.mark.usefixtures("arch")


@pytest.mark.parametrize(
    ("leaf", "dtype", "offset", "top"),
    [(8, sn.f32, 0, "pointer"), (4, sn.f64, -5, "pointer"), (12, sn.i32, 3, "hash"), (4, sn.i64, 0, "dense")],
)
def test_rows_that_straddle_blocks_and_the_fields_edges(leaf, dtype, offset, top):
    x, y = sn.field(dtype), sn.field(dtype)
    for field in (x, y):
        node = sn.root.hash(sn.ij) if top == "hash" else getattr(sn.root, top)(sn.ij, 48 // leaf)
        node.dense(sn.ij, leaf).place(field, offset=(0, offset))
    given = np.random.default_rng(0).integers(1, 99, (3, 48)) * (np.arange(48) // 12 != 2)
    x.from_numpy(given.astype(dtype.numpy), lo=(0, offset))

    @sn.kernel
    def run(first: int, step: int):
        for i, j in sn.ndrange(3, (first, offset + 46)):
            if j >= offset and j % 5:
                y[i, j] += x[i, j + step]
                y[i, j + 2] += x[i, j - 9]

    wanted, padded = np.zeros((3, 48)), np.pad(given, ((0, 0), (16, 16)))
    for first, step in (offset - 3, 7), (offset + 6, -2), (offset + 1, 16):
        run(first, step)
        for j in (j - offset for j in range(max(first, offset), offset + 46) if j % 5):
            wanted[:, j] += padded[:, 16 + j + step]
            wanted[:, j + 2] += padded[:, 16 + j - 9]
    assert (y.to_numpy(lo=(0, offset), hi=(3, 48 + offset)) == wanted).all()


def test_sums_along_a_dense_row_leave_the_memory_beside_it_alone():
    room = np.full(70, -0.0, np.float32)

    @sn.kernel
    def run(x: sn.types.ndarray()):
        for i in range(x.shape[0] - 1):
            x[i] += 1
            x[i + 1] += 2

    run(room[3:64])
    assert room.tolist() == [0] * 3 + [1] + [3] * 59 + [2] + [0] * 6 and np.signbit(room[room == 0]).all()


def test_rays_through_empty_space_blocks_and_beyond():
    fog, found = sn.field(sn.i32), sn.field(sn.i32, 40)
    sn.root.pointer(sn.ij, 2).pointer(sn.ij, 4).dense(sn.ij, 4).place(fog)
    given = np.random.default_rng(1).integers(1, 9, (32, 32)) * (np.arange(32) // 8 % 3 == 1)
    fog.from_numpy(given.astype(np.int32))

    @sn.kernel
    def march():
        for i in found:
            t, total = -3.0, 0
            while t < 37 - i % 3:
                total += fog[i - 2, int(t)]
                t += 1
            found[i] = total

    march()
    assert found.to_numpy().tolist() == [0, 0, *given.sum(axis=1), *[0] * 6]
