"""Programs as Taichi's users write them. Each is a script that times itself, on either engine."""

import functools
from pathlib import Path

import pytest
from cases import (
    GROWTH_COST,
    IDIOMS,
    LISTED_MPM,
    LISTED_MPM_FIRST_SECONDS,
    MOST_SECONDS,
    QUANTISED_MPM,
    SIZES,
)
from measuring import WorkerFailed, last_line
from report import at_most, failure, milliseconds, verdict

pytestmark = pytest.mark.usefixtures("own_caches")
HERE = Path(__file__).parent
FORMS = pytest.mark.parametrize("form", ["plain", "fused"])
run_once = functools.cache(last_line)


def present(script):
    if not script.exists():
        pytest.skip(f"there is no {script}; see --idioms")
    return script


@pytest.fixture
def idioms(request):
    return present(request.config.getoption("idioms"))


@pytest.fixture
def spelt(arch):
    """The back end, by a name that both engines know."""
    return "amdgpu" if arch == "hip" else arch


@pytest.fixture
def compare(request, spelt, tables):
    """Gives our figures, and Taichi's if it has any, once their checksums agree."""

    def measure(name, script, case, has_peer=True, within=1e-4):
        ours, theirs = run_once(script, "snodes", spelt, case), None
        if has_peer and not request.config.getoption("no_peer"):
            try:
                theirs = run_once(script, "taichi", spelt, case)
            except WorkerFailed as error:
                tables["Where Taichi failed"].append(failure(name, error))
            else:
                assert ours["check"] == pytest.approx(theirs["check"], rel=within)
        return ours, theirs

    return measure


def row(name, ours, theirs, target):
    times = {"snodes, ms": milliseconds(ours), "Taichi, ms": milliseconds(theirs)}
    return {"Case": name, **times, **verdict(theirs and theirs / ours, target)}


@pytest.mark.parametrize("name", IDIOMS)
def test_idiom(name, idioms, compare, arch, tables):
    target = IDIOMS[name][arch != "cpu"]
    ours, theirs = compare(name, idioms, name, has_peer=target is not None)
    found = row(name, ours["step_s"], theirs and theirs["step_s"], target)
    if target is None:
        found["Target"] = at_most(1e3 * ours["step_s"], 1e3 * MOST_SECONDS[name], " ms")
    tables["Ordinary programs"].append(found)


@FORMS
def test_listed_mpm(form, compare, arch, tables):
    """On a GPU, Taichi's fused form does not finish, so its best is the plain one."""
    name, has_peer = f"listed MPM, {form}", form == "plain" or arch == "cpu"
    ours, theirs = compare(name, HERE / "listed_mpm.py", form, has_peer)
    if not has_peer and (theirs := compare(name, HERE / "listed_mpm.py", "plain")[1]):
        kernels = theirs["kernels_s"]
        kernels["grid_to_grid"] = kernels["to_grid"] + kernels["to_particles"]
    assert ours["check"]["present"] == 1
    target = LISTED_MPM[arch != "cpu"]
    tables["Ordinary programs"].append(row(name, ours["step_s"], theirs and theirs["step_s"], target))
    parts = tables["The listed MPM, part by part"]
    for kernel, seconds in ours["kernels_s"].items():
        parts.append(row(f"{form}: {kernel}", seconds, theirs and theirs["kernels_s"][kernel], 1))
    first = row(f"{form}: first step", ours["first_s"], theirs and theirs["first_s"], 0)
    parts.append(first | {"Target": at_most(ours["first_s"], LISTED_MPM_FIRST_SECONDS, " s")})


def test_quantised_mpm(compare, tables):
    """A last place that differs can round a strain to another step, so the engines agree less closely."""
    name = "listed MPM, quantised"
    ours, theirs = compare(name, HERE / "listed_mpm.py", "plain_quantised", within=1e-3)
    tables["Ordinary programs"].append(row(name, ours["step_s"], theirs and theirs["step_s"], QUANTISED_MPM))


@pytest.fixture
def set_up(spelt, tables):
    def measure(name, script, *arguments):
        found = last_line(HERE / "setting_up.py", script, "snodes", spelt, *arguments)
        ratio = found["growing_s"] / found["reserved_s"]
        tables["What growing the pools costs"].append(
            {
                "Case": name,
                "Growing, ms": milliseconds(found["growing_s"]),
                "With `capacity=`, ms": milliseconds(found["reserved_s"]),
                "Time": f"{ratio:.2g}x",
                "At most": at_most(ratio, GROWTH_COST, "x"),
            }
        )

    return measure


@pytest.mark.parametrize(
    "name", [x for x in IDIOMS if x not in ("lattice_boltzmann", "gravity", "numpy_round_trip")]
)
def test_setting_up_a_sparse_idiom(name, idioms, set_up):
    set_up(name, idioms, name)


@FORMS
def test_setting_up_the_listed_mpm(form, set_up):
    set_up(f"listed MPM, {form}", HERE / "listed_mpm.py", form)


@pytest.mark.parametrize("name", ["activate", "stencil", "mpm", "neighbours"])
def test_setting_up_a_reference_case(name, idioms, set_up, arch):
    sizes = (f"{key}={pair[arch != 'cpu']}" for key, pair in SIZES[name].items())
    set_up(name, present(idioms.with_name("workloads.py")), name, *sizes)
