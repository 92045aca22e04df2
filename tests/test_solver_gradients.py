"""The MPM solver under a tape, against finite differences in f64."""

import numpy as np
import pytest

import snodes as sn
from snodes.physics import MPM, SPH, Box, Driven, Elastic, Free, Plane, Sand, Snow, Soil, Sphere, Water

pytestmark = pytest.mark.large


@pytest.fixture(autouse=True)
def _wide(init):
    init(default_fp=sn.f64)


@sn.kernel
def spread(step: sn.template(), loss: sn.template()):
    for p in range(step.count):
        x = step.position(p)
        loss[None] += (sn.sin(30 * x.x + step.id(p)) * x.y + 0.1 * step.velocity[p].norm_sqr()) / step.count


class Scene:
    def __init__(self, material, dimensions=2, stress=None, **options):
        self.solver, self.loss = MPM(0.02, dimensions, **options), sn.field(float, ())
        self.material, up = material, np.eye(dimensions)[1]
        box = Box([0.003] * dimensions, [0.083] * dimensions)
        self.solver.add_body(box, material, lambda x: np.sin(40 * x[:, ::-1]) / 2 - up / 2, stress=stress)
        self.solver.add_collider(Plane(0 * up, up), friction=0.4)

    def run(self):
        self.loss[None] = 0
        self.solver.run(0.01)
        self.solver.run(0.01)
        self.solver.apply(spread, self.loss)
        return self.loss[None]

    def tape(self):
        self.solver.reset()
        with sn.ad.Tape(self.loss):
            return self.run()

    def slope(self, change, step=1e-7):
        ends = []
        for by in (step, -step, 0):
            self.solver.reset()
            change(by)
            ends.append(self.run())
        return (ends[0] - ends[1]) / (2 * step)

    def check(self, name):
        self.tape()
        gradient, value = self.solver.gradient(name, self.material), getattr(self.material, name)
        slope = self.slope(lambda by: setattr(self.material, name, value * (1 + by)))
        assert gradient * value == pytest.approx(slope, rel=1e-3) and slope, name


@pytest.mark.long
def test_by_each_particles_start():
    scene = Scene(Elastic())
    assert scene.run() == pytest.approx(scene.tape(), rel=1e-9)
    scene.solver.reset()
    starts = {name: scene.solver.get(name) for name in ("velocity", "position", "deformation")}
    for name, start in starts.items():
        along = np.random.default_rng(0).standard_normal(start.shape)
        slope = scene.slope(lambda by: scene.solver.set(name, start + by * along), 1e-8)  # noqa: B023
        assert (scene.solver.gradient(name) * along).sum() == pytest.approx(slope, rel=1e-4)
    slope = scene.slope(lambda by: setattr(scene.solver, "gravity", (by, -9.81)), 1e-5)
    assert scene.solver.gradient("gravity")[0] == pytest.approx(slope, rel=1e-4)


@pytest.mark.parametrize(
    ("material", "names", "options"),
    [
        (Sand, ("young", "friction_angle", "density"), {}),
        pytest.param(Water, ("sound_speed",), {}, marks=pytest.mark.long),
        pytest.param(Snow, ("hardening",), {}, marks=pytest.mark.long),
        pytest.param(Elastic, ("young", "poisson"), {"dimensions": 3}, marks=pytest.mark.long),
        pytest.param(
            lambda: Soil(1e5, cohesion=200, dilation_angle=5),
            ("cohesion", "young", "density"),
            {"anti_locking": True, "stress": -300 * np.eye(2)},
            marks=pytest.mark.long,
        ),
    ],
)
def test_by_a_materials_parameters(material, names, options):
    scene = Scene(material(), **options)
    for name in names:
        scene.check(name)


@pytest.mark.long
def test_by_a_prescribed_motion_beside_a_free_body():
    scene, pace = Scene(Elastic()), sn.field(float, (), needs_grad=True)

    @sn.func
    def path(time):
        return sn.Vector([pace[None] * (time + 0.001), 0])

    pace[None] = 1
    scene.solver.add_collider(Sphere((-0.0313, 0.04), 0.04), friction=0.2, motion=Driven(path))
    scene.solver.add_collider(Sphere((0.1113, 0.05), 0.033), motion=Free(500))
    scene.tape()
    slope = scene.slope(lambda by: pace.fill(1 + by))
    assert pace.grad[None] == pytest.approx(slope, rel=1e-3) and slope


def test_what_a_tape_cannot_follow_is_refused():
    scene = Scene(Water())
    with pytest.raises(sn.GradientError, match="has not run"):
        scene.solver.gradient("velocity")
    changes = scene.solver.reset, lambda: scene.solver.set("velocity", (0, 0))
    for change in (*changes, lambda: (setattr(scene.material, "density", 5), scene.solver.step())):
        with pytest.raises(sn.GradientError, match="cannot follow"), sn.ad.Tape(scene.loss):
            scene.solver.step()
            change()
    with pytest.raises(sn.NotOfferedError, match="gradients of SPH"), sn.ad.Tape(scene.loss):
        SPH(0.1, 2, sound_speed=10).step()


def test_apply_changes_the_particles_until_a_reset():
    @sn.kernel
    def throw(step: sn.template(), speed: float) -> float:
        for p in range(step.count):
            step.velocity[p] = sn.Vector([speed, 0])
        return step.time

    solver = MPM(0.02, 2, gravity=(0, 0))
    solver.add_body(Box((0, 0), (0.1, 0.1)), Water())
    start = solver.get("position")
    assert solver.apply(throw, 2000) == 0
    solver.run(1e-4)
    assert solver.get("position") == pytest.approx(start + np.array([0.2, 0]))
    assert solver.apply(throw, 0) == 1e-4
    solver.reset()
    assert not solver.get("velocity").any()
