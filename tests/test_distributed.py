"""Starts real MPI jobs on this machine. The scripts that the ranks run are in `ranks/`."""

import importlib.util
import itertools
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import scenes
from helpers import GRIDS, REPOSITORY, run_script
from limits import limited
from PIL import Image

import snodes as sn
from snodes import distributed

MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
TESTS = REPOSITORY / "tests"
pytestmark = pytest.mark.large


def mpiexec(ranks, *arguments):
    if not MPIEXEC or not importlib.util.find_spec("mpi4py"):
        pytest.skip("this needs mpi4py and an `mpiexec`")
    path = os.pathsep.join([str(TESTS), os.environ.get("PYTHONPATH", "")])
    return subprocess.run(
        limited(MPIEXEC, "-n", ranks, sys.executable, *arguments),
        env=os.environ | {"PYTHONPATH": path, "TERM": "dumb"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=500,
    )


def succeeds(ranks, *arguments):
    job = mpiexec(ranks, *arguments)
    assert job.returncode == 0, job.stdout + job.stderr
    return job.stdout


def script(folder, text):
    start = "import os, sys, numpy as np\nfrom snodes import distributed\nrank = distributed.init()\n"
    (path := folder / "job.py").write_text(start + textwrap.dedent(text))
    return path


@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        *[("mpm", 3), pytest.param("sph", 3, marks=pytest.mark.long)],
        *(
            pytest.param(*case, marks=pytest.mark.long)
            for case in itertools.product(["mpm", "sph"], [1, 2, 4])
        ),
        *(pytest.param(name, 2, marks=pytest.mark.long) for name in ("bodies", "soil", "openings")),
    ],
)
def test_a_solver_on_several_ranks_matches_one_process(arch, init, tmp_path, name, ranks):
    init(default_fp=sn.f64)
    scene = scenes.first_act(name)
    scene[0].save(tmp_path / "alone.checkpoint")
    alone = scenes.second_act(scene)
    assert 0 < len(alone["id"]) == alone["tally"][0] < alone["id"][-1]

    succeeds(ranks, TESTS / "ranks" / "solvers.py", arch, tmp_path, name)
    found, again, facts = (dict(np.load(tmp_path / f"{stem}.npz")) for stem in ("found", "again", "facts"))
    scenes.assert_same(found, alone)
    scenes.assert_same(again, alone)
    scene[0].load(tmp_path / "ranks.checkpoint")
    scenes.assert_same(scenes.second_act(scene), alone)
    if ranks > 1:
        assert facts["crossed"] > 10 and facts["rebalances"] > 0 and facts["started_empty"] == ranks - 1
        assert facts["loads"].sum() == len(alone["id"]) > facts["loads"].max()


def test_each_operation_agrees_with_numpy(arch, tmp_path):
    assert succeeds(3, TESTS / "ranks" / "operations.py", arch, tmp_path).count("checked") == 3


@pytest.mark.long
def test_a_message_may_pass_2_gib(tmp_path):
    text = """
        size = 2**31 + 9
        big = np.zeros(size * rank, np.uint8)
        big[-1:] = 7
        parts = distributed.Partition(1).gather(big, root=0)
        print([(len(x), x[-2:].tolist()) for x in parts[1:]] if parts else "")
    """
    assert "[(2147483657, [0, 7])]" in succeeds(2, script(tmp_path, text))


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("raise ValueError('the cause')", "ValueError: the cause"),
        ("sys.exit(0)", "rank 1 has stopped"),
        ("os.kill(os.getpid(), 9)", "(?i)killed|signal 9"),
        ("os.fsync = lambda _: os.kill(os.getpid(), 9)", "(?i)killed|signal 9"),
    ],
)
def test_a_failure_on_one_rank_ends_the_job_and_keeps_the_checkpoint(tmp_path, failure, message):
    text = f"""
        partition = distributed.Partition(1)
        for n in range(5):
            if (n, rank) == (3, 1):
                {failure}
            partition.save(sys.argv[1], n=n, rows=np.full(2, rank))
    """
    job = mpiexec(3, script(tmp_path, text), path := tmp_path / "last.checkpoint")
    assert job.returncode != 0 and re.search(message, job.stdout + job.stderr)
    found = sn.load(path)
    assert found["n"] == 2 and found["rows"].tolist() == [0, 0, 1, 1, 2, 2]


def test_an_exception_ends_ranks_that_wait_in_calls_of_their_own(tmp_path):
    text = """
        from mpi4py import MPI
        distributed.network._GRACE_SECONDS = 0.1
        MPI.COMM_WORLD.barrier() if rank else 1 / 0
    """
    job = mpiexec(2, script(tmp_path, text))
    assert job.returncode != 0 and "ZeroDivisionError" in job.stderr


@pytest.mark.long
def test_an_example_has_one_bar_and_one_set_of_files_and_resumes_on_other_ranks(arch, tmp_path):
    def run(ranks, frames, *more):
        options = ["--arch", arch, "--resolution", 12, "--frames", frames, "--out", tmp_path / "out", *more]
        return succeeds(ranks, REPOSITORY / "examples" / "mpm.py", *options)

    said = run(2, 3)
    assert [said.count(text) for text in ("particles,", "100%", "wrote")] == [1, 1, 1]
    run(3, 5, "--resume")
    names = ["mpm-blocks.vtkhdf", "mpm-particles.vtkhdf", "mpm.checkpoint", "mpm.gif"]
    assert (
        sorted(os.listdir(tmp_path / "out")) == names
        and Image.open(tmp_path / "out" / names[-1]).n_frames == 5
    )


def test_without_mpi4py_a_process_is_one_rank_and_a_job_says_what_to_install(tmp_path):
    text = """
        import sys
        sys.modules["mpi4py"] = None
        from snodes import distributed
        rank, partition = distributed.init(), distributed.Partition(2)
        print(rank, partition.gather("x"), partition.owns((-5, 9)))
    """
    assert run_script(tmp_path / "alone.py", text) == ("0 ['x'] True\n", "")
    assert "pip install mpi4py" in run_script(tmp_path / "alone.py", text, PMI_RANK="0")[1]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda part, x, bins: distributed.Partition(4), "`dimensions`"),
        (lambda part, x, bins: distributed.Partition(2, 0.5), "`block`"),
        (lambda part, x, bins: part.add_ghosts(sn.field(int, shape=3)), "2 indices"),
        (lambda part, x, bins: part.refresh_ghosts(x, reach=-1), "`reach`"),
        (lambda part, x, bins: part.rebalance([[0.5, 1]]), "`load`"),
        (lambda part, x, bins: part.reduce(1, "mean"), "mean"),
        (lambda part, x, bins: part.migrate(bins), "`carry=`"),
        (lambda part, x, bins: part.migrate(bins, reach=1), "`ghost`"),
        (lambda part, x, bins: part.migrate(x), "takes bins"),
    ],
)
def test_a_bad_argument_is_named_on_one_rank_too(call, cause):
    distributed.init()
    GRIDS["pointer"]().place(x := sn.field(float))
    with pytest.raises(sn.ArgumentError, match=cause):
        call(distributed.Partition(2), x, sn.Bins(sn.Vector.field(2, float, shape=4), 1))


@pytest.mark.parametrize("size", ["OMPI_COMM_WORLD_SIZE", "PALS_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_another_librarys_launcher_is_not_taken_for_a_job_of_one(tmp_path, size):
    pytest.importorskip("mpi4py")
    text = "from snodes import distributed; print(distributed.init())"
    printed, complaints = run_script(tmp_path / "job.py", text, **{size: "4"})
    assert not printed and f"started 4 processes ({size}), but MPI sees 1" in complaints
    assert run_script(tmp_path / "job.py", text, **{size: "1"}, SLURM_NTASKS="4") == ("0\n", "")
