"""Runs whose right answers are known exactly. Most give x, what was found, and what is right."""

import numpy as np

from snodes.physics import MPM, SPH, Box, Elastic, Plane, Sand, Snow, Sphere, Water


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
