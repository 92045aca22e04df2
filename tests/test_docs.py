"""The Python blocks of each page run in order, as one script. They check their own answers."""

import re

import pytest
from helpers import REPOSITORY, import_file

PAGES = {path.name: path for path in [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]}
build = import_file(REPOSITORY / "docs" / "build.py")
SCRIPTS = {name: build.python_blocks(path) for name, path in PAGES.items()}
TOO_LONG_TO_EMULATE = ("tutorial.md", "physics.md", "windows.md", "volumes.md", "gradients.md")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(name, marks=[pytest.mark.large] * (name in TOO_LONG_TO_EMULATE))
        for name in PAGES
        if SCRIPTS[name]
    ],
)
def test_the_code_runs(arch, page, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SNODES_ARCH", "cpu" if page == "numba.md" else arch)
    monkeypatch.chdir(tmp_path)
    script = SCRIPTS[page]
    assert "assert " in script
    (tmp_path / "page.py").write_text(script, "utf-8")
    import_file(tmp_path / "page.py")
    shown = re.findall(r"```text\n(.*?)```", PAGES[page].read_text("utf-8"), re.DOTALL)
    printed = capsys.readouterr().out
    assert [text for text in shown if text not in printed] == []


def test_the_api_reference_is_up_to_date():
    assert PAGES["api.md"].read_text("utf-8") == build.reference(), "run `make docs`"


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^):#]+)[)#]", PAGES[page].read_text("utf-8"))
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []


def test_a_users_kernels_pass_mypy_as_the_manual_says(tmp_path):
    api = pytest.importorskip("mypy.api")
    start = "import snodes as sn\nx = sn.Vector.field(2, sn.f32, shape=4)\n"
    body = (
        "    for p in sn.grouped(field):\n        field[p] += sn.sqrt(by) * sn.Vector([1, 2])\nshift(x, 1)\n"
    )
    (tmp_path / "wrapped.py").write_text(
        f"from typing import Annotated, Any\n{start}@sn.kernel\n"
        f"def shift(field: Annotated[Any, sn.template()], by: Annotated[float, sn.f32]) -> None:\n{body}"
    )
    (tmp_path / "plain.py").write_text(
        f'# mypy: disable-error-code="valid-type"\n{start}@sn.kernel\n'
        f"def shift(field: sn.template(), by: sn.f32) -> None:\n{body}"
    )
    said, _, status = api.run(["--config-file=", "--strict", "--follow-imports=silent", str(tmp_path)])
    assert status == 0, said
