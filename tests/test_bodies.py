import math

import numpy as np
import pytest

import snodes as sn
from snodes.physics import MPM, SPH, Box, Cylinder, Driven, Elastic, Free, Plane, Polygon, Sphere, Water

pytestmark = pytest.mark.usefixtures("arch")
large = pytest.mark.large
FLOOR = Plane((0, 0), (0, 1))


def wide(x):
    return np.pad(x, [(0, 0)] * (np.ndim(x) - 1) + [(0, 3 - np.shape(x)[-1])]).astype(float)


def momenta(solver, body):
    """An MPM particle's velocity gradient holds angular momentum too."""
    mass, x, v = (
        solver.get("mass")[:, None].astype(float),
        *map(wide, map(solver.get, ("position", "velocity"))),
    )
    spin = (
        body.inertia @ body.angular_velocity
        if solver.dimensions == 3
        else (0, 0, body.inertia * body.angular_velocity)
    )
    angular = (
        np.cross(x, mass * v).sum(axis=0)
        + body.mass * np.cross(wide(body.position), wide(body.velocity))
        + spin
    )
    if isinstance(solver, MPM):
        c = np.zeros((3, 3))
        c[: solver.dimensions, : solver.dimensions] = (mass[..., None] * solver.get("velocity_gradient")).sum(
            axis=0
        )
        angular += solver.spacing**2 * (c - c.T)[[2, 0, 1], [1, 2, 0]]
    return (mass * v).sum(axis=0) + body.mass * wide(body.velocity), angular


def test_mass_and_inertia_come_from_the_shape():
    plate = MPM(0.1, 2).add_collider(Box((1, 0), (3, 0.01)).turned(25), motion=Free(500))
    assert (plate.mass, plate.inertia) == pytest.approx((10, 10 * 4 / 12), rel=2e-3)
    wedge = MPM(0.1, 2).add_collider(Polygon([(0, 0), (3, 0), (0, 6)]), motion=Free(mass=18))
    assert (*wedge.position, wedge.mass, wedge.inertia) == pytest.approx((1, 2, 18, 45), rel=1e-3)
    rod = MPM(0.1).add_collider(Cylinder((0, 0, 0), (0, 2, 0), 0.5), motion=Free(2 / math.pi))
    assert rod.inertia == pytest.approx(np.diag([4.75 / 12, 0.125, 4.75 / 12]), abs=1e-3)


@large
def test_a_floor_carries_the_weight_of_what_rests_on_it():
    solver = MPM(0.02, 2)
    floor = solver.add_collider(FLOOR, friction=0.5)
    solver.add_body(Box((0.4, 0), (0.6, 0.1)), Elastic(1e6))
    assert floor.force.tolist() == [0, 0] and floor.mass == math.inf
    solver.run(0.1)
    solver.run(0.2)
    assert floor.force == pytest.approx((0, -196.2), abs=2)
    assert floor.torque == pytest.approx(-0.5 * 196.2, rel=0.01)


@large
def test_a_dam_carries_the_hydrostatic_force_a_third_of_the_way_up():
    solver = SPH(0.01, 2, sound_speed=20)
    solver.add_wall(Box((-0.03, -0.03), (0.23, 0.4)) - Box((0, 0), (0.3, 0.4)))
    dam = solver.add_wall(Box((0.2, 0), (0.23, 0.4)))
    solver.add_fluid(Box((0, 0), (0.2, 0.3)))
    solver.run(0.2)
    solver.run(0.2)
    assert dam.force[0] == pytest.approx(9810 * 0.3**2 / 2, rel=0.05)
    assert dam.torque == pytest.approx(dam.force[0] * (0.2 - 0.1), rel=0.1)


@large
@pytest.mark.parametrize(
    ("method", "dimensions", "thickness", "density"),
    [(MPM, 2, 0.1, 2000), (MPM, 2, 0.004, 500), (MPM, 3, 0.1, 800), (SPH, 2, 0.06, 800)],
)
def test_a_body_and_the_material_conserve_both_momenta(method, dimensions, thickness, density):
    n, still = dimensions, (0,) * dimensions
    shape, motion = Box((0.14, 0.12, 0)[:n], (0.14 + thickness, 0.3, 0.15)[:n]), Free(density)
    blob, velocity = Sphere((0.05, 0.15, 0.05)[:n], 0.07), (1, 0, 0)[:n]
    if method is MPM:
        solver = MPM(0.02, n, gravity=still)
        body = solver.add_collider(shape, friction=0.3, motion=motion)
        solver.add_body(blob, Elastic(), velocity)
    else:
        solver = SPH(0.01, n, sound_speed=20, gravity=still, scheme="smooth")
        body = solver.add_wall(shape, motion=motion)
        solver.add_fluid(blob, velocity)
    before = momenta(solver, body)
    solver.run(0.12)
    assert body.velocity[0] > 0.05 and np.ravel(body.angular_velocity)[-1] > 0.2
    for old, new in zip(before, momenta(solver, body), strict=True):
        assert np.linalg.norm(new - old) < 1e-3 * np.linalg.norm(old)
    assert body.force * 0.12 == pytest.approx(body.mass * body.velocity, abs=2e-3 * before[0][0])


@large
def test_a_box_floats_at_archimedes_draught():
    solver = SPH(0.01, 2, sound_speed=15)
    solver.add_tank(Box((0, 0), (0.4, 0.3)))
    box = solver.add_wall(Box((0.1, 0.11), (0.3, 0.21)), motion=Free(400))
    solver.add_fluid(Box((0, 0), (0.4, 0.15)))
    draughts = []
    for _ in range(20):
        solver.run(0.05)
        draughts.append(solver.depth_at([(0.04, 0), (0.36, 0)]).mean() - box.position[1] + 0.05)
    assert np.mean(draughts) == pytest.approx(0.04, rel=0.05) and abs(box.angle) < 1


@sn.func
def swing(t):
    return 400 * t


@sn.func
def stroke(t):
    return sn.Vector([0.05 * sn.sin(10 * t), 0])


@large
def test_a_thin_driven_paddle_sweeps_all_before_it():
    solver = MPM(0.02, 2, gravity=(0, 0))
    paddle = solver.add_collider(Box((0, -0.001), (1, 0.001)), motion=Driven(stroke, swing, pivot=(0, 0)))
    solver.add_body(Box((0.2, 0.02), (0.3, 0.1)), Water(20))
    solver.run(0.1)
    assert (*paddle.position, paddle.angle) == pytest.approx((0.05 * math.sin(1), 0, 40), abs=1e-4)
    assert paddle.angular_velocity == pytest.approx(math.radians(400), rel=1e-4) and paddle.torque < 0
    assert ((solver.get("position") - paddle.position) @ paddle.rotation)[:, 1].min() > 0


@large
@pytest.mark.long
def test_bodies_stack_slide_and_keep_to_their_locks():
    solver = MPM(0.04, 2)
    solver.add_collider(Box((-1, -0.001), (9, 0)))
    low = solver.add_collider(Box((0, 0.5), (0.4, 0.6)).turned(10), motion=Free(500, friction=0.8))
    high = solver.add_collider(Box((0.1, 0.8), (0.3, 0.9)), motion=Free(2000, friction=0.8))
    puck = solver.add_collider(Box((1, 0), (1.4, 0.1)), motion=Free(500, velocity=(2, 0), friction=0.4))
    wheel = solver.add_collider(Sphere((3, 0.2), 0.2), motion=Free(500, velocity=(1.5, 0)))
    hub = solver.add_collider(Sphere((-0.5, 1), 0.1), motion=Free(1, angular_velocity=7, locked="x y"))
    solver.run(1.5)
    assert (low.position[1], high.position[1]) == pytest.approx((0.05, 0.15), abs=0.003)
    assert low.angle == pytest.approx(-10, abs=0.5) and np.abs(high.velocity).max() < 0.01
    assert puck.position[0] - 1.2 == pytest.approx(4 / (2 * 0.4 * 9.81), rel=0.02)
    assert (wheel.velocity[0], wheel.angular_velocity) == pytest.approx((1, -5), rel=0.02)
    assert (*hub.position, hub.angle) == pytest.approx((-0.5, 1, math.degrees(10.5)))


@large
@pytest.mark.long
def test_free_and_driven_walls_resume_from_a_checkpoint(tmp_path):
    def scene():
        solver = SPH(0.02, 2, sound_speed=15)
        solver.add_tank(Box((9000, 0), (9000.6, 0.3)))
        solver.add_wall(Box((9000, 0), (9000.06, 0.3)), motion=Driven(stroke))
        ball = solver.add_wall(Sphere((9000.3, 0.15), 0.07), motion=Free(600))
        solver.add_fluid(Box((9000, 0), (9000.6, 0.15)))
        return solver, ball

    (first, ball), (second, twin) = scene(), scene()
    first.run(0.05)
    first.save(tmp_path / "saved")
    second.load(tmp_path / "saved")
    for solver in (first, second):
        solver.run(0.05)
    assert twin.velocity == pytest.approx(ball.velocity, abs=1e-3) and np.abs(ball.velocity).max() > 0.02
    assert first.get("position")[:, 0].min() > 9000.06 + 0.05 * math.sin(1)


def test_a_checkpoint_knows_when_a_wall_set_off_and_which_particles_are_a_bodys(tmp_path):
    def scene(seconds, width=0.4):
        solver = SPH(0.1, 2, sound_speed=15)
        solver.run(seconds)
        wall = solver.add_wall(Box((0, 0), (width, 0.4)), velocity=(1, 0))
        solver.add_wall(Box((5, 0), (5.2, 0.2)), motion=Driven(stroke))
        return solver, wall

    scene(3)[0].save(tmp_path / "saved")
    solver, wall = scene(0)
    solver.load(tmp_path / "saved")
    assert wall.position == pytest.approx((0.2, 0.2))
    with pytest.raises(sn.CheckpointError, match="rigid walls' particles"):
        scene(0, width=0.6)[0].load(tmp_path / "saved")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda s: Free(), "needs a mass"),
        (lambda s: Free(0), "density"),
        (lambda s: Free(1, locked="w"), "may name"),
        (lambda s: Driven((1, 0)), "func"),
        (lambda s: s.add_collider(FLOOR, motion=Free(1)), "bounds"),
        (lambda s: s.add_collider(Sphere((0, 2), 1) - Sphere((0, 2), 2), motion=Free(1)), "no mass"),
        (lambda s: s.add_collider(Sphere((0, 0.5), 1), motion=Free(1)), "number 2 .* inside number 1"),
        (lambda s: s.add_collider(Sphere((0, 2), 1), motion=Free(1, velocity=(1, 0), locked="x")), "locked"),
        (lambda s: s.add_collider(FLOOR, velocity=(1, 0), motion=Driven(stroke)), "not both"),
        (lambda s: s.add_collider(FLOOR, motion=stroke), "must be a `Driven`"),
    ],
)
def test_a_body_that_makes_no_sense_is_refused_and_leaves_nothing(make, message):
    solver = MPM(0.1, 2)
    solver.add_collider(FLOOR)
    with pytest.raises(sn.ArgumentError, match=message):
        make(solver)
    with pytest.raises(sn.ArgumentError, match="nothing to simulate"):
        solver.step()
