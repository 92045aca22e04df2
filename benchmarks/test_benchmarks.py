import importlib.util
import os
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
from cases import BINNED, LAYOUTS, OPERATIONS, SCALING, SOLVERS, SPEED, START_UP, Case
from measuring import Clock
from report import at_most, megabytes, milliseconds, verdict
from stencil_reference import stencil_answers

pytestmark = pytest.mark.benchmark(timer=Clock.read)


def named(cases):
    return pytest.mark.parametrize("case", cases, ids=[getattr(each, "case", each).name for each in cases])


@pytest.fixture(scope="session")
def bandwidth(run, tables):
    copy = run(Case("copy", "copy", {}))
    tables["Machine"].append(
        {"Copy bandwidth, read plus written": f"{copy.least_bytes / copy.seconds / 1e9:,.1f} GB/s"}
    )
    return copy.least_bytes / copy.seconds


def check(case, ours, theirs, run, arch):
    """Taichi's stencils are wrong on a GPU and with odd sizes, so a small one is compared with NumPy."""
    if case.right:
        right = case.right[arch != "cpu"]
        assert {key: ours.answers[key] for key in right} == pytest.approx(
            right, rel=1e-4 if case.steps <= 10 else 1e-3
        )
    elif case.workload == "stencil":
        small = {"radius": 14, "thickness": 16}
        assert run(case, **small).answers == pytest.approx(
            stencil_answers(case.steps + 1, **case.options | small), rel=1e-4
        )
    elif theirs:
        assert ours.answers == pytest.approx(theirs.answers, rel=1e-2, abs=1e-5)


@named(SPEED)
def test_speed(case, benchmark, run, peer, arch, tables, bandwidth):
    theirs, ours = peer(case), run(case, benchmark=benchmark)
    check(case, ours, theirs, run, arch)
    row = {
        "Case": case.name,
        "snodes, ms": milliseconds(ours.seconds),
        "Taichi, ms": milliseconds(theirs and theirs.seconds),
        **verdict(theirs and theirs.seconds / ours.seconds, case.target[arch != "cpu"]),
        "Memory, MB": megabytes(ours.memory),
        **({"Taichi's MB": megabytes(theirs and theirs.memory)} if arch == "cpu" else {}),
        "Of copy": f"{ours.least_bytes / ours.seconds / bandwidth:.0%}",
    }
    if case.like:
        like = run(next(each for each in SPEED if each.name == case.like))
        row["An access"] = f"{ours.seconds / ours.accesses / (like.seconds / like.accesses):.1f}x"
    tables["Other cases" if case.like else "Reference cases"].append(row)


@named(START_UP)
def test_start_up(case, run, peer, arch, tables):
    for again in (False, True)[: 1 + case.options.get("cache", 0)]:
        theirs, ours = peer(case, again=again), run(case, again=again)
    check(case, ours, theirs, run, arch)
    times = {"snodes, ms": milliseconds(ours.first), "Taichi, ms": milliseconds(theirs and theirs.first)}
    ratio = verdict(theirs and theirs.first / ours.first, case.target[arch != "cpu"])
    tables["Reference cases"].append({"Case": case.name, **times, **ratio})


@pytest.mark.parametrize("name", ["primes", "common_subsequence", "inverse_squares"])
def test_an_ordinary_taichi_program(name, arch, request, tables, tmp_path):
    if arch != "cpu" or request.config.getoption("no_peer") or not importlib.util.find_spec("taichi"):
        pytest.skip("these are compared on the CPU, with Taichi")
    source, said = (
        (Path(__file__).parents[1] / "examples" / f"{name}.py").read_text(),
        {"snodes": [], "taichi": []},
    )
    for _ in range(5):
        for engine, lines in said.items():
            (script := tmp_path / "program.py").write_text(
                source.replace("import snodes as", f"import {engine} as")
            )
            output = subprocess.check_output(
                [sys.executable, script], env=os.environ | {"TI_SKIP_VERSION_CHECK": "ON"}, text=True
            )
            lines.append(output.splitlines()[-1].split())
    assert said["snodes"][0][0] == said["taichi"][0][0]
    ours, theirs = (statistics.median(float(words[-2]) for words in lines) for lines in said.values())
    times = {"snodes, ms": milliseconds(ours), "Taichi, ms": milliseconds(theirs)}
    tables["Other cases"].append({"Case": f"example {name}", **times, **verdict(theirs / ours, 0.9)})


@pytest.mark.parametrize(("case", "target"), SOLVERS, ids=[case.name for case, _ in SOLVERS])
def test_solver(case, target, benchmark, run, arch, tables):
    ours = run(case, benchmark=benchmark)
    assert ours.answers["found"] == pytest.approx(ours.answers["right"], rel=1e-2)
    rate = ours.answers["particles"] / ours.seconds / 1e6
    row = {
        "Case": case.name,
        "Particles": f"{ours.answers['particles']:,.0f}",
        "Step, ms": milliseconds(ours.seconds),
    }
    row |= {"M particle-steps a second": f"{rate:,.1f}", "Memory, MB": megabytes(ours.memory)}
    if target and arch != "cpu":
        row["Target"] = f"{target:,}" + " (missed)" * (rate < target)
    tables["Solvers"].append(row)


def growth(name, before, after, most_time, most_memory=None):
    ratio = after.seconds / before.seconds
    row = {
        "Change": name,
        "Before, ms": milliseconds(before.seconds),
        "After, ms": milliseconds(after.seconds),
    }
    row |= {"Time": f"{ratio:.3g}x", "At most": at_most(ratio, most_time, "x")}
    return row | (
        {"Memory": f"{after.memory / before.memory:.3g}x, of {most_memory}x"} if most_memory else {}
    )


@named(SCALING)
def test_scaling(case, benchmark, run, tables):
    before, after = run(case.case, again=True), run(case.case, benchmark=benchmark, **case.change)
    if not {"side", "radius"} & case.change.keys():
        assert after.answers == pytest.approx(before.answers, rel=1e-4)
    tables["Scaling"].append(growth(case.case.name, before, after, case.time, case.memory))


@named(OPERATIONS)
def test_operation(case, benchmark, run, tables):
    before, after = run(case.case), run(case.case, benchmark=benchmark, **case.change)
    assert before.answers == after.answers == {"error": 0}
    tables["Operations"].append(growth(case.case.name, before, after, case.time))


def test_cores(benchmark, run, arch, tables):
    cores = len(os.sched_getaffinity(0))
    if arch != "cpu" or cores < 2:
        pytest.skip("this needs a CPU with several cores")
    case = Case(f"{cores} cores, not one, on 4 M particles", "mpm", BINNED | {"side": 80})
    before, after = run(case, init={"cpu_max_num_threads": 1}), run(case, benchmark=benchmark)
    assert after.answers == pytest.approx(before.answers, rel=1e-4)
    tables["Scaling"].append(growth(case.name, before, after, round(2 / cores, 3)))


def test_beside_a_busy_process(benchmark, run, arch, tables):
    cores = os.sched_getaffinity(0)
    if arch != "cpu" or len(cores) < 2:
        pytest.skip("this needs a CPU with several cores")
    case = Case("a busy process on the same two cores", "mpm", BINNED, steps=20)
    os.sched_setaffinity(0, sorted(cores)[:2])
    try:
        before = run(case)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                after = run(case, benchmark=benchmark)
            finally:
                busy.kill()
    finally:
        os.sched_setaffinity(0, cores)
    assert after.answers == pytest.approx(before.answers, rel=1e-4)
    tables["Scaling"].append(growth(case.name, before, after, 2.5))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_kernel_over_several_layouts(layout, benchmark, run, arch, tables):
    case = Case(layout, "stencil", LAYOUTS[layout], steps=5)
    ours = run(case, benchmark=benchmark)
    check(case, ours, None, run, arch)
    cells = {"Active cells, M": f"{ours.answers['active'] / 1e6:.1f}", "Memory, MB": megabytes(ours.memory)}
    tables["Layouts"].append({"Layout": layout, "Step, ms": milliseconds(ours.seconds), **cells})
