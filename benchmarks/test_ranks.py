"""Weak scaling over MPI ranks on one machine's CPU."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from report import milliseconds

MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def test_weak_scaling(arch, tables):
    if arch != "cpu" or not MPIEXEC:
        pytest.skip("this needs a CPU and an `mpiexec`")
    alone = None
    for ranks in [n for n in (1, 2, 4, 8) if n <= len(os.sched_getaffinity(0))]:
        command = [MPIEXEC, "-n", str(ranks), sys.executable, Path(__file__).with_name("rank.py")]
        run = json.loads(subprocess.check_output(command, stdin=subprocess.DEVNULL))
        assert run["found"] == pytest.approx(run["right"], rel=1e-2)
        rate = run["particles"] / ranks / run["seconds"]
        alone = alone or rate
        row = {"Ranks": str(ranks), "Particles a rank": f"{run['particles'] / ranks:,.0f}"}
        row |= {"Step, ms": milliseconds(run["seconds"]), "Efficiency": f"{rate / alone:.0%}"}
        row |= {"Sent a step, kB": f"{run['bytes'] / 1e3:,.0f}", "Messages": f"{run['messages']:.1f}"}
        row["Step of unconnected processes, ms"] = milliseconds(run["apart"])
        tables["Weak scaling"].append(row)
