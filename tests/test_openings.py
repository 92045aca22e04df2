import numpy as np
import pytest

import snodes as sn
from snodes.physics import SPH, Box, Cylinder, Polygon

pytestmark = [pytest.mark.usefixtures("arch"), pytest.mark.large]


@sn.func
def parabola(x, time):
    return 6 * x.y * (0.2 - x.y) / 0.04


def test_a_channel_has_poiseuilles_profile_and_fall_in_pressure():
    solver = SPH(0.0125, 2, sound_speed=20, density=1, viscosity=0.02, gravity=(0, 0), scheme="smooth")
    solver.add_wall(Box((-0.1, -0.05), (0.7, 0.25)) - Box((0, 0), (0.6, 0.2)))
    solver.add_inlet(Box((-0.1, 0), (0, 0.2)), (1, 0), parabola)
    solver.add_outlet(Box((0.6, 0), (0.7, 0.2)), (1, 0), pressure=2)
    solver.add_fluid(Box((0, 0), (0.6, 0.2)), pressure=2)
    solver.run(1)
    count = solver.count
    solver.run(0.5)
    assert solver.count == pytest.approx(count, rel=0.04) and solver.get("id").max() > 3 * 768
    assert solver.velocity_at([(0.3, 0.1), (0.5, 0.05)])[:, 0] == pytest.approx([1.5, 1.125], rel=0.06)
    assert solver.pressure_at([(0.1, 0.1), (0.5, 0.1)]) == pytest.approx([5, 2.6], rel=0.12)


@pytest.mark.parametrize("far", [0, 7000])
def test_a_slanted_pipe_pours_its_area_times_its_speed(far):
    way, solver = np.array([2, -1, 2]) / 3, SPH(0.02, sound_speed=30, gravity=(0, 0, 0), scheme="smooth")
    solver.add_inlet(Cylinder(far - 0.1 * way, (far,) * 3, 0.1), way, 2)
    solver.run(0.1)
    along = (solver.get("position") - far) @ way
    assert (along > 0).sum() * 0.02**3 == pytest.approx(np.pi * 0.01 * 0.2, rel=0.08)
    assert solver.get("velocity") == pytest.approx(np.broadcast_to(2 * way, (solver.count, 3)), abs=0.02)
    first = solver.get("position")
    solver.reset()
    solver.run(0.1)
    assert solver.get("position") == pytest.approx(first, abs=1e-4)


@pytest.mark.parametrize("is_wall_first", [True, False])
def test_an_inlet_that_points_into_a_wall_is_refused(is_wall_first):
    solver = SPH(0.02, 2, sound_speed=20)
    steps = [
        lambda: solver.add_tank(Box((0, 0), (1, 1))),
        lambda: solver.add_inlet(Box((0, 0.2), (0.1, 0.4)), (-1, 0), 1),
    ][:: 1 if is_wall_first else -1]
    steps[0]()
    with pytest.raises(sn.ArgumentError, match="inlet would point into a wall"):
        steps[1]()
    solver.run(0.001)
    assert solver.count == (0 if is_wall_first else 60)


def test_a_wave_maker_swings_by_its_stroke():
    solver = SPH(0.05, 2, sound_speed=20)
    piston = solver.add_wave_maker(Box((-0.1, 0), (0.1, 1)), period=2, stroke=0.3)
    for time, x in ((2.5, 0.15), (3.5, -0.15)):
        solver.run(time - solver.time)
        assert piston.position == pytest.approx((x, 0.5), abs=1e-5)


def test_an_inlet_outlasts_a_later_wall_and_a_tight_within():
    solver = SPH(0.02, 2, sound_speed=20, gravity=(0, 0), scheme="smooth", within=Box((0, -1), (1, 1)))
    solver.add_inlet(Box((-0.1, 0), (0, 0.2)), (1, 0), 0.5)
    solver.run(0.011)
    solver.add_wall(Box((-0.1, -0.2), (0, 0.4)))
    solver.run(0.389)
    jet = solver.get("velocity")[solver.get("position")[:, 0] > 0]
    assert len(jet) == pytest.approx(100, abs=5) and jet[:, 0].mean() == pytest.approx(0.5, rel=0.1)


def test_an_outlet_takes_all_in_its_outline_also_across_a_period():
    solver = SPH(0.02, 2, sound_speed=20, gravity=(0, 0), scheme="smooth", periodic=(None, 0.2))
    with pytest.raises(sn.ArgumentError, match="longer than the period"):
        solver.add_inlet(Box((-0.1, 0), (0, 0.4)), (1, 0), 1)
    solver.add_inlet(Box((-0.1, 0), (0, 0.2)), (1, 0), 1)
    solver.add_outlet(Polygon([(0.1, -0.1), (0.3, 0), (0.1, 0.1)]), (1, 0))
    solver.run(0.4)
    assert 0.09 < solver.get("position")[:, 0].max() < 0.2


@sn.func
def tailwater(x, time):
    return 9810 * sn.max(0.2 - x.y, 0)


def test_still_water_stays_behind_an_outlet_at_its_own_pressure():
    solver = SPH(0.02, 2, sound_speed=20, scheme="smooth")
    solver.add_tank(Box((0, 0), (0.6, 0.5)))
    solver.add_outlet(Box((0.6, 0), (0.7, 0.5)), (1, 0), tailwater)
    solver.add_fluid(Box((0, 0), (0.6, 0.2)))
    solver.run(4)
    assert solver.depth_at([(0.1, 0), (0.3, 0), (0.5, 0)]).mean() == pytest.approx(0.2, rel=0.04)
