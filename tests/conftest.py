"""Every test that takes `arch`, or sits in a module that uses it, runs on each back end that is present."""

import functools
import os
import signal
import tempfile

import pytest
from hypothesis import HealthCheck, settings
from limits import Watchdog

import snodes as sn
import snodes_gpu
from amd import device
from snodes.frontend import checklists
from snodes.ir.optimisations import NAMES
from snodes.passes import pipeline
from snodes.runtime import digests

pipeline.verifying = True
checklists.RUNS_BEFORE_PRINTING = snodes_gpu.USES_BEFORE_A_GRAPH = 2  # So that short tests reach both.
os.environ.setdefault("SNODES_CACHE_DIR", tempfile.mkdtemp(prefix="snodes-tests-"))
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # Test processes share their cores.
for name in ("SNODES_ARCH", "DISPLAY", "WAYLAND_DISPLAY"):
    os.environ.pop(name, None)
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--arch", action="append", help="a back end that must be present; by default, all that are"
    )
    parser.addoption("--trees", type=int, default=10, help="how many trees to compare with the model")
    parser.addoption("--sequences", type=int, default=3, help="how many sequences of operations on each tree")
    parser.addoption("--kernels", type=int, default=20, help="how many random kernels to compare with Python")
    parser.addoption("--programs", type=int, default=30, help="how many random programs to run two ways")
    parser.addoption("--gradients", type=int, default=4, help="how many random programs to differentiate")
    parser.addoption("--first-seed", type=int, default=0, help="of the trees, kernels and programs")


def pytest_configure(config):
    config.pluginmanager.register(Watchdog())


@functools.cache
def present():
    found = []
    for name in ("cpu", "hip", "cuda"):
        try:
            sn.init(arch=name, enable_fallback=False)
            found.append(name)
        except sn.BackendError:
            continue
    sn.reset()
    return found


def pytest_generate_tests(metafunc):
    if "arch" in metafunc.fixturenames:
        metafunc.parametrize("arch", metafunc.config.getoption("arch") or present(), indirect=True)
    for kind in ("tree", "kernel", "program", "gradient"):
        if (name := f"{kind}_seed") in metafunc.fixturenames:
            first = metafunc.config.getoption("first_seed")
            metafunc.parametrize(name, range(first, first + metafunc.config.getoption(f"{kind}s")))


def pytest_collection_modifyitems(config, items):
    """The emulator gets the tests that run on it, and are small enough."""
    if device.current:
        chosen = [
            item
            for item in items
            if ("arch" in item.fixturenames or item.get_closest_marker("core"))
            and not item.get_closest_marker("large")
        ]
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = chosen


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if device.current:  # So that a test's interleaving does not depend on the tests before it.
        device.current.machine.random.seed(f"{os.environ.get('AMD_SEED')} {item.name}")
    try:
        return (yield)
    finally:
        if device.current:
            device.current.raise_fault()


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("passed", [])
    applied = [names for report in reports for key, names in report.user_properties if key == "optimisations"]
    if applied:
        shares = (f"{name} {sum(name in each for each in applied) / len(applied):.1%}" for name in NAMES)
        terminalreporter.write_line(f"Applied, of {len(applied)} random programs: {', '.join(shares)}")


def pytest_sessionfinish(session):
    """Under emulation a skip means that something is missing, so it fails the run."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if device.current and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def _no_plans_of_a_patched_library(request):
    """The cache knows the library by its files, and so cannot tell that a test has replaced a pass."""
    if "monkeypatch" in request.fixturenames:
        request.getfixturevalue("monkeypatch").setattr(digests, "of_package", lambda name: None)


@pytest.fixture
def arch(request):
    sn.init(arch=request.param, enable_fallback=False)
    yield request.param
    sn.sync()
    sn.reset()


@pytest.fixture
def init(arch):
    """Starts again on the same back end, with other options."""
    return functools.partial(sn.init, arch=arch, enable_fallback=False)
