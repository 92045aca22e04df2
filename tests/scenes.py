"""Short runs in two acts, for comparing an unbroken run with a resumed or a distributed one."""

import numpy as np

import snodes as sn
from snodes.physics import MPM, SPH, Box, Driven, Elastic, Free, Sand, Soil, Sphere, Water


def mpm():
    """It starts within one block, so all ranks but one start empty."""
    solver = MPM(0.05, within=Box((-1, -1, -1), (1, 1, 0.35)))
    solver.add_tank(Box((-0.6, 0, -0.2), (0.6, 1, 0.6)), friction=0.2)
    solver.add_body(Box((0.05, 0.05, 0.05), (0.2, 0.2, 0.2)), Elastic(2e4), velocity=(-2, 0, 0))
    solver.add_collider(Box((0.2, 0.205, -1), (0.5, 0.21, 1)), friction=0.1)
    solver.add_emitter((0.3, 0.3, 0.1), 0.06, Water(5), (0, -2, 1), start=0.01)

    def later():
        solver.add_body(Box((-0.55, 0, -0.1), (-0.25, 0.3, 0.3)), Sand(2e4), velocity=(1, 0, 1))

    return solver, later, ("position", "velocity", "deformation", "stress", "id")


@sn.func
def _swaying(x, time):
    return sn.Vector([0.5 * sn.cos(9 * time), 0])


def sph():
    """The period is not a whole number of blocks."""
    solver = SPH(
        0.02, 2, sound_speed=25, viscosity=1e-3, periodic=(1.1, None), within=Box((-1, -1), (2, 0.595))
    )
    solver.add_tank(Box((0, 0), (1.1, 1)))
    solver.add_wall(Box((0.6, 0), (0.68, 0.2)), _swaying)
    solver.add_fluid(Box((0, 0), (0.3, 0.2)), velocity=(-2, 0))

    def later():
        solver.add_fluid(Box((0.36, 0.3), (1.0, 0.6)), velocity=lambda x: np.outer(x[:, 1] - 0.45, (12, 8)))
        solver.add_wall(Box((0.1, 0), (0.16, 0.06)))

    return solver, later, ("position", "velocity", "pressure", "id")


@sn.func
def _rocking(time):
    return 20 * sn.sin(9 * time)


def bodies():
    """Free bodies meet the liquid, each other and the floor."""
    solver = SPH(0.02, 2, sound_speed=25, scheme="smooth", within=Box((-1, -1), (2, 0.595)))
    solver.add_tank(Box((0, 0), (1.1, 1)))
    flap = solver.add_wall(Box((0, 0), (0.06, 0.3)), motion=Driven(turn=_rocking, pivot=(0, 0)))
    box = solver.add_wall(Box((0.32, 0), (0.42, 0.08)), motion=Free(300))
    ball = solver.add_wall(Sphere((0.39, 0.16), 0.06), motion=Free(500))
    solver.add_fluid(Box((0, 0), (0.3, 0.14)), velocity=(2, 0))
    solver.watched = flap, box, ball

    def later():
        solver.add_fluid(Box((0.36, 0.3), (1.0, 0.6)), velocity=lambda x: np.outer(x[:, 1] - 0.45, (12, 8)))

    return solver, later, ("position", "velocity", "pressure", "id")


@sn.kernel
def _breeze(step: sn.template()):
    for p in range(step.count):
        step.velocity[p].x += step.dt * step.position(p).y


def soil():
    """A free wedge sinks into stressed soil, and a driven plate pushes it."""
    solver = MPM(0.04, 2, within=Box((-1, -1), (2, 0.45)), anti_locking=True)
    solver.add_tank(Box((0, 0), (1.1, 1)), friction=0.3)
    plate = solver.add_collider(Box((-0.2, 0), (0.02, 0.3)), motion=Driven(turn=_rocking, pivot=(0, 0)))
    ball = solver.add_collider(Sphere((0.14, 0.3), 0.1), motion=Free(3000, velocity=(1, -1)))
    clay = Soil(1e5, 0.4, cohesion=300, friction_angle=20, dilation_angle=10)
    solver.add_body(Box((0.04, 0.04), (0.3, 0.2)), clay, velocity=(2, 0), stress=-200 * np.eye(2))
    solver.add_hook(_breeze)
    solver.watched = plate, ball

    def later():
        solver.add_body(Box((0.4, 0.2), (1, 0.44)), clay, lambda x: np.outer(x[:, 1] - 0.3, (-12, 8)))

    return solver, later, ("position", "velocity", "stress", "id")


@sn.func
def _gusts(x, time):
    return 2 + 5 * x.y + 10 * time


def openings():
    solver = SPH(0.02, 2, sound_speed=30, scheme="smooth")
    solver.add_tank(Box((0, 0), (1.1, 0.6)))
    solver.add_inlet(Box((-0.1, 0.02), (0.12, 0.14)), (1, 0), _gusts)
    solver.add_outlet(Box((1.1, 0), (1.2, 0.3)), (1, 0))
    solver.add_absorber(Box((0.4, 0), (1, 1)), (1, 0), rate=3)

    def later():
        solver.add_fluid(Box((0.4, 0), (1.1, 0.2)), velocity=(2, 0))

    return solver, later, ("position", "velocity", "pressure", "id")


SCENES = {"mpm": mpm, "sph": sph, "bodies": bodies, "soil": soil, "openings": openings}


def first_act(name):
    solver, later, _ = scene = SCENES[name]()
    solver.run(0.02)
    later()
    solver.run(0.04)
    return scene


def resumed(name, path):
    solver, later, _ = scene = SCENES[name]()
    later()
    solver.load(path)
    return scene


def second_act(scene):
    """Gives all that there is to compare."""
    solver, _, quantities = scene
    solver.run(0.05)
    found = {name: solver.get(name) for name in quantities}
    if isinstance(solver, SPH):
        points = np.column_stack([np.linspace(0, 1.2, 13), np.full(13, 0.03)])
        found |= {
            probe.__name__: probe(points)
            for probe in (solver.pressure_at, solver.velocity_at, solver.depth_at)
        }
    for name in ("force", "position", "angle") if hasattr(solver, "watched") else ():
        found[f"bodies' {name}"] = np.array([getattr(body, name) for body in solver.watched])
    return found | {"tally": np.array([solver.count, solver.steps])}


def assert_same(found, expected):
    assert found.keys() == expected.keys() and found["id"].tolist() == expected["id"].tolist()
    for name, right in expected.items():
        assert np.abs(found[name] - right).max() <= 1e-8 * np.abs(right).max(), name
