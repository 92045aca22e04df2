"""Reverse mode must agree with forward mode and with finite differences. `--gradients` says on how many."""

import pytest
from generator.gradients import compare
from helpers import poison_scratch, starve_pools

from snodes.ad import recording


def test_a_random_program_has_one_gradient_however_it_is_taken(init, gradient_seed, tmp_path, monkeypatch):
    poison_scratch(monkeypatch)
    monkeypatch.setattr(recording, "_SHORTEST_SEGMENT", 0)
    if gradient_seed % 2:
        starve_pools(monkeypatch)
    compare(gradient_seed, tmp_path, init)


@pytest.mark.long
@pytest.mark.large
def test_the_thread_that_set_a_shared_maximum_is_found_however_products_are_fused(init, tmp_path):
    compare(501, tmp_path, init)
