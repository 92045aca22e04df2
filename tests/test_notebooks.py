"""IPython's timing cells compile their text under a made-up name, and keep no source."""

import pytest
from helpers import run_script

import snodes as sn

CELL = """\
@sn.func
def twice(x):
    return 2 * x

@sn.kernel
def answer(x: int) -> int:
    return twice(x) + {}
"""


def time(cell, names, file="<timed exec>"):
    exec(compile(cell, file, "exec"), names)


@pytest.mark.parametrize("file", ["<timed exec>", "<magic-timeit>"])
def test_each_timed_cell_keeps_its_own_source(arch, file):
    first, second, wrong = ({"sn": sn} for _ in range(3))
    time(CELL.format(1), first, file)
    time(CELL.format("missing"), wrong, file)
    time(CELL.format(2), second, file)
    assert (first["answer"](10), second["answer"](10)) == (21, 22)
    with pytest.raises(NameError, match=r"line 7, in answer\n +return twice\(x\) \+ missing"):
        wrong["answer"](10)


def test_in_ipython_itself(tmp_path):
    pytest.importorskip("IPython")
    factory = "def make():\n    @sn.kernel\n    def made() -> int:\n        return {}\n    return made\n"
    cells = [
        "import snodes as sn",
        "%%time\n\n%pwd\n" + CELL.format(1) + "found.append(answer(1))",
        "%%timeit -n1 -r1 extra = 2\n" + CELL.format("extra") + "found.append(answer(1))",
        "%%capture\n" + CELL.format(3) + "found.append(answer(1))",
        "%%capture\n%%time\n" + CELL.format(4),
        "found.append(answer(1))",
        "%%time\n" + factory.format(7) + "older = make",
        "%%time\n" + factory.format(8) + "found.append(older()())",
        "found.append(make()())",
    ]
    script = f"""
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance(user_ns={{"found": []}})
        for cell in {cells!r}:
            shell.run_cell(cell).raise_error()
        print(shell.user_ns["found"])
    """
    printed, complaints = run_script(tmp_path / "cells.py", script, IPYTHONDIR=str(tmp_path))
    assert printed.splitlines()[-1] == "[3, 4, 5, 6, 7, 8]", printed + complaints
