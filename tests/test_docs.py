"""The Python blocks of each page run in order, as one script. They check their own answers."""

import re

import pytest
from helpers import REPOSITORY, import_file

PAGES = {path.name: path for path in [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]}
SCRIPTS = {
    name: re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL)
    for name, path in PAGES.items()
}


@pytest.mark.parametrize("page", [name for name, blocks in SCRIPTS.items() if blocks])
def test_the_code_runs(arch, page, tmp_path, monkeypatch):
    monkeypatch.setenv("SNODES_ARCH", arch)
    monkeypatch.chdir(tmp_path)
    script = "\n".join(SCRIPTS[page])
    assert "assert " in script
    (tmp_path / "page.py").write_text(script, "utf-8")
    import_file(tmp_path / "page.py")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^):#]+)[)#]", PAGES[page].read_text("utf-8"))
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []
