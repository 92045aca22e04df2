"""Draws a field with the outlines of its blocks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from snodes.errors import ArgumentError
from snodes.extras import optional
from snodes.fields import coo
from snodes.fields.field import Field
from snodes.fields.scopes import python_indices
from snodes.fields.summary import label
from snodes.fields.transfer import Array, limits
from snodes.frontend.compound import StructType
from snodes.ir.values import Value
from snodes.layout.domains import Cells
from snodes.layout.level import Level
from snodes.runtime.session import LOCK

_MOST_PIXELS = 2048
_COLOURS = ("#d62728", "#ff9f1c", "#2ca02c", "#9467bd", "#8c564b")


def _blocks(field: Field, level: Level) -> tuple[Array, Array]:
    """The first index in each of the level's active cells, and how far a cell reaches along each axis."""
    place = field._places()[0]

    @contextmanager
    def each_cell() -> Iterator[Sequence[Value]]:
        with Cells(level).parallel() as cell:
            yield cell

    found = coo.list_rows(field, ("blocks", level), len(level.axes), [each_cell]).to_numpy()
    extent = np.array([
        place.level.span(axis) // level.span(axis) if axis in level.axes else high
        for axis, (_, high) in place.level.bounds.items()
    ])  # fmt: skip
    corners = np.zeros((len(found), len(extent)), np.int64)
    corners[:, [place.level.axes.index(axis) for axis in level.axes]] = found
    return corners * extent + place.shift, extent


def _fullest_slice(field: Field, axis: int) -> int:
    level, (low, high) = field._places()[0].level, limits(field)
    sparse = [each for each in level.path if each.sparse and each.starts_node]
    corners, extent = _blocks(field, sparse[-1]) if sparse else (np.empty(0), np.empty(0))
    if not len(corners):
        return (low[axis] + high[axis]) // 2
    starts, counts = np.unique(corners[:, axis], return_counts=True)
    fullest = starts[counts == counts.max()]
    return int(fullest[len(fullest) // 2] + extent[axis] // 2)


def _draw_values(ax: Any, cells: Array, values: Array) -> None:
    """Where several cells share a pixel, it shows the largest in size."""
    low, span = cells.min(axis=0), np.ptp(cells, axis=0) + 1
    step = -(-span // _MOST_PIXELS)
    image, order = np.full(-(-span // step), np.nan), np.argsort(np.abs(values), kind="stable")
    image[tuple(((cells[order] - low) // step).T)] = values[order]
    high = low + step * image.shape
    shown = ax.imshow(
        image.T, origin="lower", extent=(low[0], high[0], low[1], high[1]), interpolation="nearest"
    )
    ax.figure.colorbar(shown, ax=ax, shrink=0.8)


def plot(field: Field, at: int | None = None, *, axis: int = 2, ax: Any = None) -> Any:
    """Draws a 2D field, or the slice of a 3D one at the index `at` along `axis`, on Matplotlib axes.

    Inactive cells are blank, each level's blocks are outlined, and vectors and matrices show their norm.
    By default it takes the slice with the most blocks, in a new figure. It gives the axes.
    """
    if not isinstance(field, Field) or isinstance(field._type, StructType):
        raise ArgumentError(f"`plot` takes a field of scalars, vectors or matrices, not {field!r}")
    low, high = limits(field)
    if len(low) not in (2, 3) or axis not in (0, 1, 2) or (len(low) == 2 and (at is not None or axis != 2)):
        raise ArgumentError("`plot` takes a 2D field, or a 3D one with `axis` 0, 1 or 2 and an index `at`")
    across, leaf = [n for n in range(3) if n != axis], field._places()[0].level
    with LOCK:
        if len(low) == 3:
            at = _fullest_slice(field, axis) if at is None else python_indices([at])[0]
            if not low[axis] <= at < high[axis]:
                raise ArgumentError(f"the slice {at} is outside the field, from {low[axis]} to {high[axis]}")
        rows = coo.list_cells(field, None if at is None else (axis, at))
        cells, values = rows.to_numpy().astype(np.int64), coo.gather(field, rows).to_numpy().astype(float)
        levels = [each for each in leaf.path[:-1] if each.starts_node and each.head is not leaf.head]
        blocks = {level: _blocks(field, level) for level in levels}
    ax = ax or optional("matplotlib.pyplot", "matplotlib").subplots(layout="constrained")[1]
    if len(cells):
        sizes = values if values.ndim == 1 else np.linalg.norm(values.reshape(len(values), -1), axis=1)
        _draw_values(ax, cells[:, across], sizes)
    collection = optional("matplotlib.collections", "matplotlib").LineCollection
    for depth, (level, (corners, extent)) in enumerate(blocks.items()):
        if at is not None:
            corners = corners[(corners[:, axis] <= at) & (at < corners[:, axis] + extent[axis])]
        around = corners[:, None, across] + extent[across] * np.array(
            [(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]
        )
        style = {"color": _COLOURS[depth % len(_COLOURS)], "linewidth": 1.6 / (1 + depth) ** 1.5}
        ax.add_collection(collection(around, label=label(level), zorder=3 - depth / 100, **style))
    if blocks:
        ax.legend(loc="upper right", fontsize="small")
    ax.use_sticky_edges = False
    ax.autoscale_view()
    ax.set(xlabel="ijk"[across[0]], ylabel="ijk"[across[1]], aspect="equal")
    ax.set_title("" if at is None else f"{'ijk'[axis]} = {at}")
    return ax
