"""The benchmark programs give the same answers in every form, and their GPU source compiles."""

import os

import numpy as np
import pytest
import snodes_gpu
from helpers import REPOSITORY, import_file

import snodes as sn
from snodes.errors import MissingExtraError

workloads = import_file(REPOSITORY / "benchmarks" / "workloads.py")


def answers(program, steps=3, **options):
    workload = program(sn, **options)
    for _ in range(steps):
        workload.step()
    return workload.answers()


@pytest.mark.usefixtures("arch")
class TestAnswers:
    def test_activate(self):
        assert answers(workloads.activate) == {"total": 1_000_000, "active": 15_665_152}

    def test_stencil(self):
        found = answers(workloads.stencil, steps=11)
        assert found == {"energy": pytest.approx(1.704416e8, rel=1e-4), "active": 13_342_720}

    @pytest.mark.parametrize("binned", [False, True])
    def test_neighbours(self, binned):
        found = answers(workloads.neighbours, steps=2, binned=binned)
        assert found == pytest.approx({"density": 5.995026, "moment": 1517.276}, rel=1e-4)

    def test_elastic_mpm(self):
        found = answers(workloads.mpm, steps=11, binned=True, material="elastic")
        assert found == pytest.approx({"kinetic": 0.0967421, "fall": -0.002156, "spin": -0.0162451}, rel=1e-4)

    def test_bins_do_not_change_a_stirred_mpm(self):
        plain, binned = (
            answers(workloads.mpm, steps=30, side=8, motion="stir", binned=each) for each in (False, True)
        )
        assert binned == pytest.approx(plain, rel=1e-3)


class Recorder:
    """A driver that keeps the source that it is given, and runs nothing."""

    name = identity = "recorder"
    processors, total_memory = 1, 1 << 30

    def __init__(self):
        self.sources = []

    def compile(self, source):
        self.sources.append(source)
        return b""

    def launcher(self, *_):
        return lambda: None

    def allocate(self, size):
        return 256

    def download(self, destination, address, size):
        np.ctypeslib.as_array((np.ctypeslib.ctypes.c_char * size).from_address(destination))[:] = b"\0"

    def ignore(self, *_):
        pass

    load = unload = free = upload = ignore


@pytest.fixture(scope="module")
def sources():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(snodes_gpu, "create", lambda *_: snodes_gpu.GpuBackend(recorder))
        recorder = Recorder()
        sn.init(arch=sn.hip, offline_cache=False)
        for program, options in [
            (workloads.activate, {"points": 99}),
            (workloads.stencil, {"radius": 9}),
            (workloads.mpm, {"side": 4}),
            (workloads.mpm, {"side": 4, "binned": True, "material": "elastic"}),
            (workloads.neighbours, {"side": 4}),
            (workloads.neighbours, {"side": 4, "binned": True}),
            (workloads.launch, {"calls": 1}),
        ]:
            program(sn, **options).step()
        sn.reset()
    return recorder.sources


def compiler(target):
    """With SNODES_NEED_COMPILERS set, as in CI, a missing compiler fails the test."""
    try:
        if target.startswith("sm_"):
            from snodes_gpu.cuda import compile_for
        else:
            from snodes_gpu.hip import compile_for
        compile_for("// Nothing.", target)
    except (MissingExtraError, RuntimeError) as error:
        if os.environ.get("SNODES_NEED_COMPILERS"):
            raise
        pytest.skip(f"no compiler for {target}: {str(error).splitlines()[0]}")
    return compile_for


@pytest.mark.parametrize("target", ["sm_90", "gfx90a", "gfx942", "gfx1100"])
def test_the_same_gpu_source_compiles_for(target, sources):
    compile_for = compiler(target)
    assert len(sources) > 20
    assert all(compile_for(source, target).startswith(b"\x7fELF") for source in sources)
