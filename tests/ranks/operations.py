"""Checks each collective operation against NumPy, on every rank: operations.py ARCH FOLDER"""

import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import GRIDS, cells, nonzero

import snodes as sn
from snodes import distributed

arch, folder = sys.argv[1], Path(sys.argv[2])
rank = distributed.init(arch, enable_fallback=False)
EVERY_CELL = np.indices((24, 24)).reshape(2, -1).T


def owned_cells(partition, x):
    """Of all ranks together. None may be owned twice."""
    parts = partition.gather({at: value for at, value in nonzero(x).items() if partition.owns(at)})
    whole = {at: value for part in parts for at, value in part.items()}
    assert len(whole) == sum(map(len, parts))
    return whole


def as_cells(array):
    return {tuple(at): array[tuple(at)] for at in np.argwhere(array).tolist()}


def check_grid(layout):
    partition, x, y = distributed.Partition(2, 4), sn.field(sn.i32), sn.field(sn.i32)
    for field in (x, y):
        GRIDS[layout]().place(field)
    partition.rebalance(EVERY_CELL[rank :: partition.size])
    assert partition.gather(sum(map(partition.owns, EVERY_CELL))) == [576 // partition.size] * partition.size

    shares = np.random.default_rng(0).integers(0, 9, (partition.size, 24, 24))
    shares[:, 9:18] *= np.random.default_rng(1).random((9, 24)) < 0.02
    whole = shares.sum(axis=0)
    x.from_numpy(shares[rank], lo=(0, 0))
    for _ in range(2):  # The second finds nothing left to add.
        partition.add_ghosts(x)
    assert owned_cells(partition, x) == as_cells(whole)

    @sn.kernel
    def stencil() -> int:
        total = 0
        for i, j in partition.owned(x):
            if x[i, j]:
                y[i, j] = x[i - 2, j] + x[i + 1, j + 2] + 1
            total += x[i, j]
        return total

    def check_stencil():
        partition.refresh_ghosts(x, reach=2)
        y.fill(0)
        assert partition.reduce(stencil()) == whole.sum()
        padded = np.pad(whole, 2)
        assert owned_cells(partition, y) == as_cells(
            (padded[:-4, 2:-2] + padded[3:-1, 4:] + 1) * (whole != 0)
        )

    check_stencil()
    partition.rebalance(EVERY_CELL[:150] if rank == 1 else EVERY_CELL[:0], move=[x])
    assert owned_cells(partition, x) == as_cells(whole)
    assert all(map(partition.owns, nonzero(x))) and partition.reduce(len(cells(x)), "min") < 576
    check_stencil()

    partition.save(folder / "grid.checkpoint", x=x, rows=np.full((rank, 2), rank), rank=rank)
    other = distributed.Partition(2, 3)
    found = other.load(folder / "grid.checkpoint", x=y)
    assert owned_cells(other, y) == as_cells(whole) and all(map(other.owns, nonzero(y)))
    assert 0 < len(nonzero(y)) < 1.5 * np.count_nonzero(whole) / other.size and found["rank"] == 0
    assert np.concatenate(other.gather(found["rows"]))[:, 0].tolist() == [
        n for n in range(other.size) for _ in range(n)
    ]


def check_particles():
    partition, x, name, ghost = (
        distributed.Partition(2, 4),
        sn.Vector.field(2, sn.f32),
        sn.field(sn.i64),
        sn.field(sn.u1),
    )
    (node := sn.root.dynamic(sn.i, 2000)).place(x, name, ghost)
    bins = sn.Bins(x, 1.0, carry=[node], periodic=(None, 13))
    points = np.random.default_rng(2).uniform((-20, -13), (20, 26), (600, 2)).astype(np.float32)
    cell = np.floor(points).astype(int) % (1 << 40, 13) - (points < 0) * (1 << 40, 0)
    own = np.arange(600)[: 600 * (rank == 1)]
    x.from_numpy(points[own])
    name.from_numpy(own)
    bins.update()
    partition.rebalance(bins)
    for reach in (0, 3, 1):
        count = partition.migrate(bins, ghost=ghost, reach=reach)
        names, marks = name.to_coo()[1], ghost.to_coo()[1]
        assert count == len(names) and np.array_equal(x.to_coo()[1], points[names])
        assert sorted(names[~marks]) == [p for p in range(600) if partition.owns(cell[p])]
        steps = np.indices((2 * reach + 1,) * 2).reshape(2, -1).T - reach
        mine = {(i, j) for i in range(-24, 24) for j in range(13) if partition.owns((i, j))}
        assert sorted(names) == [
            p for p in range(600) if any((i, j % 13) in mine for i, j in cell[p] + steps)
        ]
        assert abs(np.sum(~marks) - 600 / partition.size) < 30

    @sn.kernel
    def count_own() -> int:
        total = 0
        for _p, _cell in partition.owned(bins):
            total += 1
        return total

    bins.update()
    assert partition.reduce(count_own()) == 600

    short = sn.Vector.field(2, sn.f32, shape=5)
    short.fill(rank / 10)
    with pytest.raises(sn.OutOfRangeError, match=f"would hold {5 * partition.size} particles"):
        partition.migrate(sn.Bins(short, 1.0, carry=()))
    assert np.allclose(short.to_numpy(), rank / 10)


def check_small_types():
    """Fields that share a word, a half and a background, on a grid and on particles."""
    quant, partition = sn.types.quant, distributed.Partition(2, 4)
    few, step = sn.field(quant.int(7)), sn.field(quant.fixed(9, scale=0.25), background=2)
    half, word = sn.field(sn.f16, background=-1), sn.BitpackedFields(max_num_bits=16)
    word.place(few, step)
    GRIDS["two pointers"]().place(word, half)
    partition.rebalance(EVERY_CELL[rank :: partition.size])
    shares = np.random.default_rng(3).integers(-4, 5, (3, partition.size, 24, 24))
    fields = (few, step, half)
    for field, share in zip(fields, shares, strict=True):
        field.from_numpy(share[rank] + field.background)
    partition.add_ghosts(*fields)
    partition.refresh_ghosts(*fields)
    for field, share in zip(fields, shares, strict=True):
        assert np.array_equal(field.to_numpy(), share.sum(axis=0) + field.background)

    x, name = sn.Vector.field(2, quant.fixed(20, scale=2**-8)), sn.field(quant.int(10, signed=False))
    word, size = sn.BitpackedFields(max_num_bits=64), sn.field(sn.bf16, background=1)
    word.place(x, name)
    (node := sn.root.dynamic(sn.i, 1000)).place(word, size)
    own = np.arange(576)[: 576 * (rank == 0)]
    for field, values in ((x, EVERY_CELL[own] + 0.5), (name, own), (size, own % 100)):
        field.from_numpy(values)
    assert partition.migrate(sn.Bins(x, 1.0, carry=[node])) == 576 // partition.size
    names = name.to_coo()[1]
    assert np.array_equal(x.to_coo()[1], EVERY_CELL[names] + 0.5) and all(size.to_coo()[1] == names % 100)


def check_failed_saves():
    partition, path = distributed.Partition(1), folder / "kept.checkpoint"
    partition.save(path, n=1)
    with pytest.raises(sn.ArgumentError, match="cannot save"):
        partition.save(path, n=object() if rank == 1 else 2)
    with pytest.raises(sn.ArgumentError, match="other names"):
        partition.save(path, rows=np.ones((1, rank)))
    assert partition.load(path) == {"n": 1} and not list(folder.glob(".*partial"))
    assert partition.reduce(0.5 if rank else 0) == (partition.size - 1) / 2


for layout in ("two pointers", "bitmasked leaf", "hash"):
    check_grid(layout)
check_particles()
check_small_types()
check_failed_saves()
print("checked")
