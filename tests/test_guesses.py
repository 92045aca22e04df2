"""Indices that come from data: guarded tiles, chains and cursors give the same wherever those fall."""

import itertools

import numpy as np
import pytest
from helpers import cells, poison_scratch

import snodes as sn

pytestmark = pytest.mark.usefixtures("arch")


def at(array, indices):
    """Zero outside the array."""
    inside = ((indices >= 0) & (indices < array.shape)).all(-1)
    return np.where(
        inside, array[tuple(np.moveaxis(np.clip(indices, 0, np.subtract(array.shape, 1)), -1, 0))], 0
    )


def patchy(side, leaf, seed=0):
    rng = np.random.default_rng(seed)
    present = np.kron(rng.random((side // leaf,) * 2) < 0.7, np.ones((leaf, leaf)))
    return (rng.integers(1, 9, (side, side)) * present).astype(np.float32)


@pytest.mark.parametrize(("leaf", "reach"), [(8, 1), (8, 30), pytest.param(5, 3, marks=pytest.mark.core)])
def test_a_cell_reads_where_its_data_sends_it(leaf, reach):
    side, low = 4 * leaf, np.array([-7, 3])
    old, new, flow = sn.field(sn.f32), sn.field(sn.f32), sn.Vector.field(2, sn.f32)
    sn.root.pointer(sn.ij, 4).dense(sn.ij, leaf).place(old, new, flow, offset=tuple(low))
    values = patchy(side, leaf)
    moves = np.random.default_rng(1).integers(-4 * reach, 4 * reach, (side, side, 2)) / 4
    moves[values == 0] = 0
    old.from_numpy(values)
    flow.from_numpy(moves)

    @sn.kernel
    def carry():
        for cell in sn.grouped(old):
            corner = int(sn.floor(((cell + 0.5) / 16 - flow[cell] / 16) * 16 - 0.5))
            for n, d in sn.static(enumerate(sn.grouped(sn.ndrange(2, 2)))):
                new[cell] += (n + 1) * old[corner + d]

    carry()
    corners = np.floor(np.stack(np.indices((side, side)), -1) - moves).astype(int)
    expected = sum((n + 1) * at(values, corners + d) for n, d in enumerate(np.ndindex(2, 2)))
    assert np.array_equal(new.to_numpy(), expected * (values > 0))
    assert f"a {leaf + 4}x{leaf + 4} guarded tile" in carry.explain()


def test_a_clamped_stencil_gets_a_tile_with_no_margin():
    x, y, values = sn.field(sn.f32), sn.field(sn.f32), patchy(32, 8)
    sn.root.pointer(sn.ij, 4).dense(sn.ij, 8).place(x, y)
    x.from_numpy(values)

    @sn.kernel
    def smooth():
        for i, j in x:
            y[i, j] = x[max(i - 1, 0), j] + x[min(i + 1, 31), j] + x[i, (j + 1) % 32] + x[i, (j - 1) % 32]

    smooth()
    rows = np.pad(values, ((1, 1), (0, 0)), "edge")
    expected = rows[:-2] + rows[2:] + np.roll(values, 1, 1) + np.roll(values, -1, 1)
    assert np.array_equal(y.to_numpy(), expected * (values > 0))
    assert "a 10x10 guarded tile" in smooth.explain()


@pytest.mark.parametrize(
    ("hint", "stray", "chunk", "tile"),
    [
        pytest.param((0, 1), 1, 16, "6x6", marks=pytest.mark.core),
        ((-1, 2), 1, 512, "8x8"),
        ((2, 3), 0, 8192, "6x6"),
        (None, 5, 64, "8x8"),
    ],
)
def test_listed_particles_gather_and_scatter_whatever_the_hint(arch, hint, stray, chunk, tile):
    count, rng = 700 if arch == "hip" else 12_000, np.random.default_rng(0)
    x, picked = sn.Vector.field(2, sn.f32, shape=count), sn.field(sn.f32, shape=count)
    old, mass, moment, member = sn.field(sn.f32), sn.field(sn.f32), sn.field(sn.f32), sn.field(sn.i32)
    block = sn.root.pointer(sn.ij, 8)
    for field in (old, mass, moment):
        block.dense(sn.ij, 4).place(field, offset=(-16, -16))
    block.dynamic(sn.k, 2**16, chunk).place(member)
    homes = np.where(
        rng.random((count, 1)) < 0.5, rng.integers(0, 4, (count, 2)), rng.integers(-8, 4, (count, 2))
    )
    corners = homes + rng.integers(-stray, stray + 1, (count, 2)) * (rng.random((count, 1)) < 0.3)
    x.from_numpy(corners + (parts := rng.integers(0, 4, (count, 2)) / 4))
    old.from_numpy(values := np.pad(patchy(8, 4), 12))

    @sn.kernel
    def enlist(homes: sn.types.ndarray()):
        for p in x:
            sn.append(member.parent(), (sn.Vector([homes[p, 0], homes[p, 1]]) + 16) // 4, p)

    @sn.kernel
    def transfer():
        for i, j, n in member:
            p = member[i, j, n]
            corner = int(sn.floor(x[p]))
            f, origin = x[p] - corner, sn.Vector([i, j]) * 4 - 16
            for d in sn.static(range(2 if hint else 0)):
                corner[d] = sn.assume_in_range(corner[d], origin[d], *hint)
            for d in sn.static(sn.grouped(sn.ndrange(3, 3))):
                picked[p] += old[corner + d] * (d.x + 1)
                mass[corner + d] += f.x * d.y
                moment[corner + d] -= f.x * f.y + d.x * (p % 2 == 0)

    enlist(homes.astype(np.int32))
    transfer()
    expected, gathered, touched = np.zeros((2, 32, 32)), 0, values != 0
    for d in np.ndindex(3, 3):
        nodes = tuple((corners + d + 16).T)
        np.add.at(expected[0], nodes, parts[:, 0] * d[1])
        np.subtract.at(expected[1], nodes, parts.prod(1) + d[0] * (np.arange(count) % 2 == 0))
        gathered, touched[nodes] = gathered + values[nodes] * (d[0] + 1), True
    touched[tuple((homes + 16).T)] = True
    assert np.array_equal([mass.to_numpy(), moment.to_numpy()], expected)
    assert np.array_equal(picked.to_numpy(), gathered)
    assert len(cells(mass)) == 16 * touched.reshape(8, 4, 8, 4).any((1, 3)).sum()
    assert f"accumulates into a {tile} guarded tile of 2" in transfer.explain()
    assert ("chain" in transfer.explain()) == (arch != "cpu")


@pytest.mark.parametrize("unrolled", [True, False])
def test_binned_particles_scatter_from_where_they_have_moved_to(unrolled):
    count, rng = 500, np.random.default_rng(2)
    x, v = (sn.Vector.field(2, sn.f32, shape=count) for _ in range(2))
    hits = sn.field(sn.f64)
    sn.root.pointer(sn.ij, 8).bitmasked(sn.ij, 4).place(hits)
    x.from_numpy(start := rng.integers(40, 80, (count, 2)) / 4)
    v.from_numpy(speeds := rng.integers(-2, 3, (count, 2)) / 4 * rng.choice([1, 1, 1, 14], (count, 1)))
    bins, box = sn.Bins(x, 1.0, grid=hits), sn.grouped(sn.ndrange(3, 2))

    @sn.kernel
    def move_and_scatter():
        for p, _ in bins:
            x[p] += v[p]
            if sn.static(unrolled):
                for d in sn.static(box):
                    hits[int(x[p]) + d] += d.x * x[p].y
            else:
                for d in box:
                    hits[int(x[p]) + d] += d.x * x[p].y

    bins.update()
    move_and_scatter()
    expected = {}
    for point, d in itertools.product(start + speeds, np.ndindex(3, 2)):
        cell = tuple(point.astype(int) + d)
        expected[cell] = expected.get(cell, 0) + d[0] * point[1]
    assert cells(hits) == expected and "guarded tile" in move_and_scatter.explain()


def test_an_addition_outside_the_field_is_an_error_in_a_guarded_tile_too():
    x, y = sn.field(sn.f32), sn.field(sn.f32)
    sn.root.pointer(sn.i, 2).dense(sn.i, 32).place(x, y)
    x[63] = 1

    @sn.kernel
    def push():
        for i in x:
            for d in sn.static(range(-2, 1)):
                y[int(i + x[i]) + d] += 1

    with pytest.raises(sn.OutOfRangeError, match=r"\[64\]"):
        push()
        sn.sync()


@pytest.mark.parametrize("top", ["pointer", pytest.param("hash", marks=pytest.mark.core)])
@pytest.mark.parametrize("leaf", [1, 3, 8])
def test_rays_read_and_write_across_blocks_and_past_the_edges(top, leaf):
    side, rng = 24, np.random.default_rng(3)
    fog, trail, total = sn.field(sn.f32), sn.field(sn.i32), sn.field(sn.f32, shape=40)
    node = sn.root.hash(sn.ij) if top == "hash" else sn.root.pointer(sn.ij, side // leaf)
    node.dense(sn.ij, leaf).place(fog, trail)
    fog.from_numpy(values := patchy(side, leaf), lo=(0, 0))
    starts, steps = rng.integers(-5, side + 5, (40, 2)), rng.integers(-2, 3, (40, 2))
    starts[:3] = [[2**31 - 9, 0], [3, -(2**31) + 2], [-(2**31), -(2**31)]]

    @sn.kernel
    def march(rays: sn.types.ndarray(sn.math.ivec4, 1)):
        for n in total:
            cell, found = rays[n].xy, 0.0
            for _ in range(12):
                found += fog[cell] + 2 * fog[cell.x + 1, cell.y] + 4 * fog[cell + 1]
                if all(cell >= 0) and all(cell < side):
                    trail[cell.y, cell.x] += 1
                cell += rays[n].zw
            total[n] = found

    march(np.hstack([starts, steps]).astype(np.int32))
    visited = starts[:, None] + np.arange(12)[:, None] * steps[:, None]
    expected = at(values, visited) + 2 * at(values, visited + np.array([1, 0])) + 4 * at(values, visited + 1)
    passes = np.zeros((side, side))
    np.add.at(passes, tuple(visited[((visited >= 0) & (visited < side)).all(-1)].T[::-1]), 1)
    assert np.array_equal(total.to_numpy(), expected.sum(1))
    assert np.array_equal(trail.to_numpy(lo=(0, 0), hi=(side, side)), passes)
    assert ("kept from turn to turn" in march.explain()) == (top != "hash" or leaf != 3)


@pytest.mark.parametrize(
    "above",
    [
        pytest.param(lambda: sn.root.pointer(sn.ij, 4).pointer(sn.ij, 4), marks=pytest.mark.core),
        lambda: sn.root.pointer(sn.ij, (3, 5)).pointer(sn.ij, (2, 1)).pointer(sn.ij, 4),
        lambda: sn.root.pointer(sn.i, 8).dense(sn.j, 2).pointer(sn.ij, (2, 8)),
        lambda: sn.root.pointer(sn.ij, 6).pointer(sn.ij, 3),
        lambda: sn.root.hash(sn.ij).pointer(sn.ij, 4),
    ],
)
def test_a_ray_that_crosses_empty_space_misses_nothing_beyond_it(above):
    rng, fog, total = np.random.default_rng(4), sn.field(sn.f32), sn.field(sn.f32, shape=100)
    above().dense(sn.ij, 4).place(fog, offset=(-5, 0))
    values = patchy(64, 4) * np.kron(np.arange(16).reshape(4, 4) % 3 == 0, np.ones((16, 16)))
    fog.from_numpy(values, lo=(-5, 0))
    starts, steps = rng.integers(-20, 84, (100, 2)), rng.integers(-2, 3, (100, 2))
    starts[:2] = [[-(2**31), -(2**31)], [2**31 - 200, 3]]

    @sn.kernel
    def march(rays: sn.types.ndarray(sn.math.ivec4, 1)):
        for n in total:
            cell, found, left = rays[n].xy, 0.0, 50
            while left:
                found += fog[cell.x - 5, cell.y]
                cell, left = cell + rays[n].zw, left - 1
            total[n] = found

    march(np.hstack([starts, steps]).astype(np.int32))
    expected = at(values, starts[:, None] + np.arange(50)[:, None] * steps[:, None]).sum(1)
    assert np.array_equal(total.to_numpy(), expected) and np.count_nonzero(expected) > 20
    assert "= block_at(" in march.source("hip")


def test_a_cursor_is_not_kept_where_blocks_may_go():
    x = sn.field(sn.i32)
    block = sn.root.pointer(sn.i, 4)
    block.dense(sn.i, 8).place(x)

    @sn.kernel
    def churn() -> int:
        cell = 0
        while cell < 6:
            x[cell] += 1
            if cell == 3:
                sn.deactivate(block, 0)
            cell += 1
        return x[2] + 10 * x[5]

    assert churn() == 10 and "cursor" not in churn.explain()


@pytest.mark.large
@pytest.mark.parametrize("dtype", [sn.f32, sn.u8])
def test_hundreds_of_unrolled_reads_share_their_code(dtype):
    x, sums = sn.field(dtype), sn.field(sn.i32, shape=(5, 13))
    sn.root.hash(sn.ij).dense(sn.ij, 8).place(x)
    x.from_numpy(values := np.random.default_rng(0).integers(0, 9, (24, 32)), lo=(0, 0))

    @sn.kernel
    def blur():
        for i, j in sums:
            for a, b in sn.static(sn.ndrange(20, 20)):
                sums[i, j] += int(x[i + a, j + b])

    blur()
    expected = np.lib.stride_tricks.sliding_window_view(values, (20, 20)).sum((2, 3))
    assert np.array_equal(sums.to_numpy(), expected) and "@gather_" in blur.source("llvm")


@pytest.mark.parametrize("leaf", [4, 8])
def test_a_read_may_fall_in_a_corner_of_the_tile_where_none_was_guessed_to(leaf, monkeypatch):
    poison_scratch(monkeypatch)
    old, new, side = sn.field(sn.f32), sn.field(sn.f32), 4 * leaf
    sn.root.pointer(sn.ij, 4).dense(sn.ij, leaf).place(old, new)
    old.from_numpy(values := np.random.default_rng(0).integers(1, 9, (side, side)))

    @sn.kernel
    def read(di: int, dj: int):
        for i, j in old:
            u, v = i + di * int(old[i, j] > 0), j + dj * int(old[i, j] > 0)
            a, b = sn.assume_in_range(u, i, -2, 1), sn.assume_in_range(v, j, -2, 1)
            c, d = sn.assume_in_range(u, i, 0, 3), sn.assume_in_range(v, j, 0, 3)
            new[i, j] = old[a, b] + old[a + 1, b] + old[c, d] + old[c, d + 1]

    assert "guarded tile" in (read(0, 0) or read.explain(0, 0))
    for step in itertools.product((-2, 2), repeat=2):
        read(*step)
        there = np.moveaxis(np.indices((side, side)), 0, -1) + step
        assert np.array_equal(
            new.to_numpy(), sum(at(values, there + d) for d in ([0, 0], [0, 0], [1, 0], [0, 1]))
        )
