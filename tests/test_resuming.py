import signal
import subprocess
import sys
import time
import warnings

import numpy as np
import pytest
from helpers import REPOSITORY
from limits import limited
from PIL import Image
from test_recording import read_series

import snodes as sn
from snodes.cli import main
from snodes.io import Film
from snodes.physics import MPM, SPH, Box, Elastic, Water, record

pytestmark = pytest.mark.large
VIEW = Box((-1, -1), (1, 1))


def drop(material=None, size=0.3, **options):
    solver = MPM(0.1, 2, **options)
    solver.add_body(Box((0, 0.5), (size, 0.8)), material or Elastic())
    return solver


def splash():
    solver = SPH(0.05, 2, sound_speed=30)
    solver.add_tank(Box((0, -0.5), (0.3, -0.3)))
    solver.add_fluid(Box((0, 0.5), (0.3, 0.8)), pressure=0)
    return solver


@pytest.mark.parametrize(("name", "scene"), [("mpm", drop), ("sph", splash)])
def test_a_version_1_checkpoint_of_a_falling_body_goes_on_falling(arch, name, scene):
    solver = scene()
    assert solver.load(REPOSITORY / "tests" / "checkpoints" / f"{name}-1.checkpoint") == {"by": "version 1"}
    solver.run(0.1)
    assert (solver.time, solver.count) == pytest.approx((0.3, 36))
    assert solver.get("velocity").mean(axis=0) == pytest.approx([0, -9.81 * 0.3], abs=1e-3)
    assert solver.get("position").mean(axis=0) == pytest.approx([0.15, 0.65 - 4.905 * 0.3**2], abs=0.01)


@pytest.mark.long
def test_an_example_that_is_killed_and_resumed_matches_an_unbroken_run(arch, tmp_path):
    def start(out, *more):
        options = ["--arch", arch, "--resolution", "8", "--out", tmp_path / out, *more]
        return subprocess.Popen(limited(sys.executable, REPOSITORY / "examples" / "dam_break.py", *options))

    killed = start("broken", "--resume")
    while not (tmp_path / "broken" / "dam_break.checkpoint").exists() and killed.poll() is None:
        time.sleep(0.01)
    time.sleep(0.2)
    killed.kill()
    assert killed.wait() == -signal.SIGKILL and not (tmp_path / "broken" / "front.csv").exists()
    assert [job.wait() for job in (start("broken", "--resume"), start("whole"))] == [0, 0]
    broken, whole = (
        np.loadtxt(tmp_path / out / "front.csv", delimiter=",", skiprows=1) for out in ("broken", "whole")
    )
    assert broken.shape == (129, 2) and broken[:48] == pytest.approx(
        whole[:48], rel=1e-4
    )  # Then it splashes.
    assert Image.open(tmp_path / "broken" / "dam_break.gif").n_frames == 65


def test_a_resumed_recording_drops_the_frames_after_its_checkpoint(arch, tmp_path, monkeypatch):
    def run(solver, stop, **options):
        def measure():
            if solver.time > stop:
                raise KeyboardInterrupt
            return solver.get("position").mean(axis=0)

        return record(solver, tmp_path / "run", 0.5, VIEW, frames=6, measure=measure, **options)

    monkeypatch.setattr("snodes.physics.recording._PATIENCE", 1e9)
    with pytest.raises(KeyboardInterrupt):
        run(drop(), 0.35)
    rows = run(drop(), 1, resume=True)
    times = np.arange(6) / 10
    assert rows[:, 0] == pytest.approx(times) and rows[:, 2] == pytest.approx(
        0.65 - 4.905 * times**2, abs=0.02
    )
    assert (
        np.array_equal(run(drop(), 1, resume=True), rows) and Image.open(tmp_path / "run.gif").n_frames == 6
    )
    frames = list(read_series(tmp_path / "run-particles.vtkhdf"))
    assert np.array([[t, points[:, 1].mean()] for t, _, points, _ in frames]) == pytest.approx(rows[:, ::2])
    assert [t for t, *_ in read_series(tmp_path / "run-blocks.vtkhdf")] == pytest.approx(times)


def test_spoilt_frames_do_not_stop_a_run_from_resuming(tmp_path):
    sn.init()
    record(drop(), tmp_path / "run", 0.1, VIEW, frames=2)
    (tmp_path / "run-particles.vtkhdf").write_bytes(b"half")
    with pytest.warns(UserWarning, match="starts again"), warnings.catch_warnings():
        warnings.simplefilter("always")
        assert len(record(drop(), tmp_path / "run", 0.2, VIEW, frames=3, resume=True)) == 3


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (lambda: drop(Water()), "materials = .*Elastic"),
        (lambda: drop(gravity=(0, -1)), "gravity"),
        (lambda: SPH(0.05, 2, sound_speed=20), "method = MPM"),
        (lambda: drop(size=0.4), "did not start as"),
    ],
)
def test_a_checkpoint_of_another_scene_is_refused(tmp_path, other, cause):
    sn.init()
    record(drop(), tmp_path / "run", 0.01, VIEW, frames=2, formats="checkpoint")
    with pytest.raises(sn.CheckpointError, match=cause):
        record(other(), tmp_path / "run", 1, VIEW, resume=True)
    sn.save(tmp_path / "plain", solver=1)
    with pytest.raises(sn.CheckpointError, match="no solver saved it"):
        drop().load(tmp_path / "plain")


@pytest.mark.parametrize(
    ("name", "resolution"), [("mpm_minimal", 12), ("sph_minimal", 12), ("level_set", 24)]
)
def test_an_example_without_a_solver_resumes(tmp_path, monkeypatch, capsys, name, resolution):
    def run(out, stop, *more):
        def add(film, points, colours):
            seen.append(np.sort(points, axis=0))
            if len(seen) == stop:
                raise KeyboardInterrupt
            draw(film, points, colours)

        seen = []
        monkeypatch.setattr(Film, "add", add)
        options = ["--out", str(tmp_path / out), "--resolution", str(resolution), *more]
        return main(["example", name, *options]), seen

    draw = Film.add
    monkeypatch.setattr("sys.argv", ["snodes"])
    monkeypatch.setattr("snodes.io.resuming._PATIENCE", 0)
    monkeypatch.setitem(Film.__init__.__kwdefaults__, "size", 64)
    whole = run("whole", 8)[1]
    assert run("broken", 4)[0] == 130
    assert run("broken", 5, "--resume")[1][-1] == pytest.approx(whole[-1], abs=1e-4)
    assert run("broken", 1, "--resume", "--resolution", "40")[0] == 1 and "sizes" in capsys.readouterr().err
