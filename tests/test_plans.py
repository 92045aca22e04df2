"""A kernel that is found on disk skips the passes, and is never the wrong one."""

import pickle
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import REPOSITORY, import_file, nonzero, raises_by_sync, run_script, starve_pools

import snodes as sn
from snodes.ir.optimisations import Optimisations
from snodes.layout.kinds.dense import Dense
from snodes.passes import pipeline
from snodes.runtime import digests, plans, progress
from snodes.runtime.cache import Cache
from snodes.runtime.session import session

workloads = import_file(REPOSITORY / "benchmarks" / "workloads.py")


@pytest.fixture
def passes(monkeypatch, tmp_path):
    """The cache starts empty. Gives a list that grows whenever the passes run."""
    runs, split = [], pipeline.split
    monkeypatch.setenv("SNODES_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(digests, "of_package", str)
    monkeypatch.setattr(pipeline, "split", lambda *given: runs.append(1) or split(*given))
    return runs


def scene(leaf=4, offset=0, scale=2, other_first=False, kind="dense", dtype=sn.i32, swapped=False):
    x, y = sn.field(dtype), sn.field(dtype)
    node = getattr(sn.root.pointer(sn.i, 64), kind)(sn.i, leaf)
    node.place(*((y, x) if other_first else (x, y)), offset=offset)
    target = y if swapped else x

    @sn.kernel
    def scatter(n: int) -> float:
        for p in range(n):
            x[7 * p] += scale * p
            target[7 * p] += 1
        count = 0
        for _ in x:
            count += 1
        return count + 1 / 3

    return scatter, x, y


def outcome(**options):
    scatter, x, y = scene(**options)
    return scatter(20), nonzero(x), nonzero(y)


def test_a_second_run_skips_the_passes_and_the_printer(init, passes, monkeypatch):
    init()
    first, applied = outcome(), Optimisations.current.applied
    init()
    scatter, x, _ = scene()
    x[0] = 0  # Whatever a device compiles for itself is now there.
    passes.clear()
    with monkeypatch.context() as patch:
        patch.setattr(session().backend, "source", None)
        assert scatter(20) == first[0] and not passes
    assert nonzero(x) == first[1]
    assert Optimisations.current.applied ^ applied <= {"recycling", "graphs", "pages"}  # These are no passes.


CHANGES = [
    {"leaf": 8},
    {"offset": -4},
    {"scale": 3},
    {"other_first": True},
    {"kind": "bitmasked"},
    {"dtype": sn.f32},
    {"swapped": True},
]


def test_another_layout_or_constant_is_another_kernel(init, passes):
    init()
    outcome()
    for change in CHANGES:
        init()
        found = outcome(**change)
        init(offline_cache=False)
        assert found == outcome(**change), change


@pytest.mark.parametrize(
    "options",
    [{"debug": True}, {"fast_math": True}, {"default_fp": sn.f64}, {"disable_optimisations": "reductions"}],
    ids=str,
)
def test_other_options_run_the_passes_again(init, passes, options):
    for each in ({}, options):
        init(**each)
        passes.clear()
        scene()[0](20)
        assert passes


def test_a_kernel_from_disk_can_still_be_looked_at(init, passes):
    texts = []
    for _ in range(2):
        init(kernel_profiler=True)
        scatter = scene()[0]
        scatter(20)
        loops = [(x.name, x.details["line"]) for x in session().trace.events if "line" in x.details]
        texts.append([scatter.explain(), *map(scatter.source, ("ir", "llvm", "hip")), loops[:1]])
    assert texts[0] == texts[1] and all(texts[0])


def test_errors_and_printing_come_from_disk_too(init, passes, capsys):
    for _ in range(2):
        init()
        passes.clear()
        x = sn.field(sn.i32, 4)

        @sn.kernel
        def put(i: int):
            print("at", i)
            x[i] = 1  # noqa: B023

        with raises_by_sync(sn.OutOfRangeError, r"index \[9\] is outside(.|\n)*x\[i\] = 1"):
            put(9)
    assert capsys.readouterr().out == "at 9\n" * 2 and not passes


@pytest.mark.parametrize("limit", [None, 1 << 24], ids=["rehearsed", "backed up"])
@pytest.mark.parametrize("has_starved", [False, True])
def test_pools_grow_for_a_kernel_from_disk(init, passes, monkeypatch, limit, has_starved):
    def run():
        init(memory_limit=limit)
        passes.clear()
        scatter, x, _ = scene()
        x[1] = 5
        return scatter(30), len(passes), nonzero(x)

    if has_starved:
        starve_pools(monkeypatch)
    first = run()
    starve_pools(monkeypatch)
    second = run()
    assert first[::2] == second[::2] and not (has_starved and second[1])


def test_arrays_that_overlap_get_code_of_their_own(init, passes):
    for _ in range(2):
        init()

        @sn.kernel
        def both(a: sn.types.ndarray(), b: sn.types.ndarray()) -> int:
            a[0] = 1
            b[0] = 2
            return a[0]

        first, second = sn.ndarray(sn.i32, 1), sn.ndarray(sn.i32, 1)
        assert [both(first, second), both(first, first), both(first, second)] == [1, 2, 1]


@pytest.mark.large
def test_a_binned_solver_comes_from_disk_whole(init, passes):
    answers = []
    for _ in range(2):
        init()
        passes.clear()
        workload = workloads.mpm(sn, side=4, binned=1)
        workload.step()
        answers.append(workload.answers())
    assert answers[1] == pytest.approx(answers[0], rel=1e-4, abs=1e-6) and not passes


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_an_entry_that_is_no_plan_is_compiled_again(init, passes, tmp_path, monkeypatch):
    keys, write = [], plans.write
    monkeypatch.setattr(plans, "write", lambda plan, digest: keys.append(digest.text) or write(plan, digest))
    init()
    expected = outcome()
    for entry in (b"junk", pickle.dumps([1, 2, 3]), pickle.dumps(Touch(tmp_path / "touched"))):
        for key in set(keys):
            Cache(session().backend, tmp_path).store(key, entry)
        init()
        passes.clear()
        assert outcome() == expected and passes
    assert not (tmp_path / "touched").exists()


def test_a_plan_whose_code_is_gone_is_compiled_again(init, passes, tmp_path):
    init()
    expected = outcome()
    code = [path for path in tmp_path.iterdir() if path.read_bytes()[32:33] != pickle.PROTO]
    for path in code:
        path.unlink()
    init()
    assert code and outcome() == expected


def test_only_the_librarys_own_objects_have_a_digest():
    class Mine(Dense):
        pass

    assert digests.of_objects(sn.f32, [1, 2.0, np.int64(3)]) is not None
    for foreign in (object.__new__(Mine), Mine, lambda: 1, np.zeros(1), threading.Lock()):
        assert digests.of_objects([foreign]) is None


def test_an_edit_to_the_library_is_noticed(tmp_path):
    library = tmp_path / "library"
    shutil.copytree(Path(sn.__file__).parent, library / "snodes", ignore=shutil.ignore_patterns("*.pyc"))
    script = f"""
        import sys
        sys.path.insert(0, {str(library)!r})
        import snodes as sn
        from snodes.runtime import digests
        digests._IMPORTED += 1e9  # The edit is older than this process, though only just.
        x = sn.field(sn.i32, 4)
        @sn.kernel
        def put():
            x[0] = 1
        put()
        print(x[0], digests.of_package("snodes") is not None)
    """
    cache = {"SNODES_CACHE_DIR": str(tmp_path / "cache")}
    assert run_script(tmp_path / "put.py", script, **cache)[0] == "1 True\n"
    with open(library / "snodes" / "passes" / "pipeline.py", "a") as file:
        file.write("\nsplit = lambda *_: []\n")
    assert run_script(tmp_path / "put.py", script, **cache)[0] == "0 True\n"
    edited_since = script.replace("+= 1e9", "-= 1e9")
    assert run_script(tmp_path / "put.py", edited_since, **cache)[0] == "0 False\n"


def test_a_long_compilation_says_so_once(arch, monkeypatch, capsys):
    said, announce = threading.Event(), progress.notice
    monkeypatch.setattr(progress, "notice", lambda name: (announce(name), said.set()))

    @sn.kernel
    def quick():
        pass

    @sn.kernel
    def slow():
        sn.static(said.wait(60))

    monkeypatch.setattr(progress, "PATIENCE", 600)
    quick()
    monkeypatch.setattr(progress, "PATIENCE", 0.01)
    slow(), slow()
    assert capsys.readouterr() == ("", "snodes: compiling `slow`...\n")
