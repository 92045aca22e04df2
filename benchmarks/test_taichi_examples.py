"""The examples in Taichi's wheel, as black boxes, and how fast a frame is drawn."""

import importlib.util
import statistics
from pathlib import Path

import numpy as np
import pytest
from cases import DRAWING, DRAWING_MOST_SECONDS, EXAMPLES, EXAMPLES_LEAST, EXAMPLES_MEAN, STEADY_EXAMPLES
from measuring import last_line
from report import at_most, milliseconds, verdict

pytestmark = pytest.mark.usefixtures("own_caches")
FRAMES = Path(__file__).with_name("frames.py")
RATIOS = {}


def script(name):
    if not (installed := importlib.util.find_spec("taichi")):
        pytest.skip("Taichi is not installed")
    found = Path(installed.origin).with_name("examples").rglob(f"{name}.py")
    return str(next(path for path in found if "real_func" not in path.parts))


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_frame_less_its_drawing(name, arch, request, tables):
    if not (frames := EXAMPLES[name][arch != "cpu"]):
        pytest.skip("it is timed on other back ends")
    ours, theirs = last_line(FRAMES, "snodes", arch, script(name), str(frames))["frame_s"], None
    if not request.config.getoption("no_peer"):
        theirs = last_line(FRAMES, "taichi", arch, script(name), str(frames))["frame_s"]
        RATIOS[name] = theirs / ours
    times = {"snodes, ms": milliseconds(ours), "Taichi, ms": milliseconds(theirs)}
    tables["Taichi's examples"].append({"Case": name, **times, **verdict(RATIOS.get(name), EXAMPLES_LEAST)})
    if len(RATIOS) == sum(bool(counts[arch != "cpu"]) for counts in EXAMPLES.values()):
        mean = verdict(statistics.geometric_mean(RATIOS.values()), EXAMPLES_MEAN[arch != "cpu"])
        tables["Taichi's examples"].append({"Case": "geometric mean", **mean})


@pytest.mark.parametrize("name", STEADY_EXAMPLES)
def test_the_fields_are_taichis_after_three_frames(name, arch, request):
    if request.config.getoption("no_peer"):
        pytest.skip("it needs Taichi")
    for engine in ("snodes", "taichi"):
        last_line(FRAMES, engine, arch, script(name), "3", f"{engine}.npz")
    with np.load("snodes.npz") as ours, np.load("taichi.npz") as theirs:
        assert ours.files
        for field in ours.files:
            scale = np.abs(theirs[field].astype(float)).max()
            is_close = np.isclose(
                ours[field], theirs[field], rtol=0, atol=1e-3 * scale + 1e-6, equal_nan=True
            )
            assert is_close.mean() > 0.99, field


def test_drawing_lit_particles(run, arch, tables):
    found = run(DRAWING)
    assert 0.2 < found.answers["covered"] < 0.9
    most = at_most(1e3 * found.seconds, 1e3 * DRAWING_MOST_SECONDS, " ms") if arch != "cpu" else ""
    tables["Drawing"].append(
        {"Case": DRAWING.name, "A frame, ms": milliseconds(found.seconds), "At most": most}
    )
