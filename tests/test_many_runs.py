import numpy as np
import pytest

import snodes as sn
from snodes.physics import MPM, SPH, Box, Elastic, Free, Plane, Soil, Sphere, Water

pytestmark = pytest.mark.usefixtures("arch")


def test_set_changes_the_rows_that_get_gives():
    solver = MPM(0.1, 2, gravity=(0, 0))
    solver.add_body(Box((0, 0), (0.2, 0.2)), Elastic())
    ids = solver.add_body(Box((1, 0), (1.2, 0.2)), Elastic())[::-1]
    before = solver.get("position")
    solver.set("position", lambda x: np.add(x, (0, 5)), ids)
    solver.set("velocity", (2, 0), ids)
    solver.run(0.01)
    before[16:] += (0.02, 5)
    assert solver.get("position") == pytest.approx(before, abs=1e-5)
    for name, values, message in (("id", 0, "takes"), ("mass", 0, "above 0"), ("velocity", [1], "shape")):
        with pytest.raises(sn.ArgumentError, match=message):
            solver.set(name, values)


@pytest.mark.large
@pytest.mark.parametrize("method", [MPM, SPH])
@pytest.mark.long
def test_a_run_after_reset_repeats_the_first(method):
    tank, ball = Box((900, 0), (900.4, 0.4)), Sphere((900.2, 0.12), 0.06)
    if method is MPM:
        (solver := MPM(0.04, 2)).add_tank(tank)
        body = solver.add_collider(ball, motion=Free(500, velocity=(0, -1)))
        solver.add_body(Box((900, 0), (900.4, 0.06)), water := Water())
        solver.add_emitter((900.05, 0.3), 0.02, water, (0, -2))
    else:
        (solver := SPH(0.02, 2, sound_speed=20)).add_tank(tank)
        solver.add_fluid(Box((900, 0), (900.4, 0.1)))
        solver.set("pressure", 900, [3, 1])
        assert solver.get("pressure", [1, 3]) == pytest.approx(900)
        body = solver.add_wall(ball, motion=Free(500, velocity=(0, -1)))

    def run():
        solver.run(0.03)
        return np.concatenate([solver.get("position").ravel(), body.position, body.velocity, [solver.steps]])

    first = run()
    solver.set("velocity", (0.5, 0))
    solver.run(0.01)
    for _ in range(2):
        solver.reset()
        assert solver.time == 0 and body.velocity.tolist() == [0, -1]
        assert run() == pytest.approx(first, abs=1e-4)
    solver.add_tank(tank)
    with pytest.raises(sn.ArgumentError, match="after the first step"):
        solver.reset()


@pytest.mark.large
def test_parameters_change_with_no_compilation_and_as_in_a_fresh_solver(monkeypatch):
    def scene(soil):
        (solver := MPM(0.04, 2)).add_collider(Plane((0, 0), (0, 1)), sticky=True)
        solver.add_body(Box((0, 0), (0.2, 0.2)), soil, stress=-500 * np.eye(2))
        solver.run(0.05)
        return solver

    changed = {"young": 2e5, "poisson": 0.2, "density": 1200, "cohesion": 50, "friction_angle": 15}
    fresh, solver = scene(Soil(**changed)), scene(soil := Soil(cohesion=900))
    solver.reset()
    solver.run(0.001)
    monkeypatch.setattr("snodes.runtime.kernel.Compiled", None)
    solver.reset()
    for name, value in changed.items():
        setattr(soil, name, value)
    solver.run(0.05)
    assert solver.steps == fresh.steps
    for name in ("position", "mass", "stress"):
        assert solver.get(name) == pytest.approx(
            fresh.get(name), abs=2e-3 * float(abs(fresh.get(name)).max())
        )
    with pytest.raises(sn.ArgumentError, match="poisson"):
        soil.poisson = 0.5


@pytest.mark.large
@pytest.mark.parametrize("method", [MPM, SPH])
def test_a_hook_runs_once_in_every_step(method):
    tally = sn.Vector.field(3, sn.f64, shape=())

    @sn.kernel
    def push(step: sn.template(), rate: float):
        tally[None] = [tally[None][0] + 1, tally[None][1] + step.dt, step.time]
        for p in range(step.count):
            if step.id(p) >= 0 and step.position(p).x > 5000:
                step.velocity[p].y += rate * step.dt * step.mass(p)

    if method is MPM:
        (solver := MPM(0.1, 2, gravity=(0, 0))).add_body(Box((5000, 0), (5000.2, 0.2)), Elastic(), (3, 0))
    else:
        (solver := SPH(0.05, 2, sound_speed=20, gravity=(0, 0))).add_fluid(Box((5000, 0), (5000.2, 0.2)))
    solver.add_hook(push, 4.0)
    solver.run(0.2)
    solver.run(0.1)
    assert tally[None].to_list() == pytest.approx([solver.steps, 0.3, 0.3])
    assert solver.get("velocity")[:, 1] == pytest.approx(4 * 0.3 * 2.5, rel=1e-4)
    with pytest.raises(sn.ArgumentError, match="must be a `kernel`"):
        solver.add_hook(print)

    @sn.kernel
    def wrong(step: sn.template()):
        for p in range(step.count):
            step.velocity[p] *= step.dtt

    with pytest.raises(sn.CompilationError, match="dtt"):
        solver.add_hook(wrong)
    solver.run(0.01)
