"""Many short launches on two cores, each of which another process keeps busy."""

import contextlib
import os
import statistics
import subprocess
import sys
import time

import numpy as np
import pytest
from report import milliseconds

import snodes as sn

LAUNCHES, ROUNDS, PARTICLES = 3000, 3, 8192


@contextlib.contextmanager
def two_busy_cores():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    rivals = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        yield
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()
        os.sched_setaffinity(0, cores)


def seconds(threads):
    """Wall time and CPU time."""
    sn.init(sn.cpu, cpu_max_num_threads=threads)
    grid, cell = sn.field(sn.f32, 4096), sn.field(sn.i32, PARTICLES)
    cell.from_numpy(np.random.default_rng(0).integers(0, 4000, PARTICLES))

    @sn.kernel
    def scatter():
        for p in cell:
            for near in sn.static(range(9)):
                grid[cell[p] + near] += 1

    scatter()
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in range(LAUNCHES):
        scatter()
    taken = time.perf_counter() - wall, time.process_time() - cpu
    assert grid.to_numpy().sum(dtype=np.float64) == 9 * PARTICLES * (LAUNCHES + 1)
    sn.reset()
    return taken


def test_short_launches_beside_two_busy_processes(arch, tables):
    if arch != "cpu" or len(os.sched_getaffinity(0)) < 2:
        pytest.skip("this needs a CPU with several cores")
    with two_busy_cores():  # Each change of the count starts new workers, which inherit the two cores.
        rounds = [(seconds(1), seconds(2)) for _ in range(ROUNDS)]
    for column, clock in enumerate(("wall time", "CPU time")):
        one, two = (statistics.median(run[column] for run in runs) for runs in zip(*rounds, strict=True))
        row = {f"{LAUNCHES:,} short launches": clock, "One thread, ms": milliseconds(one)}
        row |= {"Two, ms": milliseconds(two), "Time": f"{two / one:.2f}x"}
        tables["Beside two busy processes"].append(row | {"At most": "2x" + " (missed)" * (two > 2 * one)})
