"""The benchmark programs give the same answers in every form."""

import pytest
from helpers import REPOSITORY, import_file

import snodes as sn

workloads = import_file(REPOSITORY / "benchmarks" / "workloads.py")


def answers(program, steps=3, **options):
    workload = program(sn, **options)
    for _ in range(steps):
        workload.step()
    return workload.answers()


@pytest.mark.large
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


SMALL = {
    "activate": (workloads.activate, {"points": 500}),
    "stencil": (workloads.stencil, {"radius": 5, "thickness": 4}),
    "mpm": (workloads.mpm, {"side": 4}),
    "mpm binned": (workloads.mpm, {"side": 4, "binned": True, "motion": "drift"}),
    "mpm binned, elastic": (workloads.mpm, {"side": 4, "binned": True, "material": "elastic"}),
    "neighbours": (workloads.neighbours, {"side": 4}),
    "neighbours binned": (workloads.neighbours, {"side": 4, "binned": True}),
    "launch": (workloads.launch, {"calls": 2}),
}


@pytest.mark.core
@pytest.mark.parametrize("name", SMALL)
def test_a_few_small_steps_agree_with_one_cpu_thread(arch, name):
    program, options = SMALL[name]
    found = answers(program, **options)
    sn.init(sn.cpu, cpu_max_num_threads=1)
    assert found == pytest.approx(answers(program, **options), rel=1e-3, abs=1e-6)
