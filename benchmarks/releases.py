"""Runs a script on this checkout and on an earlier release, for the targets that are set against one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

RELEASE, ROOT = "694549a", Path(__file__).parents[1]


def unpacked(folder):
    """Gives the root of the release."""
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip("the release is not in this copy's history")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def start(root, script, arch):
    environment = os.environ | {"PYTHONPATH": f"{root / 'src'}{os.pathsep}{root / 'src' / 'backends'}"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, script, arch], env=environment, text=True, **pipes)
