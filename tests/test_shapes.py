import math

import numpy as np
import pytest
import trimesh

import snodes as sn
from snodes.io import Mesh
from snodes.physics import MPM, SPH, Box, Cylinder, Elastic, Plane, Polygon, Solid, Sphere, Water
from snodes.volumes import Volume

pytestmark = pytest.mark.usefixtures("arch")
large = pytest.mark.large
ELL = [(0, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2)]
SQUARE = Box((0, 0), (1, 1))


def cells(points, spacing):
    return {tuple(row) for row in np.floor(points / spacing).astype(int).tolist()}


@sn.func
def steep_disc(x):
    return 40 * ((x - sn.Vector([500_000.5, 0.5], sn.f64)).norm() - 0.4)


@pytest.mark.parametrize("spacing", [0.1, 0.4])  # At 0.4, points lie on the faces.
@pytest.mark.parametrize("away", [0, 400_000])
def test_every_way_to_make_an_ell_fills_the_same_points(spacing, away):
    parts = Box((0, 0), (2, 1)), Box((0, 1), (1, 2))
    right = set.union(*(cells(part.moved((away, 0)).fill(spacing), spacing) for part in parts))
    for shape in (
        Polygon([*ELL[::-1], ELL[-1]]),
        parts[0] | parts[1],
        Box((0, 0), (2, 2)) - Box((1, 1), (2, 2)),
        Polygon(ELL).turned(33, (5, 1)).turned(-33, (5, 1)),
        Box((0, 0), (2, 2)) & (Plane((0, 1), (0, 1)) | Plane((1, 0), (1, 0))),
    ):
        assert cells(shape.moved((away, 0)).fill(spacing), spacing) == right


@large
@pytest.mark.long
def test_solids_have_their_volumes_and_centres():
    ball = trimesh.creation.icosphere(3, 0.5).apply_translation((1, 0, 0))
    level_set, upper = Volume.from_mesh(ball.triangles, 0.02), Plane((0, 0, 0), (0, -1, 0))
    for shape, volume, centre in (
        (Cylinder((0, 0, 0), (1, 0.7, 0.3), 0.3), math.pi * 0.09 * 1.58**0.5, (0.5, 0.35, 0.15)),
        (Polygon(ELL, z=(1, 1.5)).turned(90, (0, 0, 0), axis=(2, 0, 0)), 1.5, (5 / 6, -1.25, 5 / 6)),
        (Box((1, 0, 0), (2, 1, 0.5)).turned(40, axis=(1, 2, 3)), 0.5, (1.5, 0.5, 0.25)),
        (Solid(level_set).turned(90, (0, 0, 0)), ball.volume, (0, 1, 0)),
        (Solid(Mesh(ball.triangles)).moved((0, 0, 3)) & upper, ball.volume / 2, (1, 3 / 16, 3)),
    ):
        points = shape.fill(0.025)
        assert len(points) * 0.025**3 == pytest.approx(volume, rel=0.01)
        assert points.mean(axis=0) == pytest.approx(centre, abs=0.003)


def test_a_func_is_given_the_worlds_coordinates_however_far_away():
    points = (Solid(steep_disc, 2) & SQUARE.moved((500_000, 0))).fill(0.02)
    assert cells(points, 0.02) == cells(Sphere((500_000.5, 0.5), 0.4).fill(0.02), 0.02)


@sn.func
def below_slope(x):
    return 3 * (x.y + math.tan(math.radians(30)) * x.x)


@large
@pytest.mark.parametrize("kind", ["box", "polygon", "func", "union"])
def test_a_block_slides_down_a_slope_as_coulomb_says(kind):
    slope = {
        "box": lambda: Box((-1, -1), (1, 0)).turned(-30, (0, 0)),
        "polygon": lambda: Polygon([(-1, 0), (1, 0), (0, -1)]).turned(-30, (0, 0)),
        "func": lambda: Solid(below_slope, 2),
        "union": lambda: (Box((-1, -1), (0.05, 0)) | Box((0.05, -0.003), (1, 0))).turned(-30, (0, 0)),
    }[kind]()
    solver = MPM(0.01, 2)
    solver.add_collider(slope, friction=0.2)
    solver.add_body(Box((-0.1, 0), (0.1, 0.05)).turned(-30, (0, 0)), Elastic())
    solver.run(0.25)
    right = 0.25 * 9.81 * (0.5 - 0.2 * 0.75**0.5) * np.array([0.75**0.5, -0.5])
    assert solver.get("velocity").mean(axis=0) == pytest.approx(right, rel=0.06)


@large
def test_water_falls_through_a_flush_opening_and_stays_in_the_cup():
    solver = MPM(0.02, 2, within=Polygon([(-1, -1), (1, -1), (0, 2)]))
    solver.add_collider(Box((-0.005, -0.005), (0.205, 0.2)) - Box((0, 0), (0.2, 0.2)))
    ids = solver.add_body(Box((0.05, 0.21), (0.15, 0.29)), Water(10))
    solver.add_body(Box((0.5, 0), (0.54, 0.04)), Water(10))
    solver.run(0.6)
    x, y = solver.get("position").T
    assert solver.count == len(ids) and y.min() > 0 and y.mean() < 0.07
    assert (abs(x[y < 0.2] - 0.1) < 0.1).all()  # Some splashes onto the rim.


@large
@pytest.mark.long
def test_sand_rests_on_a_volume():
    slab = trimesh.creation.box((0.6, 0.1, 0.6)).apply_translation((0, -0.05, 0))
    solver = MPM(0.04)
    solver.add_collider(Volume.from_mesh(slab.triangles, 0.02), friction=0.5)
    solver.add_body(Cylinder((0, 0, 0), (0, 0.08, 0), 0.1), Elastic())
    solver.run(0.2)
    assert solver.get("position")[:, 1].mean() == pytest.approx(0.04, abs=0.004)


@large
def test_water_rests_on_a_beach():
    solver = SPH(0.01, 2, sound_speed=15)
    solver.add_tank(Box((0, 0), (0.6, 0.3)))
    solver.add_wall(Polygon([(0.3, 0), (0.6, 0), (0.6, 0.2)]))
    solver.add_fluid(Box((0, 0), (0.6, 0.15)))
    solver.run(0.4)
    assert np.abs(solver.get("velocity")).max() < 0.05
    assert solver.pressure_at([(0.25, 0.02)]) == pytest.approx(9810 * 0.13, rel=0.05)


@large
def test_a_thin_sloping_plate_holds_water_back():
    solver = SPH(0.01, 2, sound_speed=15, scheme="smooth")
    solver.add_tank(Box((0, 0), (0.6, 0.3)))
    solver.add_wall(Box((0.15, -0.02), (0.152, 0.25)).turned(20, (0.15, 0)))
    solver.add_fluid(Box((0, 0), (0.6, 0.15)) & Plane((0.15, 0), (-1, 0)).turned(20, (0.15, 0)))
    solver.run(0.3)
    x, y = solver.get("position").T
    assert (x > 0.15 - y * math.tan(math.radians(20))).all()


def test_a_checkpoint_names_a_shape_that_has_changed(tmp_path):
    def scene(degrees):
        solver = MPM(0.1, 2)
        solver.add_collider(Polygon(ELL).turned(degrees) - Solid(below_slope, 2))
        solver.add_body(SQUARE, Water())
        return solver

    scene(10).save(tmp_path / "saved")
    scene(10).load(tmp_path / "saved")
    with pytest.warns(UserWarning, match="collider 1's shape"):
        scene(11).load(tmp_path / "saved")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Polygon([(0, 0), (1, 1), (1, 0), (0, 1)]), "cross"),
        (lambda: Polygon([(0, 0), (1, 1), (2, 2)]), "no area"),
        (lambda: Polygon([(0, 0), (1, 1), (0, 0)]), "3 to 4096"),
        (lambda: Polygon(ELL, z=(1, 1)), "a low and a high"),
        (lambda: Cylinder((0, 0, 0), (0, 0, 0), 1), "must differ"),
        (lambda: SQUARE | Sphere((0, 0, 0), 1), "2D shape with a 3D"),
        (lambda: SQUARE - 3, "two shapes"),
        (lambda: SQUARE.turned(10, axis=(1, 0, 0)), "cannot turn"),
        (lambda: SQUARE.turned(math.nan), "degrees"),
        (lambda: Plane((0, 0), (0, 1)).turned(10), "endless"),
        (lambda: Solid(below_slope, 2).fill(0.1), "endless"),
        (lambda: Solid("ship.obj"), "made of a Mesh"),
        (lambda: SPH(0.1, 2, sound_speed=9).add_wall(Plane((0, 0), (0, 1))), "endless"),
        (lambda: MPM(0.1, 2).add_body(SQUARE & SQUARE.moved((9, 0)), Water()), "no particle"),
    ],
)
def test_a_shape_that_makes_no_sense_is_refused(make, message):
    with pytest.raises(sn.ArgumentError, match=message):
        make()
