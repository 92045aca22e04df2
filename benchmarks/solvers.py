"""Whole steps of `snodes.physics`, with the time step chosen and the particles checked and sorted."""

import runpy
from pathlib import Path

import numpy as np
from workloads import Workload


def falling_cube(sn, side):
    """An elastic cube, `side` cells wide, spins and contracts as it falls toward a floor."""
    from snodes.physics import MPM, Box, Elastic, Plane

    solver, size = MPM(1 / 256), side / 256
    solver.add_collider(Plane((0, -0.1, 0), (0, 1, 0)))
    solver.add_body(Box((0, 0, 0), (size,) * 3), Elastic(), lambda x: (x[:, ::-1] - size / 2) * (-2, -1, 2))

    def answers():
        fall = solver.get("velocity")[:, 1].mean(dtype=np.float64)
        return {"particles": solver.count, "found": fall, "right": -9.81 * solver.time}

    return Workload(solver.step, answers, 0, 0)


def dam_break(sn, spacing):
    """The start of the `dam_break_3d` example, with h = 2 dp. The far end of the water is still at rest."""
    solver = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "dam_break_3d.py"))["scene"](spacing)

    def answers():
        depth = solver.depth_at([(3, 0, 0.5)])[0]
        return {"particles": solver.count, "found": depth, "right": round(0.55 / spacing) * spacing}

    return Workload(solver.step, answers, 0, 0)


def life(sn, side):
    """The example's board. A step is two generations."""
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "life.py"))
    board = example["Life"](side)
    board.sow(side)

    def answers():
        return {"cells": board.blocks.active_count() * example["BLOCK"] ** 2, "alive": board.population()}

    return Workload(lambda: board.advance(1), answers, 0, 0)


def lit_particles(sn, count):
    """A step draws balls of many colours, and copies the frame to the host as a screen takes it."""
    places, colours = (sn.Vector.field(3, sn.f32, count) for _ in range(2))
    for field in (places, colours):
        field.from_numpy(np.random.default_rng(0).random((count, 3)))
    window, camera, frames = sn.ui.Window("", (1280, 720), show_window=False), sn.ui.Camera(), [None]
    camera.position(1.3, 1.2, 2)
    camera.lookat(0.5, 0.4, 0.5)

    def step():
        (scene := window.get_scene()).set_camera(camera)
        scene.ambient_light((0.2, 0.2, 0.2))
        scene.point_light((2, 3, 3), (1, 1, 1))
        scene.particles(places, 0.005, per_vertex_color=colours)
        window.get_canvas().scene(scene)
        frames[0] = window._picture.pixels()
        window.show()

    return Workload(step, lambda: {"covered": frames[0][..., :3].any(axis=2).mean()}, 0, 0)
