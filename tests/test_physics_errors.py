"""A nonsensical parameter is refused at once, by name, and leaves the solver as it was."""

import math

import numpy as np
import pytest
import trimesh

import snodes as sn
from snodes.io import Mesh
from snodes.physics import MPM, SPH, Box, Elastic, Material, Plane, Sand, Snow, Sphere, Water, record

SQUARE = Box((0, 0), (1, 1))


@pytest.fixture(autouse=True)
def _on_the_cpu():
    sn.init()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: MPM(0), "`cell_size`"),
        (lambda: MPM("0.1"), "`cell_size`"),
        (lambda: MPM(0.1, 4), "`dimensions`"),
        (lambda: MPM(0.1, gravity=9.81), "`gravity` must be 3 numbers"),
        (lambda: MPM(0.1, cfl=math.nan), "`cfl`"),
        (lambda: MPM(0.1, within=SQUARE), "2D, but the solver is 3D"),
        (lambda: MPM(0.1).step(), "nothing to simulate"),
        (lambda: Elastic(young=-1), "`young`"),
        (lambda: Elastic(poisson=0.5), "`poisson`"),
        (lambda: Sand(friction_angle=90), "`friction_angle`"),
        (lambda: Snow(compression=1), "`compression`"),
        (lambda: Water(density=0), "`density`"),
        (lambda: Material("rubber", 1, 1), "`law`"),
        (lambda: Box((0, 0), (1, 0)), "below its `high`"),
        (lambda: Box((0, 0), (1, 1, 1)), "`high` must be 2 numbers"),
        (lambda: Sphere((0, 0), -1), "`radius`"),
        (lambda: Plane((0, 0), (0, 0)), "`normal`"),
        (lambda: SPH(0.1, sound_speed=0), "`sound_speed`"),
        (lambda: SPH(0.1, sound_speed=1, viscosity=-1), "`viscosity`"),
        (lambda: SPH(0.1, sound_speed=1, smoothing=0.5), "`smoothing`"),
        (lambda: SPH(0.1, sound_speed=1, periodic=1), "each of 3 axes"),
        (lambda: SPH(0.1, 2, sound_speed=1, periodic=(1.05, None)), "whole number of spacings"),
        (lambda: SPH(0.1, 2, sound_speed=1, periodic=(0.5, None)), "at least 0.9"),
        (lambda: SPH(0.1, 2, sound_speed=1).add_fluid(SQUARE), "`sound_speed` of about 30"),
        (
            lambda: SPH(0.1, 2, sound_speed=99, periodic=(0.9, None)).add_fluid(Box((0, 0), (2, 1))),
            "longer than",
        ),
        (lambda: SPH(0.1, 2, sound_speed=99, periodic=(1, 1)).add_tank(SQUARE), "no walls"),
        (lambda: SPH(0.1, 2, sound_speed=99).depth_at((0, 0)), r"shape \(n, 2\)"),
        (lambda: MPM(2).add_collider(Mesh(trimesh.creation.box().triangles)), "thinner than a cell"),
    ],
)
def test_a_bad_declaration(make, cause):
    with pytest.raises(sn.ArgumentError, match=cause):
        make()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda s: s.add_body(SQUARE, Water), "`material`"),
        (lambda s: s.add_body(Plane((0, 0), (0, 1)), Water()), "is endless"),
        (lambda s: s.add_body(Sphere((0, 0), 1e-3), Water()), "holds no particle"),
        (lambda s: s.add_body(Box((0, 0), (1e6, 1e6)), Water()), r"more than 2\*\*30"),
        (lambda s: s.add_body(np.zeros((2, 5)), Water()), r"\(n, 2\), not \(2, 5\)"),
        (lambda s: s.add_body([(0, 0), (1, math.nan)], Water()), r"not finite at \[1, 1\]"),
        (lambda s: s.add_body([(0, 0), (1,)], Water()), "differ in length"),
        (lambda s: s.add_body([(0, 0), (1e12, 0)], Water()), "cells from the origin"),
        (lambda s: s.add_body("cow.obj", Water()), "real numbers"),
        (lambda s: s.add_body(SQUARE, Water(), velocity=(1, 2, 3)), "`velocity` must have the shape"),
        (lambda s: s.add_collider(SQUARE, friction=-1), "`friction`"),
        (lambda s: s.add_emitter((0, 0), 1, Water(), (0, 0)), "cannot be zero"),
        (lambda s: s.add_emitter((0, 0), 1e-3, Water(), (1, 0)), "`radius`"),
        (lambda s: s.add_emitter((0, 0), 1, Water(), (1, 0), start=2, stop=1), "`stop`"),
        (lambda s: s.run(-1), "`seconds`"),
        (lambda s: s.run(1e12), "check the units"),
        (lambda s: s.get("speed"), "the quantities are position"),
        (lambda s: record(s, "x", 1, SQUARE, frames=2.5), "`frames`"),
        (lambda s: record(s, "x", 1, SQUARE, formats=["mp4"]), "no 'mp4'"),
    ],
)
def test_a_bad_call(call, cause):
    solver = MPM(0.1, 2)
    solver.add_body([(0, 0)], Water())
    with pytest.raises(sn.ArgumentError, match=cause):
        call(solver)
    assert (solver.count, solver.time) == (1, 0)
