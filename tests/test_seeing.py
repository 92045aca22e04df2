"""Printing a tree, and plotting a field."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import every_grid
from matplotlib.figure import Figure

import snodes as sn

pytestmark = pytest.mark.usefixtures("arch")


def table(node):
    return [re.split(r"  +", line.strip()) for line in str(node).splitlines()[1:]]


def drawn(field, *given, **options):
    """The picture's values by cell, and each level's boxes."""
    ax = sn.plot(field, *given, ax=Figure().subplots(), **options)
    ax.figure.draw_without_rendering()
    values = {}
    for image in ax.images:
        pixels, (i, _, j, _) = image.get_array().T, image.get_extent()
        values = {(i + a, j + b): pixels[a, b] for a, b in np.argwhere(~np.ma.getmaskarray(pixels)).tolist()}
    boxes = {
        each.get_label(): sorted((*line[0], *line[2]) for line in each.get_segments())
        for each in ax.collections
    }
    return values, boxes, ax


def test_a_tree_shows_its_shapes_sizes_and_activity():
    mass, flow, ids = sn.field(sn.f32, name="mass"), sn.Vector.field(2, sn.f64, name="flow"), sn.field(sn.i32)
    block = sn.root.pointer(sn.ij, (4, 5))
    block.dense(sn.ij, 8).place(mass)
    block.bitmasked(sn.ij, 2).place(flow)
    block.dynamic(sn.k, 64, 8).place(ids)
    assert [row[3] for row in table(block) if len(row) > 1] == ["0"] * 4
    block.dense(sn.i, 1)  # Printing has not sealed the tree.
    mass[0, 0], flow[7, 9] = 1, (1, 1)
    ids[0, 0, 9] = 3
    assert table(block)[:7] == [
        ["pointer(ij, (4, 5))", "4 x 5", "368", "2", "2", "10%"],
        ["dense(ij, 8)", "32 x 40", "256", "2", "128", "10%"],
        ["mass: f32"],
        ["bitmasked(ij, 2)", "8 x 10", "68", "2", "1", "1.25%"],
        ["flow: 2 x f64"],
        ["dynamic(k, 64)", "4 x 5 x 64", "32", "2", "10", "0.781%"],
        ["field: i32"],
    ]
    block.deactivate_all()
    assert table(block)[0][3:] == ["0", "0", "0%"]


def test_the_root_shows_every_tree_and_a_notebook_shows_the_same():
    x, single = sn.field(sn.i8), sn.field(sn.f32, shape=())
    block = sn.root.hash(sn.ij)
    block.place(x)
    x[-5, 10**6] = 1
    assert table(block)[0] == ["hash(ij)", "any x any", "8", "1", "1"]
    assert re.search(r"(?s)dense\(\).*hash\(ij\)", str(sn.root))
    shown = []
    block._repr_pretty_(SimpleNamespace(text=shown.append), False)
    assert shown == [str(block)] and "f32" in str(single.snode)
    sn.reset()
    assert "hash" in str(block) and "no nodes" in str(sn.root)


@every_grid
def test_a_plot_shows_the_active_cells_alone(grid):
    x = sn.field(sn.i32)
    grid().place(x, offset=(-12, 0))
    assert drawn(x)[0] == {}
    x[-3, 5], x[8, 20] = 4, -2
    coords, values = x.to_coo()
    assert drawn(x)[0] == dict(zip(map(tuple, coords.tolist()), values, strict=True))


def test_each_levels_blocks_are_outlined_in_a_slice():
    x = sn.Vector.field(2, sn.f32)
    sn.root.hash(sn.ijk).pointer(sn.ijk, 4).dense(sn.ijk, (2, 3, 4)).place(x, offset=(1, 0, 0))
    x[-1, 4, 5], x[1, 4, 6], x[30, 30, 30] = (3, 4), (1, 0), (1, 1)
    values, boxes, ax = drawn(x, 5)
    assert values[-1, 4] == 5 and len(values) == 12 and ax.get_title() == "k = 5"
    assert boxes == {
        "hash(ijk)": [(-7, 0, 1, 12), (1, 0, 9, 12)],
        "pointer(ijk, 4)": [(-1, 3, 1, 6), (1, 3, 3, 6)],
    }
    assert drawn(x, 30, axis=0)[1]["pointer(ijk, 4)"] == [(30, 28, 33, 32)]
    assert drawn(x)[2].get_title() == "k = 6"


def test_cells_far_apart_fit_one_picture():
    x = sn.field(sn.f32)
    sn.root.hash(sn.ij).dense(sn.ij, 2).place(x)
    x[-(10**9), 0], x[10**9, 10**9] = -7, 3
    assert sorted(drawn(x)[0].values()) == [-7, 3]


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [
        (8, {}, "2D"),
        ((4, 4), {"at": 1}, "3D"),
        ((4, 4, 4), {"at": 4}, "outside"),
        ((4, 4, 4), {"axis": 3}, "axis"),
    ],
)
def test_what_cannot_be_drawn_says_why(shape, options, cause):
    with pytest.raises(sn.ArgumentError, match=cause):
        sn.plot(sn.field(sn.f32, shape=shape), **options)
