"""Runs whose right answers are known exactly. Most give x, what was found, and what is right."""

import numpy as np

from snodes.physics import MPM, SPH, Box, Elastic, Free, Plane, Sand, Snow, Sphere, Water


def momenta(solver):
    """Mass, and linear and angular momentum. Each particle's affine field adds a spin of its own."""
    m, x, v, c = (
        solver.get(name).astype(float) for name in ("mass", "position", "velocity", "velocity_gradient")
    )
    moment = np.einsum("p,pi,pj->ij", m, v, x) + solver.spacing**2 * np.einsum("p,pij->ij", m, c)
    return m.sum(), m @ v, (moment - moment.T)[np.triu_indices(solver.dimensions, 1)]


def collision(cells, dimensions=3):
    """Spinning balls of the four materials meet off centre, with no gravity. Gives times, and each drift."""
    solver = MPM(1 / cells, dimensions, gravity=(0,) * dimensions)
    for turn, material in enumerate((Elastic(), Snow(), Sand(), Water())):
        outward = np.array([np.cos(turn * np.pi / 2), np.sin(turn * np.pi / 2), 0.1 * turn])[:dimensions]
        spin = 2 * np.array([[0, 1, 0.3], [-1, 0, 0.5], [-0.3, -0.5, 0]])[:dimensions, :dimensions]
        solver.add_body(
            Sphere(0.3 * outward, 0.15), material, lambda x, v=0.4 - 2 * outward, w=spin: v + x @ w
        )
    first, times, drifts = momenta(solver), np.linspace(0, 0.3, 16)[1:], []
    for time in times:
        solver.run(time - solver.time)
        drifts.append(
            [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(momenta(solver), first, strict=True)]
        )
    return times, np.array(drifts)


def splash(method):
    """A spinning box strikes a block off centre, in 2D. Gives times, and each momentum's drift."""
    block, box = Box((0, 0), (0.3, 0.3)), Box((0.34, 0.15), (0.44, 0.3))
    motion = Free(700, velocity=(-1, 0.2), angular_velocity=3)
    if method is MPM:
        (solver := MPM(0.02, 2, gravity=(0, 0))).add_body(block, Elastic())
        body = solver.add_collider(box, friction=0.3, motion=motion)
    else:
        (solver := SPH(0.01, 2, sound_speed=20, gravity=(0, 0), scheme="smooth")).add_fluid(block)
        body = solver.add_wall(box, motion=motion)

    def both():
        m, x, v = (solver.get(name).astype(float) for name in ("mass", "position", "velocity"))
        m, x, v = np.append(m, body.mass), np.vstack([x, body.position]), np.vstack([v, body.velocity])
        angular = m @ (x[:, 0] * v[:, 1] - x[:, 1] * v[:, 0]) + body.inertia * body.angular_velocity
        if method is MPM:
            angular += (
                solver.spacing**2
                * m[:-1]
                @ np.einsum("pij,ij->p", solver.get("velocity_gradient"), [[0, -1], [1, 0]])
            )
        return m @ v, angular

    first, times, drifts = both(), np.linspace(0, 0.3, 16)[1:], []
    for time in times:
        solver.run(time - solver.time)
        drifts.append([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(both(), first, strict=True)])
    return times, np.array(drifts)


def heave(spacing, seconds=10):
    """A sphere of radius 5 m and half water's density is let go 1 m above its place of rest."""
    solver = SPH(spacing, sound_speed=140, scheme="smooth")
    solver.add_tank(Box((-28, -20, -28), (28, 4, 28)))
    sphere = solver.add_wall(Sphere((0, 1, 0), 5), motion=Free(500, locked="x z rx ry rz"))
    solver.add_fluid(Box((-28, -20, -28), (28, 0, 28)))
    times, heights = np.linspace(0, seconds, 20 * seconds + 1), []
    for time in times:
        solver.run(time - solver.time)
        heights.append(sphere.position[1])
    return times, np.array(heights)


def bar(cells, dimensions=2):
    """A bar of length 1, fixed at one end, rings in its first mode. The amplitude of its velocity."""
    solver, wave = MPM(1 / cells, dimensions, gravity=(0,) * dimensions), np.pi / 2
    along = np.eye(dimensions)[0]
    solver.add_collider(Plane(0 * along, along), sticky=True)
    shape = Box(0 * along, np.where(along, 1, 4 / cells))
    solver.add_body(shape, Elastic(1e5, 0, 1000), lambda x: 0.05 * np.sin(wave * x[:, :1]) * along)
    mode, times, found = np.sin(wave * solver.get("position")[:, 0]), np.linspace(0, 1.2, 121), []
    for time in times:
        solver.run(time - solver.time)
        found.append(solver.get("velocity")[:, 0] @ mode / (mode @ mode) / 0.05)
    return times, np.array(found), np.cos(wave * 10 * times)


def period(times, values):
    """From the first and last crossings of zero."""
    at = np.flatnonzero(np.diff(values > 0))
    crossings = times[at] + np.diff(times)[at] * values[at] / (values[at] - values[at + 1])
    return 2 * np.diff(crossings).mean()


def tank(across, dimensions=2, seconds=4):
    """Water 1 m deep, after it has been left alone. Pressures from the floor up."""
    solver, width = SPH(1 / across, dimensions, sound_speed=45), 1 if dimensions == 2 else 0.5
    solver.add_tank(Box((0,) * dimensions, (width, 1.25, width)[:dimensions]))
    solver.add_fluid(Box((0,) * dimensions, (width, 1, width)[:dimensions]))
    solver.run(seconds)
    heights = np.linspace(0, 0.95, 20)
    points = [(width / 2, y, width / 2)[:dimensions] for y in heights]
    return heights, solver.pressure_at(points), 1000 * 9.81 * (1 - heights)


def taylor_green(across, reynolds=100):
    """The greatest speed in a periodic unit square."""
    solver = SPH(
        1 / across, 2, sound_speed=10, density=1, viscosity=1 / reynolds, gravity=(0, 0), periodic=(1, 1)
    )
    solver.add_fluid(
        Box((0, 0), (1, 1)),
        velocity=lambda x: np.cos(2 * np.pi * x) * np.sin(2 * np.pi * x[:, ::-1]) * (-1, 1),
        pressure=lambda x: -np.cos(4 * np.pi * x).sum(axis=1) / 4,
    )
    times, found = np.linspace(0, 1, 21), []
    for time in times:
        solver.run(time - solver.time)
        found.append(np.linalg.norm(solver.get("velocity"), axis=1).max())
    return times, np.array(found), np.exp(-8 * np.pi**2 * times / reynolds)
