"""Collects the rows that the benchmarks measure. They fail on a wrong answer, never on a time."""

import statistics
from collections import defaultdict

import measuring
import pytest
import report

TABLES = defaultdict(list)


def pytest_addoption(parser):
    parser.addoption("--bench-arch", default="cpu", choices=["cpu", "hip", "cuda"])
    parser.addoption("--no-peer", action="store_true", help="measure snodes alone")
    parser.addoption("--write-docs", action="store_true", help="put the tables and the chart into docs/")


@pytest.fixture(scope="session")
def arch(request):
    return request.config.getoption("bench_arch")


@pytest.fixture(scope="session")
def tables():
    return TABLES


@pytest.fixture(scope="session")
def run(arch, tmp_path_factory):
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

    with pytest.MonkeyPatch.context() as patch:
        for name in ("SNODES_CACHE_DIR", "TI_OFFLINE_CACHE_FILE_PATH"):
            patch.setenv(name, str(tmp_path_factory.mktemp("cache")))
        patch.delenv("SNODES_ARCH", raising=False)
        yield measure


@pytest.fixture(scope="session")
def peer(request, run):
    """Taichi's best form of a case, or None where it has none."""

    def measure(case, **changes):
        if request.config.getoption("no_peer") or case.options.get("root") == "hash":
            return None
        try:
            return run(case, "taichi", binned=False, captured=False, **changes)
        except measuring.WorkerFailed as error:
            TABLES["Where Taichi failed"].append(
                {"Case": case.name, "Its last words": str(error).strip()[-90:]}
            )
            return None

    return measure


def pytest_terminal_summary(terminalreporter, config):
    for title, rows in TABLES.items():
        terminalreporter.write_line(f"\n{title}\n\n{report.table(rows)}")
    if config.getoption("write_docs") and TABLES:
        report.write_docs(config.getoption("bench_arch"), TABLES)
