import math

import numpy as np
import pytest

import snodes as sn
from snodes.physics import MPM, Box, Elastic, Material, Plane, Sand, Snow, Soil, Water

pytestmark = [pytest.mark.usefixtures("arch"), pytest.mark.large]


def strained(soil, rates, pressure):
    """The principal stresses and the elastic change in volume after a uniform strain, in one step."""
    n = len(rates)
    solver = MPM(1, n, gravity=(0,) * n)
    solver.add_body(Box((0,) * n, (1,) * n), soil, stress=-pressure * np.eye(n))
    solver.set("deformation", solver.get("deformation") @ np.diag(np.exp(rates)))
    solver.run(1e-9)
    return np.linalg.eigvalsh(solver.get("stress")[0]), np.log(np.linalg.det(solver.get("deformation")[0]))


@pytest.mark.parametrize(
    "rates", [(0.01, -0.01), (0.01, 0, -0.01), (0.01, 0.01, -0.02), (0.02, -0.01, -0.01)]
)
def test_soil_yields_on_mohr_and_coulombs_surface_and_dilates_by_its_angle(rates):
    soil = Soil(1e7, cohesion=2000, friction_angle=35, dilation_angle=12)
    stresses, volume = strained(soil, rates, 1e4)
    least, most, sine = stresses[0], stresses[-1], math.sin(math.radians(35))
    assert most - least + (most + least) * sine == pytest.approx(4000 * math.cos(math.radians(35)), abs=20)
    mean = stresses.mean()
    elastic = (stresses - mean) * 1.3e-7 + volume / len(rates)
    plastic = np.sort(rates) - 1e4 * (0.52e-7 if len(rates) == 2 else 0.4e-7) - elastic
    assert plastic.sum() / np.abs(plastic).sum() == pytest.approx(math.sin(math.radians(12)), abs=2e-3)


def test_soil_that_is_pulled_apart_bears_the_tension_of_its_tip():
    stresses, _ = strained(Soil(1e7, cohesion=1000, friction_angle=45), (0.02, 0.01), 0)
    assert stresses == pytest.approx([1000, 1000], abs=5)


@pytest.mark.parametrize("material", [Elastic(1e6), Snow(1e6), Sand(1e6), Soil(1e8), Water(40)], ids=type)
def test_a_column_that_starts_with_its_own_weight_stays_still(material):
    def geostatic(x):
        sideways = 1 if isinstance(material, Water) else 0.5
        return material.density * 9.81 * (x[:, 1, None, None] - 0.4) * np.diag([sideways, 1])

    solver = MPM(0.02, 2)
    solver.add_tank(Box((0, 0), (0.1, 1)))
    solver.add_body(Box((0, 0), (0.1, 0.4)), material, stress=geostatic)
    right = geostatic(solver.get("position"))
    assert solver.get("stress") == pytest.approx(right, abs=0.01)
    solver.run(0.4 / material.wave_speed)
    assert np.abs(solver.get("stress") - right).mean() < 0.03 * np.abs(right).max()
    assert np.abs(solver.get("velocity")).mean() < 0.05 * 9.81 * solver.time


def test_a_stress_that_cannot_be_borne_is_refused():
    solver, box = MPM(0.1, 2), Box((0, 0), (1, 1))
    cases = [
        (Soil(), [[0, 1], [0, 0]], "symmetric"),
        (Elastic(), -1e7 * np.eye(2), "too great"),
        (Material(print, 1, 1), np.eye(2), "your own law"),
        (Soil(), 5, "shape"),
    ]
    for material, stress, message in cases:
        with pytest.raises(sn.ArgumentError, match=message):
            solver.add_body(box, material, stress=stress)
    assert solver.count == 0


def test_a_stiff_solid_feels_strains_below_rounding():
    solver = MPM(0.1, 2, gravity=(0, 0))
    solver.add_body(Box((0, 0), (1, 0.2)), Soil(1e9, 0, cohesion=1e6))
    solver.add_collider(Plane((0, 0), (1, 0)))
    wall = solver.add_collider(Plane((1, 0), (-1, 0)), velocity=(-4e-4, 0))
    solver.run(0.1)
    solver.run(0.02)
    assert wall.force[0] == pytest.approx(1e9 * 4e-4 * 0.11 * 0.2, rel=0.1)


def test_a_stress_past_yield_and_an_unknown_parameter_get_warnings():
    for material in (Soil(), Sand(), Water()):
        with pytest.warns(UserWarning, match="cannot bear"):
            MPM(0.1, 2).add_body(Box((0, 0), (1, 1)), material, stress=100 * np.eye(2))
    with pytest.warns(UserWarning, match="`cohesion` changes nothing"):
        Sand().cohesion = 5


def test_anti_locking_gives_a_stiff_layer_no_strain_of_a_soft_one():
    solver = MPM(0.05, 2, anti_locking=True)
    solver.add_tank(Box((0, 0), (0.2, 2)))
    solver.add_body(Box((0, 0), (0.2, 0.5)), Elastic(2e6))
    top = solver.add_body(Box((0, 0.5), (0.2, 1)), Elastic(2e8))
    solver.run(0.02)
    assert np.abs(solver.get("stress", top)[:, 0, 0]).max() < 2.5e4
