"""The suite's own time limits."""

import signal
import subprocess
import sys

import pytest
from helpers import REPOSITORY, run_script
from limits import Watchdog, limited

pytestmark = pytest.mark.large


def test_a_test_stuck_in_native_code_with_the_gil_is_ended(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "from limits import Watchdog\ndef pytest_configure(config): config.pluginmanager.register(Watchdog())"
    )
    (tmp_path / "test_stuck.py").write_text("import itertools\ndef test_stuck(): sum(itertools.repeat(0))")
    options = ["-p", "pytest_timeout", "--timeout", "1", "-o", f"pythonpath={REPOSITORY / 'tests'}"]
    command = limited("env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", sys.executable, "-m", "pytest", *options)
    job = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert job.returncode == 1 and "in test_stuck" in job.stderr


def test_a_child_ends_at_the_limit(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Watchdog, "seconds", 1)
        command = limited("sleep", 1000)
    assert subprocess.run(command).returncode == -signal.SIGALRM


def test_a_child_of_a_background_job_hears_ctrl_c(tmp_path):
    script = "import signal; print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)"
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        assert run_script(tmp_path / "child.py", script) == ("True\n", "")
    finally:
        signal.signal(signal.SIGINT, before)
