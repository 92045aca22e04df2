"""Drives workers, and keeps what they measured."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple


class Run(NamedTuple):
    first: float
    """Seconds from the import to the end of the first step."""
    seconds: float
    answers: dict
    memory: int | None
    """On a CPU, the process's peak. On a GPU, what the device holds at the end."""
    accesses: int
    least_bytes: int


class Clock:
    """Moves only by what workers report, so that pytest-benchmark leaves the pipe's delay out."""

    now = 0.0

    @classmethod
    def read(cls):
        return cls.now


class WorkerFailed(RuntimeError):
    pass


def last_line(script, *arguments, limit=600):
    """Runs a script that ends by printing JSON."""
    try:
        done = subprocess.run(
            [sys.executable, script, *arguments], capture_output=True, text=True, timeout=limit, check=False
        )
    except subprocess.TimeoutExpired:
        raise WorkerFailed(f"it did not finish in {limit} s") from None
    if done.returncode:
        raise WorkerFailed(done.stderr[-2000:])
    return json.loads(done.stdout.splitlines()[-1])


def measure(engine, arch, workload, options, steps=10, average=statistics.median, benchmark=None):
    command = [
        sys.executable,
        str(Path(__file__).with_name("worker.py")),
        engine,
        arch,
        workload,
        json.dumps(options),
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, stderr=log, **pipes) as worker:

        def ask(request=None):
            if request:
                print(request, file=worker.stdin)
            if not (reply := worker.stdout.readline()):
                log.seek(0)
                raise WorkerFailed(log.read()[-2000:])
            return json.loads(reply)

        def step():
            times.append(ask("step"))
            Clock.now += times[-1]

        first, times = ask(), []
        if benchmark:
            benchmark.pedantic(step, rounds=steps)
        while len(times) < steps:
            step()
        return Run(first, average(times), *ask("finish"))
