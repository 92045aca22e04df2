import numpy as np
import pytest
import trimesh
from helpers import REPOSITORY, import_file

import snodes as sn
from snodes.io import Mesh
from snodes.physics import MPM, Box, Elastic, Material, Plane, Sand, Snow, Sphere, Water

closed_forms = import_file(REPOSITORY / "validation" / "closed_forms.py")
pytestmark = pytest.mark.usefixtures("arch")
large = pytest.mark.large
FLOOR = Plane((0, 0), (0, 1))


def mean(solver, name):
    return solver.get(name).mean(axis=0, dtype=float)


@large
@pytest.mark.parametrize(("cells", "dimensions"), [(24, 2), (12, 3)])
def test_four_materials_collide_and_conserve_mass_and_both_momenta(cells, dimensions):
    mass, linear, angular = closed_forms.collision(cells, dimensions)[1].max(axis=0)
    assert mass < 1e-12 and linear < 1e-4 and angular < 1e-4


@large
def test_a_bar_rings_with_its_period():
    times, found, right = closed_forms.bar(32)
    assert closed_forms.period(times, found) == pytest.approx(0.4, rel=0.01)
    assert found == pytest.approx(right, abs=0.12)


@pytest.mark.parametrize("real", [sn.f32, sn.f64])
def test_bodies_far_apart_fall_freely_and_keep_their_order(init, real):
    init(default_fp=real)
    solver, points = MPM(0.1, 2), np.random.default_rng(0).random((40, 2)) * 0.3
    assert solver.add_body(points, Water(2)) == range(40)
    assert solver.add_body(points[:9] - 900, Water(2), velocity=(1, 0)) == range(40, 49)
    solver.run(0.04)
    assert solver.time == 0.04 and solver.get("id").tolist() == list(range(49))
    assert np.allclose(solver.get("velocity"), [(n >= 40, -9.81 * 0.04) for n in range(49)], atol=2e-3)
    assert np.allclose(solver.get("position")[:40, 0], points[:, 0], atol=1e-5)
    assert solver.get("position").dtype == real.numpy


@large
def test_an_elastic_body_falls_squashes_and_springs_back():
    solver, lows, heights = MPM(1 / 24), [], []
    solver.add_tank(Box((0, 0, 0), (1, 1, 1)))
    solver.add_body(Box((0.4, 0.3, 0.2), (0.6, 0.6, 0.4)), Elastic())
    for _ in range(18):
        solver.run(0.025)
        y = solver.get("position")[:, 1]
        lows.append(y.min())
        heights.append(np.ptp(y))
    assert min(heights) < 0.9 * heights[0] < heights[-1] and lows[-1] > min(lows) + 0.05


@large
@pytest.mark.parametrize(
    ("options", "left"), [({}, 1), ({"friction": 0.2}, 1 - 0.2 * 9.81 * 0.2), ({"sticky": True}, 0)]
)
def test_a_block_slips_rubs_or_sticks(options, left):
    solver = MPM(0.02, 2)
    solver.add_collider(FLOOR, **options)
    solver.add_body(Box((0, 0), (0.4, 0.06)), Elastic(1e6), velocity=(1, 0))
    solver.run(0.18)
    start = mean(solver, "position")[0]
    solver.run(0.04)
    assert (mean(solver, "position")[0] - start) / 0.04 == pytest.approx(left, abs=0.04)


@large
@pytest.mark.parametrize("kind", ["sphere", "box", "sphere mesh", "box mesh"])
def test_a_moving_collider_pushes_a_body_ahead_of_it(kind):
    ball, cube = trimesh.creation.icosphere(3, 0.5), trimesh.creation.box()
    cube.faces[::2] = cube.faces[::2, ::-1]
    shapes = [Sphere((0, 0, 0), 0.5), Box([-0.5] * 3, [0.5] * 3), Mesh(ball.triangles), Mesh(cube.triangles)]
    solver = MPM(0.05, gravity=(0, 0, 0))
    solver.add_collider(shapes[["sphere", "box", "sphere mesh", "box mesh"].index(kind)], velocity=(1, 0, 0))
    solver.add_body(Box((0.6, -0.1, -0.1), (0.8, 0.1, 0.1)), Elastic(2e4))
    solver.run(0.02)
    assert not solver.get("velocity").any()
    solver.run(0.3)
    assert 1.5 < mean(solver, "velocity")[0] < 2 and np.abs(mean(solver, "velocity")[1:]).max() < 0.02


@large
def test_a_mesh_collider_that_is_concave_holds_water():
    outline = [(0, -0.15), (0.45, -0.15), (0.45, 0.4), (0.3, 0.4), (0.3, 0), (0, 0)]
    cup = trimesh.creation.revolve(outline).triangles[..., [0, 2, 1]]
    solver = MPM(0.04)
    solver.add_collider(Mesh(cup))
    solver.add_body(Sphere((0, 0.2, 0), 0.16), Water(8))
    solver.run(0.5)
    x, y, z = solver.get("position").T
    assert y.min() > -0.04 and np.hypot(x, z)[y < 0.35].max() < 0.34 and np.median(y) < 0.15


@large
def test_water_and_sand_at_rest_carry_their_weight_and_snow_stays_packed():
    solver = MPM(0.02, 2)
    for left in (0, 0.3):
        solver.add_collider(Box((left - 0.1, 0), (left, 1)))
    solver.add_collider(Box((0.5, 0), (0.6, 1)))
    solver.add_collider(FLOOR)
    water, sand = (
        solver.add_body(Box((0, 0), (0.2, 0.2)), Water()),
        solver.add_body(Box((0.3, 0), (0.5, 0.2)), Sand()),
    )
    snow = solver.add_body(Box((1, 0), (1.2, 0.2)), Snow(), velocity=(0, -3))
    loads = []
    for _ in range(100):
        solver.run(0.005)
        loads.append([-solver.get("stress")[ids, 1, 1].mean() for ids in (water, sand)])
    assert np.mean(loads, axis=0) == pytest.approx([1000 * 9.81 * 0.1, 1600 * 9.81 * 0.1], rel=0.06)
    assert np.percentile(solver.get("memory")[snow], 10) < -0.03
    assert solver.get("material")[[water[0], sand[0], snow[0]]].tolist() == [0, 1, 2]


@large
def test_a_users_own_law_gives_its_own_wave_speed():
    @sn.func
    def spring(point):
        point.stress = 4e5 * (point.deformation - sn.Matrix.identity(float, 2))
        point.memory += point.dt
        return point

    solver, speeds = MPM(1 / 32, 2, gravity=(0, 0)), []
    solver.add_collider(Plane((0, 0), (1, 0)), sticky=True)
    solver.add_body(
        Box((0, 0), (1, 0.125)), Material(spring, 1000, 20), lambda x: np.sin(np.pi / 2 * x) * (0.05, 0)
    )
    for _ in range(40):
        solver.run(0.005)
        speeds.append(mean(solver, "velocity")[0])
    assert closed_forms.period(np.arange(40) * 0.005, np.array(speeds)) == pytest.approx(0.2, rel=0.01)
    assert solver.get("memory") == pytest.approx(0.2, rel=1e-4)


@large
def test_the_step_follows_the_stiffness_and_the_speed():
    solver = MPM(0.1, 2, gravity=(0, 0), cfl=0.5)
    solver.add_body(Box((0, 0), (0.2, 0.2)), Elastic(1e5, 0))
    assert solver.step() == pytest.approx(0.5 * 0.1 / 10)
    solver.add_body(Box((5, 0), (5.2, 0.2)), Elastic(4e5, 0), velocity=(30, 0))
    assert solver.step() == pytest.approx(0.5 * 0.1 / 50) and solver.steps == 2


@large
@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.long
def test_an_emitter_pours_at_its_rate_and_strays_are_removed(dimensions):
    along = np.array([0.6, 0, 0.8] if dimensions == 3 else [0.6, 0.8])
    solver = MPM(0.02, dimensions, gravity=0 * along, within=Sphere(0 * along, 0.6))
    solver.add_emitter(0 * along, 0.06, Water(3), 2 * along, start=0.05, stop=0.25)
    solver.run(0.05)
    assert solver.count == 0 and solver.get("position").shape == (0, dimensions)
    solver.run(0.22)
    section = np.pi * 0.06**2 if dimensions == 3 else 0.12
    assert solver.get("mass").sum() == pytest.approx(1000 * section * 2 * 0.2, rel=0.03)
    assert mean(solver, "position") == pytest.approx(0.24 * along, abs=1e-3)
    poured = solver.count
    solver.run(0.18)
    assert solver.get("id").tolist() == list(range(poured // 2, poured))


@large
def test_particles_keep_their_state_when_their_fields_grow():
    solver = MPM(0.01, 2, gravity=(0, 0))
    solver.add_body(Sphere((-1, 0), 0.05), Elastic(), lambda x: x - (-1, 0))
    solver.run(0.01)
    before = {name: solver.get(name) for name in ("position", "stress", "deformation", "id")}
    solver.add_body(Box((0, 0), (1.5, 1.5)), Sand())
    assert solver.count == len(before["id"]) + 90_000 and before["stress"].any()
    assert all(np.array_equal(solver.get(name)[: len(old)], old) for name, old in before.items())


@large
def test_too_long_a_step_stops_the_run_with_the_step_the_particle_and_advice():
    solver = MPM(0.02, 2, cfl=4)
    solver.add_collider(FLOOR)
    solver.add_body(Box((0, 0), (0.2, 0.2)), Elastic())
    for _ in range(2):
        with pytest.raises(sn.RunError, match=r"blew up in step \d+, .* particle \d+ at .* Lower `cfl`"):
            solver.run(1)


def test_a_law_that_gives_nan_is_traced_to_its_particle():
    @sn.func
    def broken(point):
        point.stress[0, 0] = sn.sqrt(-point.dt)
        return point

    solver = MPM(0.1, 2)
    solver.add_body(Box((0, 0), (0.2, 0.2)), Water())
    solver.add_body([(3, 3)], Material(broken, 1, 1))
    with pytest.raises(sn.RunError, match=r"step 1, .* particle 16 at \(3, 3\) is no longer finite"):
        solver.run(1)


@pytest.mark.parametrize(
    "form", [np.ndarray.tolist, np.asfortranarray, lambda x: x.astype(">f4"), lambda x: x.astype(int)]
)
def test_points_as_users_hold_them(form):
    solver, points = MPM(1, 2), np.arange(12.0).reshape(6, 2)
    solver.add_body(form(points), Water(), velocity=form(2 * points)[::-1])
    assert np.array_equal(solver.get("position"), points) and np.array_equal(
        solver.get("velocity"), 2 * points[::-1]
    )
