import numpy as np
import pytest
import trimesh

from snodes.io import Mesh
from snodes.physics import MPM, SPH, Box, Elastic, Plane, Sand, Sphere, Water

pytestmark = [pytest.mark.usefixtures("arch"), pytest.mark.large]


@pytest.mark.parametrize(("top", "thickness"), [(0.016, 0.012), (0.0195, 1e-5), (0, 0.001), (0.005, 0.03)])
def test_a_plate_carries_water_as_a_floor_does_wherever_it_lies_between_nodes(top, thickness):
    solver, loads = MPM(0.02, 2), []
    solver.add_tank(Box((0, -1), (0.1, 1)))
    solver.add_collider(Box((-1, top - thickness), (1, top)))
    solver.add_body(Box((0, 0), (0.1, 0.3)).fill(0.01) + np.array([0, top]), Water())
    for _ in range(60):
        solver.run(0.01)
        loads.append(-solver.get("stress")[:, 1, 1].mean())
    y = solver.get("position")[:, 1] - top
    assert y.min() > 0 and y.mean() == pytest.approx(0.15, abs=0.012)
    assert np.mean(loads) == pytest.approx(1000 * 9.81 * 0.15, rel=0.15)


def test_a_plate_rubs_lets_go_and_ends_at_its_edge():
    solver = MPM(0.02, 2)
    solver.add_collider(Box((0, -0.002), (3, -0.001)), friction=0.2)
    sliding = solver.add_body(Box((1, 0), (1.4, 0.06)), material := Elastic(1e6), velocity=(1, 0))
    leaving = solver.add_body(Box((2, 0), (2.1, 0.06)), material, velocity=(0, 3))
    beside = solver.add_body(Box((-0.11, 0), (-0.01, 0.06)), material)
    solver.run(0.2)
    found = [solver.get("velocity", ids).mean(axis=0) for ids in (sliding, leaving, beside)]
    assert found[0][0] == pytest.approx(1 - 0.2 * 9.81 * 0.2, abs=0.04)
    assert np.allclose(found[1:], [(0, 3 - 1.962), (0, -1.962)], atol=0.01)


def test_a_moving_divider_on_a_floor_keeps_two_pools_apart():
    solver = MPM(0.02, 2)
    solver.add_tank(Box((-0.2, -0.001), (0.2, 1)))
    solver.add_collider(Box((-0.001, -0.001), (0.001, 1)), velocity=(0.1, 0))
    left = solver.add_body(Box((-0.2, 0), (0, 0.06)), water := Water(10))
    right = solver.add_body(Box((0, 0), (0.2, 0.2)), water)
    solver.run(0.8)
    assert solver.get("position", left)[:, 0].max() < 0.08 < solver.get("position", right)[:, 0].min()
    assert solver.get("position", right)[:, 1].mean() == pytest.approx(0.1 * 0.2 / 0.12, rel=0.15)


def test_a_peg_between_nodes_stops_a_block():
    solver = MPM(0.05, 2, gravity=(0, 0))
    solver.add_collider(Sphere((0.025, -0.025), 0.02))
    solver.add_body(Box((-0.075, 0.05), (0.125, 0.2)), Elastic(1e6), velocity=(0, -0.5))
    solver.run(0.3)
    assert solver.get("velocity")[:, 1].mean() > 0 and solver.get("position")[:, 1].min() > -0.05


@pytest.mark.parametrize("material", [Water(8), Sand(5e4)], ids=["water", "sand"])
def test_a_tilted_funnel_of_foil_holds_what_is_thrown_in(material):
    outline = [(0, -0.001), (0.4, 0.499), (0.4, 0.5), (0, 0)]
    turn = trimesh.transformations.rotation_matrix(0.2 - np.pi / 2, (1, 0.1, 0))[:3, :3]
    solver = MPM(0.04)
    solver.add_collider(Plane((0, -1, 0), (0, 1, 0)))
    solver.add_collider(Mesh(trimesh.creation.revolve(outline, sections=24).triangles @ turn.T))
    solver.add_body(Sphere(turn @ (0, 0, 0.25), 0.12), material, velocity=(0, -1, 0))
    solver.run(0.4)
    x, y, height = (solver.get("position") @ turn).T
    assert (height > 1.25 * np.hypot(x, y)).all() and 0.1 < height.mean() < 0.22


def test_an_sph_wall_thinner_than_the_spacing_holds():
    solver = SPH(0.02, 2, sound_speed=20, periodic=(0.2, None))
    solver.add_wall(Box((0, -0.002), (0.2, -0.001)))
    solver.add_fluid(Box((0, 0.1), (0.2, 0.3)))
    solver.run(0.3)
    assert solver.get("position")[:, 1].min() > -0.002


def test_an_sph_funnel_of_foil_holds():
    outline = [(0, -0.001), (0.4, 0.499), (0.4, 0.5), (0, 0)]
    turn = trimesh.transformations.rotation_matrix(0.2 - np.pi / 2, (1, 0.1, 0))[:3, :3]
    solver = SPH(0.03, sound_speed=25)
    solver.add_wall(Mesh(trimesh.creation.revolve(outline, sections=24).triangles @ turn.T))
    solver.add_fluid(Sphere(turn @ (0, 0, 0.25), 0.12), velocity=(0, -1, 0))
    solver.run(0.5)
    x, y, height = (solver.get("position") @ turn).T
    assert len(x) > 250 and (height > 1.25 * np.hypot(x, y) - 0.015).all()
