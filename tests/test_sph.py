import numpy as np
import pytest
from helpers import REPOSITORY, import_file

import snodes as sn
from snodes.physics import SPH, Box, Sphere

closed_forms = import_file(REPOSITORY / "validation" / "closed_forms.py")
pytestmark = pytest.mark.usefixtures("arch")
large = pytest.mark.large


@large
@pytest.mark.parametrize(("across", "dimensions", "seconds"), [(16, 2, 2), (12, 3, 0.5)])
def test_a_tank_at_rest_is_hydrostatic(across, dimensions, seconds):
    _, found, right = closed_forms.tank(across, dimensions, seconds)
    assert found == pytest.approx(right, abs=0.03 * right[0])


@large
@pytest.mark.parametrize("reynolds", [100, 300])
def test_a_taylor_green_vortex_decays_at_its_rate(reynolds):
    _, found, right = closed_forms.taylor_green(40, reynolds)
    assert found[-1] == pytest.approx(right[-1], rel=0.05)


@large
@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.long
def test_a_channel_with_a_belt_and_a_body_force_settles_to_its_parabola(dimensions):
    periodic, along = (0.625, None, 0.625)[:dimensions], np.eye(dimensions)[0]
    solver = SPH(
        1 / 16, dimensions, sound_speed=10, density=1, viscosity=0.5, gravity=2 * along, periodic=periodic
    )
    channel = Box((0,) * dimensions, (0.625, 1, 0.625)[:dimensions])
    solver.add_tank(channel)
    solver.add_wall(Box((0, 1, 0)[:dimensions], (0.625, 1.2, 0.625)[:dimensions]), 0.5 * along, slides=True)
    solver.add_fluid(channel)
    solver.run(1)
    x, y = solver.get("position").T[:2]
    assert solver.get("velocity")[:, 0] == pytest.approx(2 * y * (1 - y) + 0.5 * y, abs=0.04)
    assert x.min() >= 0 and x.max() <= 0.625
    assert solver.velocity_at([(0, 0.5, 0.3)[:dimensions]])[0] == pytest.approx(0.75 * along, abs=0.04)


@large
def test_a_tank_that_accelerates_upward_presses_as_stronger_gravity_does():
    @sn.func
    def lift(x, time):
        return sn.Vector([0, 5 * time])

    solver = SPH(1 / 16, 2, sound_speed=60)
    solver.add_tank(Box((0, 0), (1, 1.25)), velocity=lift)
    solver.add_fluid(Box((0, 0), (1, 1)), pressure=lambda x: 1000 * 14.81 * (1 - x[:, 1]))
    solver.run(0.4)
    assert solver.get("position")[:, 1].mean() == pytest.approx(0.9, abs=0.005)
    assert solver.pressure_at([(0.5, 0.4)]) == pytest.approx([14810], rel=0.04)


@large
def test_a_slow_piston_raises_the_level():
    solver = SPH(0.025, 2, sound_speed=20)
    solver.add_tank(Box((-0.1, 0), (1, 0.6)))
    solver.add_wall(Box((-0.1, 0), (0, 0.6)), velocity=(0.1, 0))
    solver.add_fluid(Box((0, 0), (1, 0.25)))
    solver.run(2)
    assert solver.get("position")[:, 0].min() > 0.2
    assert solver.depth_at([(x, 0) for x in np.linspace(0.25, 0.95, 15)]).mean() == pytest.approx(
        0.25 / 0.8, rel=0.03
    )


def test_probes_read_a_pool_its_walls_and_the_air():
    solver = SPH(0.05, 2, sound_speed=30)
    solver.add_tank(Box((0, 0), (1.5, 0.6)))
    solver.add_fluid(Box((0, 0), (0.6, 0.4)))
    assert solver.depth_at([(0.3, 0), (0.01, 0), (0.3, 0.1), (1.2, 0)]) == pytest.approx(
        [0.4, 0.4, 0.3, 0], abs=0.012
    )
    assert solver.pressure_at([(0.3, 0), (0, 0.2), (1.2, 0)]) == pytest.approx([3924, 1962, 0], rel=0.01)
    assert solver.get("density").max() == pytest.approx(1000 + 9810 * 0.375 / 900, abs=0.1)
    assert solver.get("mass").sum() == pytest.approx(240) and solver.step() == pytest.approx(0.3 * 0.075 / 30)


@large
def test_a_violent_splash_keeps_its_volume_and_stays_out_of_the_walls():
    solver = SPH(0.04, 2, sound_speed=45)
    solver.add_tank(Box((0, 0), (1, 3)))
    solver.add_fluid(Box((0, 0), (0.32, 1)))
    heights = []
    for _ in range(30):
        solver.run(0.2)
        x, y = solver.get("position").T
        assert min(x.min(), y.min(), 1 - x.max()) > -0.01
        heights.append(y.mean())
    assert min(heights[-10:]) == pytest.approx(
        0.16, rel=0.06
    )  # It still sloshes, and is level only in passing.
    assert solver.depth_at([(x, 0) for x in np.arange(0.025, 1, 0.05)]).mean() == pytest.approx(
        0.32, rel=0.01
    )


@large
def test_loud_sound_in_a_closed_vessel_dies_away():
    solver = SPH(1 / 24, 2, sound_speed=10, density=1, viscosity=1e-3, gravity=(0, 0), smoothing=2)
    solver.add_tank(Box((0, 0), (1, 1)))
    solver.add_wall(Box((-0.2, 1), (1.2, 1.2)))
    solver.add_fluid(Box((0, 0), (1, 1)), pressure=lambda x: 4 * np.cos(np.pi * x * (3, 1)).sum(axis=1))
    solver.run(4)
    assert solver.get("pressure").std() < 0.4 and abs(solver.get("pressure").mean()) < 0.4


@large
def test_a_drop_with_no_walls_falls_freely_until_it_is_removed():
    solver = SPH(0.02, sound_speed=20, within=Box((-1, -0.5, -1), (1, 1, 1)))
    solver.add_fluid(Sphere((0, 0, 0), 0.08), pressure=0)
    solver.run(0.2)
    assert solver.get("position").mean(axis=0) == pytest.approx([0, -9.81 * 0.2**2 / 2, 0], abs=2e-3)
    solver.run(0.3)
    assert solver.count == 0 and solver.time == 0.5 and solver.depth_at([(0, 0, 0)]) == [0]


@large
def test_too_long_a_step_stops_the_run_with_the_step_the_particle_and_advice():
    solver = SPH(0.05, 2, sound_speed=30, cfl=3)
    solver.add_tank(Box((0, 0), (1, 1)))
    solver.add_fluid(Box((0, 0), (0.5, 0.5)))
    with pytest.raises(sn.RunError, match=r"blew up in step \d+, .* particle \d+ at .* lower `cfl`"):
        solver.run(1)
