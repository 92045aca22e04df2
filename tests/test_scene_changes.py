"""Ids, gravity, walls within liquid, and checkpoints of a scene that has since been edited."""

import numpy as np
import pytest

import snodes as sn
from snodes.physics import MPM, SPH, Box, Elastic, Material, Plane, Sphere, Water

pytestmark = [pytest.mark.usefixtures("arch"), pytest.mark.large]
SQUARE = Box((0, 0), (0.2, 0.2))


def test_ids_select_particles_after_others_have_left():
    solver = MPM(0.1, 2, gravity=(0, 0), within=Box((-1, -1), (1, 9)))
    ids = solver.add_body([(0.99, 0), (0, 2), (0, 4)], Water(), velocity=[(5, 0), (0, 1), (0, 2)])
    solver.run(0.02)
    assert solver.get("id", ids).tolist() == [1, 2] and solver.get("stress", []).shape == (0, 2, 2)
    assert solver.get("velocity", np.array([2, 0, 1, 2], np.uint8))[:, 1] == pytest.approx([2, 1, 2])
    for wrong, cause in [([3], "id 3"), ([-1], "id -1"), ([0.5], "whole"), ([True], "real numbers")]:
        with pytest.raises(sn.ArgumentError, match=cause):
            solver.get("id", wrong)


def drop(method):
    if method == "mpm":
        (solver := MPM(0.1, 2)).add_body(SQUARE, Elastic(1e3))
    else:
        (solver := SPH(0.05, 2, sound_speed=20)).add_fluid(SQUARE, pressure=0)
    return solver


@pytest.mark.parametrize("method", ["mpm", "sph"])
def test_gravity_may_change_between_runs_and_a_checkpoint_keeps_it(tmp_path, method):
    solver = drop(method)
    solver.run(0.1)
    solver.gravity = np.array([2, 0])
    with pytest.raises(sn.ArgumentError, match="`gravity` must be 2 numbers"):
        solver.gravity = 9.81
    solver.save(tmp_path / "a")
    (resumed := drop(method)).load(tmp_path / "a")
    for each in (solver, resumed):
        each.run(0.1)
        assert each.gravity == (2, 0)
        assert each.get("velocity").mean(axis=0) == pytest.approx((0.2, -0.981), abs=2e-4)
    solver.gravity = (0, 5)
    with pytest.warns(UserWarning, match=r"gravity was \(2.0, 0.0\) and is now \(0.0, 5.0\)"):
        solver.load(tmp_path / "a")


def test_liquid_starts_at_rest_under_a_gravity_that_is_set_after_it_was_added():
    made, changed = SPH(0.05, 2, sound_speed=20, gravity=(3, 0)), SPH(0.05, 2, sound_speed=20)
    for solver in (made, changed):
        solver.add_fluid(Box((1, 0), (1.2, 0.2)), pressure=7)
        solver.add_fluid(SQUARE)
    changed.gravity = (3, 0)
    with pytest.raises(sn.ArgumentError, match="sound_speed"):
        changed.gravity = (0, 1e5)
    assert changed.gravity == (3, 0) and changed.get("pressure") == pytest.approx(made.get("pressure"))


def test_a_wall_displaces_liquid_in_either_order_and_after_a_run():
    ball, pool, found = Sphere((0.2, 0.1), 0.06), Box((-0.02, -0.02), (0.4, 0.24)), []
    for order in ("wall fluid", "fluid wall", "fluid run wall"):
        solver = SPH(0.02, 2, sound_speed=20)
        solver.add_tank(Box((0, 0), (0.4, 0.4)))
        for action in order.split():
            if action == "wall":
                solver.add_wall(ball)
            elif action == "run":
                solver.run(0.001)
            else:
                ids = solver.add_fluid(pool, velocity=lambda x: x / 100)
        assert solver.count == 20 * 12 - len(ball.fill(0.02))
        solver.run(0.02 - solver.time)
        assert np.abs(solver.get("velocity")).max() < 0.05
        found.append(solver.get("position", ids))
    assert np.allclose(found[0], found[1], atol=1e-6) and np.allclose(found[0], found[2], atol=1e-4)


def test_liquid_avoids_a_wall_where_it_is_now_and_across_a_period():
    solver = SPH(0.05, 2, sound_speed=20, gravity=(0, 0), periodic=(1, None))
    solver.add_wall(Box((0.6, 0), (0.8, 0.2)), velocity=(3, 0))
    solver.run(0.1)
    solver.add_fluid(Box((-0.5, 0), (0.5, 0.2)))
    assert solver.count == 16 * 4 and np.abs(solver.get("position")[:, 0]).min() > 0.1
    with pytest.raises(sn.ArgumentError, match="inside a wall"):
        solver.add_fluid(Box((0, 0), (0.1, 0.1)))


def solids(floor=0, friction=0.1, radius=0.1, stiffness=1e3, within=None, width=0.2):
    @sn.func
    def spring(point):
        point.stress = stiffness * point.deformation
        return point

    solver = MPM(0.1, 2, within=within)
    solver.add_collider(Plane((0, floor), (0, 1)), friction=friction)
    solver.add_emitter((0, 1), radius, Water(), (0, -1))
    solver.add_body(Box((0, 0), (width, 0.2)), Material(spring, 1000, 5))
    return solver


def liquid(width=0.2, speed=1, posts=0):
    solver = SPH(0.05, 2, sound_speed=20)
    solver.add_tank(Box((0, 0), (width, 1)), velocity=(speed, 0))
    for _ in range(posts):
        solver.add_wall(Sphere((5, 5), 0.2))
    solver.add_fluid(SQUARE)
    return solver


CHANGES = {
    solids: {
        r"collider 1's shape was Plane\(\(0, 0\), .* is now Plane\(\(0, -5\)": {"floor": -5},
        "collider 1's friction was 0.1 and is now 0.3": {"friction": 0.3},
        "emitter 1's radius": {"radius": 0.2},
        "material 2's law .*stiffness = 1000.*stiffness = 2000": {"stiffness": 2e3},
        "within was None": {"within": SQUARE},
        "body 1's shape.*checkpoint's particles": {"width": 0.4},
    },
    liquid: {
        "wall 1's shape.*checkpoint's particles": {"width": 0.4},
        "wall 1's velocity": {"speed": 2},
        "wall count was 1 and is now 2": {"posts": 1},
    },
}


@pytest.mark.filterwarnings("error:.*another scene")
@pytest.mark.parametrize("scene", CHANGES)
def test_a_load_says_what_has_changed(tmp_path, scene):
    scene().save(tmp_path / "a")
    scene().load(tmp_path / "a")
    for message, options in CHANGES[scene].items():
        with pytest.warns(UserWarning, match=message):
            scene(**options).load(tmp_path / "a")
