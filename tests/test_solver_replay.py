"""The solvers send steps in batches. That must change no answer, and must keep Python out of the way."""

import copy
import gc
import weakref

import numpy as np
import pytest
from helpers import raises_by_sync

import snodes as sn
from snodes.physics import MPM, SPH, Box, Elastic, Plane, Water, stepping
from snodes.physics.clocks import Clock
from snodes.physics.solver import Solver

pytestmark = [pytest.mark.usefixtures("arch"), pytest.mark.filterwarnings("error::UserWarning")]
SQUARE = Box((0, 0), (0.1, 0.1))


def block(**options):
    solver = MPM(0.1, 2, **options)
    solver.add_body(SQUARE, Elastic())
    return solver


def drop(**options):
    solver = SPH(0.05, 2, sound_speed=20, **options)
    solver.add_fluid(SQUARE)
    return solver


def fountain():
    solver = MPM(0.05, 2, within=Box((-1, -0.03), (1, 1)))
    solver.add_emitter((0, 0.1), 0.05, Water(), (0.5, -2), start=0.01, stop=0.1)
    solver.add_collider(Box((-0.1, 0), (0.05, 0.01)), velocity=(0.1, 0.1))
    return solver


def paddle():
    solver = drop(within=Box((-1, -0.05), (1, 1)))
    solver.add_wall(Box((-0.15, -0.2), (0, 0.2)), (0.2, 0))
    return solver


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: (calls.append(None), original(*given))[1])
    return calls


@pytest.mark.parametrize("scene", [fountain, paddle])
def test_steps_that_are_sent_in_vain_change_nothing(scene, monkeypatch):
    found = []
    for batch in (1, 40):
        monkeypatch.setattr(Solver, "_batch", lambda *_, batch=batch: batch)
        solver = scene()
        solver.run(0.05), solver.run(0.07)
        found.append((solver.time, solver.steps, solver.get("id").tolist(), solver.get("position")))
        assert 0 < solver.count == len(solver.get("id")) <= solver.get("id").max()
    assert found[0][:3] == found[1][:3]
    np.testing.assert_allclose(found[0][3], found[1][3], atol=1e-4)


@pytest.mark.parametrize("scene", [block, drop])
def test_a_run_looks_at_the_clock_once_in_many_steps(scene, monkeypatch):
    solver, looks = scene(gravity=(0, 0)), counted(monkeypatch, Clock, "read")
    dt = solver.step()
    solver.run(199.5 * dt)
    assert solver.steps == 201 and solver.time == pytest.approx(200.5 * dt, rel=1e-12)
    assert len(looks) <= 4


def test_short_runs_with_an_emitter_and_changing_gravity_capture_once(monkeypatch):
    solver, plain = fountain(), counted(monkeypatch, stepping, "make")
    solver.run(0.03)
    before = len(plain)
    for frame in range(12):
        solver.gravity = (frame / 10, -9.81)
        solver.run(0.004)
    assert solver.count > 12 and len(plain) == before


def test_a_wall_that_changes_before_every_step_is_followed_and_seldom_captured(monkeypatch):
    class Belt:
        speed = 0.0

    belt, solver = Belt(), drop(gravity=(0, 0))

    @sn.func
    def velocity(x, time):
        return sn.Vector([belt.speed, 0.0])

    solver.add_wall(np.array([[5.0, 5.0]]), velocity)
    trials, way = counted(monkeypatch, stepping, "_try"), 0.0
    for step in range(100):
        belt.speed = step / 10
        way += belt.speed * solver.step()
    assert solver._scenery()[0][0, 0] == pytest.approx(5 + way, abs=1e-4)
    assert len(trials) < 20


def test_a_blow_up_within_a_batch_is_reported_as_by_single_steps():
    def failure(advance):
        solver = block(cfl=3)
        solver.add_collider(Plane((0, 0), (0, 1)))
        with pytest.raises(sn.RunError, match="blew up") as caught:
            advance(solver)
        assert solver.count == len(solver.get("position")) == 4
        return str(caught.value).split(": particle")[0], solver.steps

    def one_by_one(solver):
        solver._batch = lambda *_: 1
        solver.run(3)

    assert failure(lambda solver: solver.run(3)) == failure(one_by_one)


def test_the_steps_before_an_error_in_a_kernel_count(init):
    init(debug=True)

    @sn.func
    def velocity(x, time):
        assert time < 0.0205, "too late"
        return sn.Vector([0.0, 0.0])

    solver = drop()
    solver.add_wall(np.array([[5.0, 5.0]]), velocity)
    with raises_by_sync(sn.SnodesError, "too late"):
        solver.run(0.1)
    assert 0.017 < solver.time < 0.0205 and solver.steps > 10


@pytest.mark.parametrize("scene", [block, drop])
def test_the_time_and_the_steps_can_be_set_between_replays(scene):
    solver = scene()
    solver.run(0.02)
    solver.time, solver.steps = 1e6, 7
    dt = solver.step()
    assert (solver.time, solver.steps) == (1e6 + dt, 8)


def test_a_run_ends_in_one_step_once_all_the_liquid_has_gone():
    solver = drop(within=Box((-1, 0), (1, 1)))
    solver.run(100)
    assert (solver.count, solver.time) == (0, 100) and solver.steps < 200


@pytest.mark.parametrize("scene", [block, paddle])
def test_a_solver_that_has_replayed_can_be_copied_and_is_freed_when_dropped(scene):
    solver = scene()
    solver.run(0.02)
    twin = copy.deepcopy(solver)
    twin.run(0.02), solver.run(0.02)
    np.testing.assert_allclose(twin.get("position"), solver.get("position"), atol=1e-6)
    particles = weakref.ref(solver._particles)
    gc.collect()
    del solver
    assert particles() is None


def test_the_clock_goes_on_once_every_body_has_gone():
    stepped = block(within=Box((-1, 0), (1, 1)))
    lengths = [stepped.step() for _ in range(60)]
    assert (stepped.count, stepped.steps, stepped.time) == (0, 60, pytest.approx(sum(lengths)))
    solver = block(within=Box((-1, 0), (1, 1)))
    solver.add_emitter((0, 0.5), 0.1, Elastic(), (0, -1), start=0.4, stop=0.6)
    solver.run(0.55)
    assert solver.count == 12 and solver.get("id").min() == 4


def test_a_run_can_end_before_time_zero():
    solver = block()
    solver.time = -1.0
    solver.run(0.02)
    assert solver.time == -0.98 and solver.get("velocity")[:, 1] == pytest.approx(-9.81 * 0.02, rel=1e-4)


@pytest.mark.parametrize(("owner", "name"), [(sn.Bins, "update"), (Solver, "_catch_up")])
def test_ctrl_c_in_a_step_that_removes_particles_loses_no_other(owner, name, monkeypatch):
    solver = block(within=Box((-1, 0.05), (1, 1)))
    original = getattr(owner, name)

    def interrupted(*given):
        if hasattr(interrupted, "is_spent"):
            return original(*given)
        interrupted.is_spent = True
        raise KeyboardInterrupt

    upper = np.flatnonzero(solver.get("position")[:, 1] > 0.05).tolist()
    monkeypatch.setattr(owner, name, interrupted)
    with pytest.raises(KeyboardInterrupt):
        solver.step()
    assert (solver.steps, solver.count, solver.get("id").tolist()) == (1, 2, upper)
