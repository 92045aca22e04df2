import numpy as np
import pytest

from snodes import selftest
from snodes.cli import main


@pytest.mark.core
@pytest.mark.parametrize("check", selftest.CHECKS, ids=lambda check: check.__name__)
def test_each_check_passes(arch, check):
    assert selftest.agrees(check, 2500, arch=arch)


def test_the_command_reports_a_difference(capsys, monkeypatch):
    def unrepeatable(_):
        return [np.random.default_rng().random()]

    monkeypatch.setattr(selftest, "CHECKS", (selftest.reductions, unrepeatable))
    assert main(["selftest", "--arch", "cpu"]) == 1
    shown, complaint = capsys.readouterr()
    assert "snodes 0." in shown and "s  ok" in shown and "FAILED" in shown and "1 checks failed" in complaint


def test_info_names_each_back_end_and_what_a_missing_one_needs(capsys):
    assert main(["info"]) == 0
    lines = capsys.readouterr().out.splitlines()[1:]
    assert {line.split()[0] for line in lines} == {"cpu", "hip", "cuda"}
    assert all("GiB" in line or "install" in line or "check" in line or "NO_DEVICE" in line for line in lines)
