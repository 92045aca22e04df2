"""The architecture page's listings are the compiler's output, and the recipes for extending it work."""

import re

import numpy as np
import pytest
from helpers import REPOSITORY, import_file

import snodes as sn
from snodes.fields import nodes
from snodes.frontend import ops
from snodes.ir import intrinsics
from snodes.ir.nodes import Task
from snodes.ir.printer import show
from snodes.passes import pipeline


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / "docs" / page).read_text("utf-8"), re.DOTALL)


def plain(text):
    """Without indentation, and without the numbers of values, which any change to the compiler moves."""
    return "\n".join(line.strip() for line in re.sub(r"\b([vp])\d+", r"\1", text).strip().splitlines())


@pytest.fixture
def double(tmp_path, monkeypatch):
    monkeypatch.setenv("SNODES_ARCH", "cpu")
    (tmp_path / "page.py").write_text(*blocks("architecture.md", "python"))
    return lambda: import_file(tmp_path / "page.py").double


def test_the_listings_are_real(double):
    kernel = double()
    written = show(Task(kernel._version((), {}).plan_for.args[0]))
    listings = blocks("architecture.md", "(?:ir|llvm|cpp)")
    for listing, output in zip(listings, [written, *map(kernel.source, ("ir", "llvm", "hip"))], strict=True):
        pattern = ".*".join(map(re.escape, plain(listing).split("\n...\n")))
        assert re.search(pattern, plain(output), re.DOTALL), output


def recipe(*defining, within=None):
    """The names after running the blocks that define these, as if in the module `within`."""
    names = dict(vars(within)) if within else {}
    for text in defining:
        [block] = [each for each in blocks("extending.md", "py") if text in each]
        exec(block, names)
    return names


def test_the_recipe_for_a_kind_of_node(arch):
    flagged = recipe("class Flagged", "def flagged", within=nodes)["flagged"]
    x, node = sn.field(sn.i32), flagged(sn.root.pointer(sn.i, 4), sn.i, 5)
    node.place(x)
    x[3], x[7], x[8] = 1, 2, 0
    sn.deactivate(node, 7)
    cells, values = x.to_coo()
    assert (cells.tolist(), values.tolist(), x[7]) == ([[3], [8]], [1, 0], 0)


def test_the_recipe_for_an_intrinsic(arch, monkeypatch):
    monkeypatch.setitem(intrinsics.INTRINSICS, "exp2", None)  # So that the row is removed afterwards.
    recipe('INTRINSICS["exp2"]', within=intrinsics)
    exp2 = recipe("exp2 = ", within=ops)["exp2"]

    @sn.kernel
    def power(x: sn.f32) -> sn.f32:
        return exp2(x)

    assert power(2.5) == pytest.approx(np.exp2(2.5))


def test_the_recipe_for_a_pass(double, monkeypatch):
    added, share_reads = recipe("def double_by_adding")["double_by_adding"], pipeline.share_reads
    monkeypatch.setattr(pipeline, "share_reads", lambda body: added(share_reads(body)))
    text = double().source("ir")
    assert "f32 = add(" in text and "f32 = mul(" not in text
