"""Time limits where pytest-timeout cannot reach: native code, and child processes."""

import faulthandler
import math
import os
import sys

import pytest

_STARTER = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
signal.alarm(int(sys.argv[1]))
os.execvp(sys.argv[2], sys.argv[2:])
"""
_LONGEST_GRACE = 30


class Watchdog:
    """pytest-timeout fails a test once Python runs again. If it never does, this ends the process."""

    seconds = 0
    """The limit of the test that is running."""

    def __init__(self):
        self._terminal = os.dup(sys.__stderr__.fileno())  # During a test, standard error is captured.

    def _start(self):
        grace = min(self.seconds, _LONGEST_GRACE)
        faulthandler.dump_traceback_later(self.seconds + grace, exit=True, file=self._terminal)

    def pytest_timeout_set_timer(self, settings):
        Watchdog.seconds = math.ceil(settings.timeout)
        self._start()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self):
        """A failure stops every timer, and the teardown may wait for the same stuck device."""
        if self.seconds:
            self._start()

    def pytest_runtest_logfinish(self):
        faulthandler.cancel_dump_traceback_later()
        Watchdog.seconds = 0


def limited(*command):
    """The command, made to end at the test's time limit even if pytest is gone by then.

    It also hears Ctrl-C, which a shell's background job and all its children would ignore.
    Windows can do neither.
    """
    if sys.platform == "win32":
        return [*map(str, command)]
    return [sys.executable, "-I", "-S", "-c", _STARTER, str(Watchdog.seconds), *map(str, command)]
