"""Collects the rows that the benchmarks measure. They fail on a wrong answer, never on a time."""

import statistics
from collections import defaultdict
from pathlib import Path

import measuring
import pytest
import report

TABLES = defaultdict(list)


def pytest_addoption(parser):
    parser.addoption("--bench-arch", default="cpu", choices=["cpu", "hip", "cuda"])
    parser.addoption("--no-peer", action="store_true", help="measure snodes alone")
    parser.addoption(
        "--idioms",
        type=Path,
        default=Path(__file__).parents[2] / "shared" / "workloads" / "idioms.py",
        help="a file of ordinary programs, which are skipped if it is missing",
    )
    parser.addoption(
        "--mesh",
        type=Path,
        default=Path(__file__).parents[2] / "shared" / "data" / "spot.obj",
        help="the mesh for the volumes' tools, which are skipped if it is missing",
    )
    parser.addoption("--write-docs", action="store_true", help="put the tables and the chart into docs/")


@pytest.fixture(scope="session")
def arch(request):
    return request.config.getoption("bench_arch")


@pytest.fixture(scope="session")
def tables():
    return TABLES


@pytest.fixture(scope="session")
def own_caches(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("SNODES_CACHE_DIR", "TI_OFFLINE_CACHE_FILE_PATH"):
            patch.setenv(name, str(tmp_path_factory.mktemp("cache")))
        patch.delenv("SNODES_ARCH", raising=False)
        yield


@pytest.fixture(scope="session")
def run(arch, own_caches):
    """Measures a case with some options changed. The same run is never made twice."""
    made = {}

    def measure(case, engine="snodes", benchmark=None, again=False, **changes):
        options = case._replace(options=case.options | changes).settings(arch != "cpu")
        options = {key: x for key, x in options.items() if x is not False}
        key = repr((engine, case.workload, sorted(options.items()), case.steps))
        if key not in made or benchmark or again:
            average = statistics.mean if case.steps > 10 else statistics.median
            made[key] = measuring.measure(
                engine, arch, case.workload, options, case.steps, average, benchmark
            )
        return made[key]

    return measure


@pytest.fixture(scope="session")
def peer(request, run):
    """Taichi's best form of a case, or None where it has none."""

    def measure(case, **changes):
        if request.config.getoption("no_peer") or case.options.get("root") == "hash":
            return None
        try:
            return run(case, "taichi", binned=False, captured=False, **changes)
        except measuring.WorkerFailed as error:
            TABLES["Where Taichi failed"].append(report.failure(case.name, error))
            return None

    return measure


def pytest_terminal_summary(terminalreporter, config):
    for title, rows in TABLES.items():
        terminalreporter.write_line(f"\n{title}\n\n{report.table(rows)}")
    if config.getoption("write_docs") and TABLES:
        report.write_docs(config.getoption("bench_arch"), TABLES)
