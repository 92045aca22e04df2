"""Programs in Taichi's style. The expected figures are what Taichi 1.7.4 gives for the same source."""

import pytest
from helpers import REPOSITORY, import_file

import snodes as sn

EXPECTED = {
    "contacts": [0.863737, 91.3083, 1.88023, 88.9869, 790, 0.863737, 133.754, 1.32911, 128.849, 982],
    "granular_solver": [
        4000,
        0.0101826,
        -0.0292607,
        0.00407001,
        0.0633266,
        0.0460443,
        0.0634597,
        -1.33531,
        0.985051,
    ],
}


@pytest.mark.parametrize(("name", "expected"), EXPECTED.items(), ids=EXPECTED)
@pytest.mark.large
def test_the_results_are_taichis(init, name, expected):
    init(kernel_profiler=True)
    assert import_file(REPOSITORY / "tests" / "programs" / f"{name}.py").run(sn) == pytest.approx(
        expected, rel=1e-4
    )
