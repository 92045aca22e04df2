"""Values between cells, rays, and summaries, against plain NumPy."""

import itertools
import math

import numpy as np
import pytest
from helpers import GRIDS, cells, every_grid

import snodes as sn

pytestmark = pytest.mark.usefixtures("arch")
Array = sn.types.ndarray()


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("order", [1, 2])
def test_a_polynomial_of_the_order_is_met_exactly(rank, order):
    x = sn.field(sn.f64, (8,) * rank, offset=(-4,) * rank)
    x.from_numpy(np.prod((np.indices(x.shape) - 4.0) ** order + 1, axis=0))
    points = np.random.default_rng(0).uniform(-2.4, 2, (5, 4, rank))
    values = np.prod(points**order + 1, axis=-1)
    slopes = values[..., None] / (points**order + 1) * order * points ** (order - 1)
    assert sn.sample(x, points, order) == pytest.approx(values)
    assert sn.sample_gradient(x, points, order) == pytest.approx(slopes)


@every_grid
def test_inactive_cells_count_as_the_background(grid):
    grid().place(x := sn.Vector.field(2, sn.u8, background=[10, 0]))
    x[3, 3] = [2, 8]

    @sn.kernel
    def run() -> tuple[sn.math.vec2, sn.math.mat2, sn.math.ivec2]:
        return (
            sn.sample(x, [3.5, 3.25]),
            sn.sample_gradient(x, sn.Vector([3.5, 3])),
            sn.sample(x, (2.5, 3.4), 0),
        )

    between, slopes, nearest = (each.to_numpy().tolist() for each in run())
    assert (between, slopes, nearest) == ([7, 3], [[8, 4], [-8, -4]], [2, 8])
    assert sn.sample(x, [[1e30, 0], [-50, 3]], 0).tolist() == [[10, 0]] * 2


def test_what_cannot_be_sampled_says_why():
    x = sn.field(float, (2, 2))
    for words, given in {
        "0, 1 or 2": (x, [0, 0], 3),
        "has 2 numbers": (x, [0] * 3),
        "only a field": (1, 1),
    }.items():
        with pytest.raises(sn.SnodesError, match=words):
            sn.sample(*given)


@sn.kernel
def trace(x: sn.template(), rays: Array, counts: Array, out: Array):
    for n in counts:
        origin, direction = [sn.Vector([rays[n, k], rays[n, k + 1]]) for k in (0, 2)]
        for cell, enter, leave in sn.ray(x, origin, direction, rays[n, 4]):
            if counts[n] == out.shape[1]:
                break
            for k, number in sn.static(enumerate([*cell, enter, leave])):
                out[n, counts[n], k] = number
            counts[n] += 1


def traced(x, rays):
    trace(
        x, np.array(rays, float), counts := np.zeros(len(rays), np.int32), out := np.zeros((len(rays), 60, 4))
    )
    return [rows[:count] for rows, count in zip(out, counts, strict=True)]


def clipped(active, ray):
    origin, direction, active = np.array(ray[:2]), np.array(ray[2:4], float), np.array(active)
    with np.errstate(all="ignore"):
        ends = (active + np.array([[[0]], [[1]]]) - origin) / direction
    is_along = np.where(active == np.floor(origin), np.inf, -np.inf)
    enter = np.maximum(np.where(direction == 0, -is_along, ends.min(axis=0)).max(axis=1), 0)
    leave = np.minimum(np.where(direction == 0, is_along, ends.max(axis=0)).min(axis=1), ray[4])
    rows = np.column_stack([active, enter, leave])[enter < leave]
    return rows[np.argsort(rows[:, 2])]


RAYED = GRIDS | {
    "dense": lambda: sn.root.dense(sn.ij, 24),
    "lists": lambda: sn.root.pointer(sn.i, 24).dynamic(sn.j, 24, 4),
    "rows": lambda: sn.root.pointer(sn.j, 8).bitmasked(sn.ij, (24, 3)),
}


@pytest.mark.parametrize("grid", RAYED.values(), ids=RAYED)
def test_a_ray_visits_the_active_cells_that_it_meets(grid):
    rng = np.random.default_rng(0)
    (node := grid()).place(x := sn.field(sn.i32), offset=(-5, 2))
    x.from_coo(rng.integers(0, 24, (25, 2)) + np.array([-5, 2]), np.ones(25))
    rays = np.column_stack([rng.uniform(-12, 32, (40, 2)), rng.normal(size=(40, 2)), rng.uniform(5, 90, 40)])
    whole = [(4, 9, *way, 99) for way in itertools.product((-1, 0, 1), repeat=2)]
    rays = [*rays.tolist(), *whole, (-5, 2, 1, 2, 99), (19, 5, 0, 1, 99)]
    for ray, found in zip(rays, traced(x, rays), strict=True):
        assert found == pytest.approx(clipped(list(cells(x)), ray)), ray
    assert traced(node, [(9, 7, 1, 0.1, 99)])[0][:, 2:] == pytest.approx(
        traced(x, [(4, 9, 1, 0.1, 99)])[0][:, 2:]
    )


def test_a_ray_crosses_empty_space_in_few_steps_and_a_bad_one_ends():
    sn.root.pointer(sn.ij, 32).pointer(sn.ij, 32).pointer(sn.ij, 1024).dense(sn.ij, 2).place(
        x := sn.field(int)
    )
    x[2_000_000, 7] = 1
    bad = [(math.nan, 0, 1, 0, 9), (0, 0, math.inf, 0, 9), (2e6, 7, 1, 0, math.nan), (2e6, 7, 1, 0, -1)]
    far, *nothing = traced(x, [(-1e7, 7.5, 2, 0, math.inf), *bad])
    assert far[:, 0].tolist() == [2e6, 2e6 + 1] and far[0, 2] == 6e6 and not any(map(len, nothing))


def test_a_ray_with_no_reach_ends_under_a_hash_and_finds_far_cells():
    sn.root.hash(sn.ij).bitmasked(sn.ij, 8).place(x := sn.field(int))
    x.from_coo([[3, 0], [2**25, 0], [2**25 + 1, 0], [2**29, 0], [2**26, 9]], [1, 2, 4, 8, 16])

    @sn.kernel
    def total(way: float) -> int:
        found = 0
        for cell, _, _ in sn.ray(x, [0.5, 0.5], [way, 0]):
            found += x[cell]
        return found

    assert [total(1), total(-1)] == [15, 0]


def test_a_cell_with_no_weight_has_no_say_and_the_edge_is_no_error(init):
    init(debug=True, non_finite="ignore")
    (x := sn.field(float, 4, background=math.inf)).fill(2)
    assert sn.sample(x, [3, 3.5, 9]).tolist() == [2, math.inf, math.inf] and sn.sample(x, 0, 2) == 2


@every_grid
def test_summaries_cover_the_active_cells_and_numpy_the_box(grid):
    (node := grid()).place(x := sn.field(sn.f32, background=-1), pairs := sn.Vector.field(2, sn.i32))
    node.deactivate_all()
    assert (x.sum(), x.min(), x.max(), x.bounds()) == (0, None, None, None)
    x[5, 6], x[17, 9], pairs[5, 6], pairs[17, 9] = 2.5, 4, [2**31 - 1, -3], [2**31 - 1, 0]
    coords, values = x.to_coo()
    assert (x.sum(), x.min(), x.max()) == (values.sum(), values.min(), 4)
    assert x.bounds() == (tuple(coords.min(axis=0)), tuple(coords.max(axis=0)))
    assert list(pairs.sum()) == [2**32 - 2, -3]
    assert x.shape is None or (np.sum(x), np.min(x)) == (x.to_numpy().sum(), -1)
    x[5, 6] = math.nan
    assert all(map(math.isnan, (x.sum(), x.min(), x.max())))


def test_a_structs_member_wins_over_a_summary():
    boxes = sn.Struct.field({"min": float, "size": int}, 3)
    boxes.min[1] = -2
    assert boxes.min.min() == -2 and boxes.sum() == {"min": -2, "size": 0}


def test_pruning_lets_go_of_what_is_near_the_background():
    (node := sn.root.pointer(sn.i, 8)).place(x := sn.field(sn.f32, background=1), n := sn.field(sn.i64))
    x.from_coo(np.arange(5), [1, 1.0625, 0.875, math.nan, 1])
    n[4], kept = 1, []
    for tolerance in (0, 0.0625, 0.5, 1):
        node.prune(tolerance)
        kept.append([i for (i,) in cells(x)])
    assert kept == [[1, 2, 3, 4], [2, 3, 4], [3, 4], [3]]


def test_a_kernel_indexes_an_ndarray_by_its_name():
    table, out = sn.ndarray(sn.i32, 4), sn.ndarray(sn.i32, 4)

    @sn.kernel
    def run(also: Array):
        for i in range(table.shape[0]):
            also[i] = i
            out[i] += table[i] + 1

    run(table)
    table = sn.ndarray(sn.i32, 2)
    run(sn.ndarray(sn.i32, 2))
    sn.capture(lambda: run(table))(2)
    assert out.to_numpy().tolist()[2:] == [3, 4] and out[1] > out[0] + 1
