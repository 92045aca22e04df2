"""Tapes as Taichi's users write them, and a long run of the solver under one."""

from pathlib import Path

import pytest
from cases import GRADIENT_FIRST_CALL, GRADIENT_MOST_BYTES, GRADIENT_MOST_TIMES, GRADIENT_TAPED
from measuring import last_line
from report import at_most, milliseconds, verdict

pytestmark = pytest.mark.usefixtures("own_caches")


@pytest.mark.parametrize("name", ["wave", "jelly"])
def test_a_taped_run(name, arch, request, tables):
    if not (script := request.config.getoption("idioms").with_name("gradients.py")).exists():
        pytest.skip(f"there is no {script}; see --idioms")
    spelt = "amdgpu" if arch == "hip" else arch
    ours = last_line(script, "snodes", spelt, name)
    theirs = {} if request.config.getoption("no_peer") else last_line(script, "taichi", spelt, name)
    assert ours["gradient"] == pytest.approx(theirs.get("gradient", ours["differences"]), rel=0.01)
    parts = [("taped_s", name, GRADIENT_TAPED), ("first_s", f"{name}, first call", GRADIENT_FIRST_CALL)]
    for key, case, target in parts[: 1 + (arch == "cpu")]:
        times = {"snodes, ms": milliseconds(ours[key]), "Taichi, ms": milliseconds(theirs.get(key))}
        ratio = theirs[key] / ours[key] if theirs else None
        tables["Gradients"].append({"Case": case, **times, **verdict(ratio, target)})


def test_a_long_run_of_the_solver(arch, tables):
    side = "10" if arch == "cpu" else "50"
    for row in last_line(Path(__file__).with_name("long_gradient.py"), arch, side, "100", "1000"):
        times, gigabytes = row["taped_s"] / row["run_s"], row["bytes"] / 1e9
        limits = (
            at_most(times, GRADIENT_MOST_TIMES, "x"),
            at_most(gigabytes, GRADIENT_MOST_BYTES / 1e9, " GB"),
        )
        tables["A solver's gradient"].append(
            {
                "Case": f"{row['steps']:,} steps of {row['particles']:,} particles",
                "The run alone, ms": milliseconds(row["run_s"]),
                "With its gradient": f"{times:.1f}x",
                "Memory, GB": f"{gigabytes:.3g}",
                "At most": "" if arch == "cpu" else ", ".join(limits),
            }
        )
