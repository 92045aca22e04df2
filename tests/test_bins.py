import numpy as np
import pytest
from helpers import nonzero, raises_by_sync

import snodes as sn

pytestmark = pytest.mark.usefixtures("arch")


def cloud(count=2000, rank=2, low=-9.0, high=9.0, dtype=sn.f32):
    points = np.random.default_rng(1).uniform(low, high, (count, rank)).astype(dtype.numpy)
    x, label = sn.Vector.field(rank, dtype, shape=count), sn.field(sn.i32, shape=count)
    x.from_numpy(points)
    label.from_numpy(np.arange(count))
    return points, x, label


def visits(bins, count, rank):
    times, found = np.zeros(count, np.int32), np.zeros((count, rank), np.int32)

    @sn.kernel
    def run(times: sn.types.ndarray(), found: sn.types.ndarray(sn.types.vector(rank, sn.i32))):
        for p, cell in bins:
            times[p] += 1
            found[p] = cell

    run(times, found)
    return times, found


@pytest.mark.parametrize(("rank", "dtype"), [(1, sn.f32), (2, sn.f64), (3, sn.f32)])
def test_each_particle_is_visited_once_with_its_floored_cell_as_of_update(rank, dtype):
    points, x, _ = cloud(rank=rank, dtype=dtype)
    sizes = [0.5, 2.0, 0.25][:rank]
    bins = sn.Bins(x, sizes, origin=1.0, shift=0.5)
    bins.update()
    x.fill(0)
    times, found = visits(bins, 2000, rank)
    assert (times == 1).all() and bins.count == 2000
    assert np.array_equal(found, np.floor((points - 1) / np.array(sizes, points.dtype) - 0.5))
    assert bins.cell_of(points[7]).to_list() == found[7].tolist()
    assert bins.count_in(found[7]) == (found == found[7]).all(axis=1).sum()


@pytest.mark.parametrize("leaf", [2, 4, 6, 8])
def test_a_scatter_and_a_gather_agree_with_a_plain_loop_at_any_offset(leaf):
    _, x, _ = cloud(rank=3, low=-5, high=4)
    fields = [sn.Vector.field(3, sn.f32) for _ in range(2)]
    for each in fields:
        sn.root.pointer(sn.ijk, 40).dense(sn.ijk, leaf).place(each, offset=(-21, -10, -13))
    gathered = sn.Vector.field(3, sn.f32, shape=(2000, 2))
    bins = sn.Bins(x, 1.0, grid=fields[0])
    bins.update()
    offsets = [(0, 0, 0), (1, 0, -1), (-2, 1, 1), (0, 30, 0)]

    @sn.func
    def scatter(grid: sn.template(), p, cell):
        for d in sn.static(offsets):
            grid[cell + d] += x[p]
        for n in range(p % 3):
            grid[cell + n] -= 1

    @sn.kernel
    def run():
        for p, cell in bins:
            scatter(fields[0], p, cell)
        for p in x:
            scatter(fields[1], p, sn.floor(x[p], int))
        for p, cell in bins:
            for d in sn.static(offsets):
                gathered[p, 0] += fields[0][cell + d]
                gathered[p, 1] += fields[0][sn.floor(x[p], int) + d]

    run()
    (ours, binned), (theirs, plain) = (each.to_coo() for each in fields)
    assert np.array_equal(ours, theirs) and np.allclose(binned, plain, atol=1e-3)
    assert np.allclose(gathered.to_numpy()[:, 0], gathered.to_numpy()[:, 1], atol=1e-3)


@pytest.mark.large
def test_a_cell_holds_any_number_of_particles():
    _, x, _ = cloud(count=100_000, low=3.1, high=3.9)
    grid = sn.field(sn.i32)
    sn.root.pointer(sn.ij, 4).dense(sn.ij, 8).place(grid)
    bins = sn.Bins(x, 1.0, grid=grid)
    bins.update()

    @sn.kernel
    def run():
        for _, cell in bins:
            grid[cell + 1] += 1

    run()
    assert nonzero(grid) == {(4, 4): 100_000}


@pytest.mark.large
def test_particles_far_apart_make_the_table_grow():
    points, x, _ = cloud(count=30_000, rank=3, low=-1e6, high=1e6)
    bins = sn.Bins(x, 1.0)
    bins.update()
    assert np.array_equal(visits(bins, 30_000, 3)[1], np.floor(points))


@pytest.mark.parametrize(("reach", "periodic"), [(1, None), (2, None), (1, (3, None)), (2, (9, 5))])
def test_near_finds_every_pair_within_reach(reach, periodic):
    points, x, _ = cloud(count=400)
    bins, found = sn.Bins(x, 2.0, periodic=periodic), sn.Vector.field(2, sn.f32, shape=400)
    bins.update()

    @sn.kernel
    def run():
        for p, cell in bins:
            for q in bins.near(cell, reach=reach):
                found[p] += [1, bins.separation(x[p], x[q]).norm_sqr()]

    run()
    home = np.floor(points / 2)
    steps, gaps = home[:, None] - home, points[:, None] - points
    for axis, period in enumerate(periodic or ()):
        if period:
            steps[..., axis] -= period * np.round(steps[..., axis] / period)
            gaps[..., axis] -= 2 * period * np.round(gaps[..., axis] / (2 * period))
    near = (np.abs(steps) <= reach).all(axis=2)
    assert np.allclose(
        found.to_numpy(), np.stack([near.sum(1), (near * (gaps**2).sum(2)).sum(1)], 1), rtol=1e-4
    )
    assert np.array_equal(visits(bins, 400, 2)[1], home)


@pytest.mark.parametrize("periodic", [(16, 16), (None, 12)])
def test_periodic_bins_scatter_through_a_tile_wherever_the_particles_are(periodic):
    x, mass = sn.Vector.field(2, sn.f32, shape=900), sn.field(sn.i32)
    sn.root.pointer(sn.ij, 8).dense(sn.ij, 4).place(mass)
    x.from_numpy((homes := np.random.default_rng(0).integers(0, 20, (900, 2))) + 0.5)
    bins = sn.Bins(x, 1.0, grid=mass, periodic=periodic)

    @sn.kernel
    def scatter():
        for _, cell in bins:
            for d in sn.static(sn.grouped(sn.ndrange(2, 2))):
                mass[cell + d] += 1 + d.x

    bins.update()
    scatter()
    expected = np.zeros(mass.shape)
    for d in np.ndindex(2, 2):
        np.add.at(expected, tuple((homes + d).T), 1 + d[0])
    assert np.array_equal(mass.to_numpy(), expected) and "through a tile" in scatter.explain()


def test_a_period_shorter_than_the_search_raises():
    _, x, _ = cloud()
    bins = sn.Bins(x, 1.0, periodic=(2, None))
    bins.update()

    @sn.kernel
    def run():
        for _, cell in bins:
            for _ in bins.near(cell):
                pass

    with pytest.raises(sn.CompilationError, match="period"):
        run()


def test_carried_fields_move_together_and_nothing_moves_without_carry():
    points, x, label = cloud(low=-30, high=30)
    sn.Bins(x, 1.0).update()
    assert np.array_equal(x.to_numpy(), points)
    bins = sn.Bins(x, 1.0, carry=(label,))
    bins.update()
    order = label.to_numpy()
    assert sorted(order) == list(range(2000)) != order.tolist()
    assert np.array_equal(x.to_numpy(), points[order])
    assert np.array_equal(visits(bins, 2000, 2)[1], np.floor(points[order]))


def test_leaving_out_a_field_of_a_carried_node_raises():
    x, other = sn.Vector.field(2, sn.f32), sn.field(sn.i32)
    node = sn.root.dense(sn.i, 9).place(x, other)
    with pytest.raises(sn.LayoutError, match="shares a node"):
        sn.Bins(x, 1.0, carry=())
    sn.Bins(x, 1.0, carry=(node,)).update()


def test_count_limits_the_particles():
    _, x, _ = cloud()
    bins, count = sn.Bins(x, 1.0), sn.field(sn.i32, shape=())
    count[None] = 30
    for given, expected in ((0, 0), (count, 30), (700, 700)):
        bins.update(given)
        assert visits(bins, 2000, 2)[0].tolist() == [1] * expected + [0] * (2000 - expected)
    with pytest.raises(ValueError, match="from 0 to 2000"):
        bins.update(2001)


def test_keep_removes_particles_from_a_list():
    points = cloud()[0]
    x, label, keep = sn.Vector.field(2, sn.f32), sn.field(sn.i32), sn.field(sn.u8)
    node = sn.root.dynamic(sn.i, 2**20).place(x, label, keep)
    points[1] = np.nan
    for field, values in ((x, points), (label, np.arange(2000)), (keep, np.arange(2000) % 3 == 0)):
        field.from_numpy(values)
    bins = sn.Bins(x, 1.0, carry=(node,))
    bins.update(keep=keep)
    order = label.to_coo()[1]
    assert bins.count == sn.length(node) == 667
    assert sorted(order) == list(range(0, 2000, 3))
    assert np.array_equal(x.to_coo()[1], points[order])


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1e20])
def test_a_bad_position_names_its_particle_and_leaves_no_stale_bins(bad):
    points, x, label = cloud()
    bins = sn.Bins(x, 1.0, carry=(label,))
    with pytest.raises(sn.RunError, match="update"):
        visits(bins, 2000, 2)
    x[123] = [0, bad]
    with raises_by_sync(sn.RunError, "particle 123 "):
        bins.update()
    with pytest.raises(sn.RunError, match="update"):
        visits(bins, 2000, 2)
    assert np.array_equal(x.to_numpy()[124:], points[124:])
    x[123] = [0, 0]
    bins.update()
    assert visits(bins, 2000, 2)[0].all()


def test_bins_can_be_searched_from_another_set_and_looped_over_serially():
    points, x, _ = cloud()
    bins = sn.Bins(x, 1.0)
    bins.update()

    @sn.kernel
    def run(point: sn.math.vec2) -> sn.math.ivec2:
        near, everything = 0, 0
        for _ in bins.near(bins.cell_of(point), 0):
            near += 1
        for _ in range(2):
            for p, _cell in bins:
                everything += p
        return near, everything

    assert run([2.5, -0.5]).to_list() == [(np.floor(points) == [2, -1]).all(axis=1).sum(), 1999 * 2000]


@pytest.mark.parametrize(
    "options", [{"cell_size": 0}, {"cell_size": (1, 2, 3)}, {"origin": np.nan}, {"periodic": (0, 4)}]
)
def test_nonsense_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        sn.Bins(cloud()[1], **{"cell_size": 1.0} | options)


@pytest.mark.parametrize("room", [1, 2])
def test_a_loop_over_no_particles_does_nothing(room):
    x = sn.Vector.field(2, sn.f32, shape=room)
    bins = sn.Bins(x, 1.0)

    @sn.kernel
    def move():
        for p, _ in bins:
            x[p] += 1

    for count in (0, 1, 0):
        bins.update(count)
        move()
    assert x[0].to_list() == [1, 1]
