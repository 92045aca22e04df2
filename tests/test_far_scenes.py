"""A scene far from the origin does what it does at the origin."""

import warnings

import numpy as np
import pytest
import trimesh
from PIL import Image
from test_recording import read_series

import snodes as sn
from snodes.io import Mesh
from snodes.physics import MPM, SPH, Box, Elastic, Plane, Sphere, Water, record

pytestmark = [pytest.mark.usefixtures("arch"), pytest.mark.large]
FAR = np.array([512_000.0, -5_400_000.0])


def box(at, low, high):
    return Box(at + low, at + high)


def mpm(at):
    solver = MPM(0.05, 2, within=box(at, (-1, -1), (0.52, 1)))
    solver.add_collider(Plane(at - (1000, 100), (-0.1, 1)), friction=0.2)
    solver.add_collider(Sphere(at + np.array([-0.2, 0.2]), 0.15), velocity=(1, 0))
    solver.add_emitter(at + np.array([0.45, 0.5]), 0.06, Water(5), (2, 0))
    solver.add_body(box(at, (0, 0.05), (0.2, 0.25)), Elastic(2e4), lambda x: (x - at) * (0, -5))
    return solver


def sph(at):
    pivot = float(at[1])

    @sn.func
    def flap(x, time):
        return sn.Vector([2 * (x.y - pivot), 0])

    solver = SPH(0.025, 2, sound_speed=20, within=box(at, (-1, -1), (1, 1)))
    solver.add_wall(box(at, (-0.1, 0), (0, 0.3)), flap)
    solver.add_tank(box(at, (-0.1, 0), (0.3, 0.3)))
    solver.add_fluid(box(at, (0, 0), (0.3, 0.2)))
    return solver


@pytest.mark.parametrize("scene", [mpm, sph])
def test_a_far_scene_moves_records_and_resumes_as_a_near_one(tmp_path, scene):
    def run(name, at):
        record(first := scene(at), tmp_path / name, 0.05, box(at, (-1, -1), (1, 1)), frames=2)
        (solver := scene(at)).load(tmp_path / f"{name}.checkpoint")
        assert np.array_equal(solver.get("position"), first.get("position"))
        solver.run(0.05)
        found = [solver.get("id"), solver.get("position") - at, solver.get("velocity") / 20]
        for part in ("particles", "blocks"):
            points = list(read_series(tmp_path / f"{name}-{part}.vtkhdf"))[-1][2][:, :2] - at
            found += [points] if part == "particles" else [np.abs(points).max() < 2]
        if scene is sph:
            gauge = [at + np.array([0.15, 0.05])]
            found += [solver.pressure_at(gauge) / 1e5, solver.depth_at(gauge), solver.velocity_at(gauge)]
        return found, np.array(Image.open(tmp_path / f"{name}.gif").convert("L"), float)

    (near, near_picture), (far, far_picture) = run("near", 0 * FAR), run("far", FAR)
    assert all(np.allclose(a, b, rtol=0, atol=2e-4) for a, b in zip(near, far, strict=True))
    assert np.abs(near_picture - far_picture).mean() < 0.5


def test_a_far_mesh_collider_and_a_far_mesh_body():
    def run(at):
        solver, cube = MPM(0.05), trimesh.creation.box().triangles
        solver.add_collider(Mesh(cube + at - (0, 0.5, 0)))
        solver.add_body(Mesh(cube / 5 + at + (0, 0.1, 0)), Elastic(2e4), velocity=(0.01, -1, 0))
        solver.run(0.1)
        return solver.get("position") - at

    assert (near := run(np.zeros(3)))[:, 1].min() > -0.02
    assert np.allclose(run(np.array([*FAR, 3e6])), near, atol=1e-4)


def test_the_origin_follows_a_body_and_its_collider_as_they_travel():
    solver = MPM(0.05, 2, gravity=(0, 0))
    solver.add_collider(Box((-1, -1), (1, 0)), velocity=(64, 0))
    solver.add_body(Box((0, 0.1), (0.2, 0.3)), Elastic(1e3), velocity=(64, -0.1))
    solver.run(0.75)
    solver.run(0.75)
    assert solver.get("position")[:, 0].mean() == pytest.approx(96.1, abs=0.005)
    assert solver.get("position").dtype == np.float64 and solver.get("velocity")[:, 1].mean() > 0.03


def test_a_far_periodic_liquid_is_wrapped_before_it_is_rounded():
    solver = SPH(0.05, 2, sound_speed=10, gravity=(0, 0), periodic=(1, None))
    solver.add_fluid(box(FAR, (0, 0), (1, 0.5)), velocity=(0.01, 0.01))
    solver.run(0.1)
    assert np.allclose(
        solver.get("position"), Box((0, 0), (1, 0.5)).fill(0.05) + FAR * (0, 1) + 1e-3, 0, 2e-5
    )
    assert solver.velocity_at([FAR + 0.25])[0] == pytest.approx([0.01, 0.01], rel=1e-3)


@pytest.mark.parametrize(("real", "count"), [(sn.f32, 1), (sn.f64, 0)])
def test_a_scene_too_wide_for_its_precision_is_warned_of_once(init, real, count):
    init(default_fp=real)
    solver, water = MPM(0.05, 2), Water()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for x in (0, 20_000, 30_000):
            solver.add_body([(x, 0)], water)
    assert [("too wide" in str(each.message), each.filename) for each in caught] == [(True, __file__)] * count
