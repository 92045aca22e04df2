"""Optimised must equal unoptimised, a binned loop the plain one, and a reused kernel a fresh one.

`--programs` says on how many, and the summary says how often each optimisation was applied.
"""

from functools import partial

import pytest
from generator.running import compare
from helpers import poison_scratch, starve_pools

import snodes_cpu
import snodes_gpu


@pytest.fixture(autouse=True)
def small_pools_are_ordered(monkeypatch):
    for backend in (snodes_cpu.CpuBackend, snodes_gpu.GpuBackend):
        monkeypatch.setattr(backend, "schedule", backend.schedule._replace(ordered_bytes=0))


@pytest.mark.large
def test_a_random_program_gives_the_same_however_it_is_run(
    init, program_seed, tmp_path, record_property, monkeypatch
):
    poison_scratch(monkeypatch)
    record_property(
        "optimisations", sorted(compare(program_seed, tmp_path, init, partial(starve_pools, monkeypatch)))
    )
