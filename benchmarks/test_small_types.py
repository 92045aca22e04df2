"""What backgrounds, halves and single bits cost and save."""

import pytest
from cases import LIFE, LIFE_MOST_BYTES, SMALL_TYPES
from report import at_most, megabytes, milliseconds
from stencil_reference import stencil_answers


@pytest.mark.parametrize("change", SMALL_TYPES, ids=[each.case.name for each in SMALL_TYPES])
def test_a_type_or_a_background(change, run, arch, tables):
    case, options = change.case, change.change
    before, after = run(case, again=True), run(case, **options)
    if case.workload == "stencil":
        small = options | {"radius": 14}
        assert run(case, **small).answers == pytest.approx(stencil_answers(case.steps + 1, **small), rel=2e-3)
    else:
        assert after.answers == before.answers
    ratio, most = after.seconds / before.seconds, change.time[arch != "cpu"]
    tables["Small types"].append(
        {
            "Case": case.name,
            "Before, ms": milliseconds(before.seconds),
            "After, ms": milliseconds(after.seconds),
            "Time": f"{ratio:.3g}x",
            "At most": at_most(ratio, most, "x") if most else "",
        }
    )


def test_life(run, arch, tables):
    found = run(LIFE)
    cells = found.answers["cells"]
    assert cells >= LIFE.settings(arch != "cpu")["side"] ** 2
    assert 0.1 < found.answers["alive"] / cells < 0.35
    tables["Life"].append(
        {
            "Case": "a random square",
            "Cells in live blocks": f"{cells:,.0f}",
            "A generation, ms": milliseconds(found.seconds / 2),
            "Memory, MB": megabytes(found.memory),
            "At most": at_most(found.memory / 1e9, LIFE_MOST_BYTES / 1e9, " GB"),
        }
    )
