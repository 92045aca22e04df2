"""Volumes from files, and to them."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import snodes as sn
from snodes.errors import ArgumentError
from snodes.io import files
from snodes.ir.small import from_numpy
from snodes.volumes.formats import nvdb_reader, nvdb_writer, vdb_reader, vdb_writer
from snodes.volumes.formats.contents import KINDS, Contents, Damaged, Tree, Unheld
from snodes.volumes.formats.vdb_headers import MAGIC
from snodes.volumes.grids import Grid
from snodes.volumes.volume import Volume

_READERS = {MAGIC: vdb_reader.read, **{b"NanoVDB%d" % n: nvdb_reader.read for n in range(3)}}
WRITERS = {".vdb": vdb_writer.write, ".nvdb": nvdb_writer.write}


def _on_device(tree: Tree) -> Grid:
    dtype: Any = from_numpy(tree.palette.dtype)
    element = sn.types.vector(tree.palette.shape[1], dtype) if tree.palette.ndim > 1 else dtype
    grid = Grid(tree.outline, element, tree.palette, tree.palette_active)
    grid.arrays.values.from_numpy(tree.values)
    grid.arrays.active.from_numpy(tree.active.view(np.uint8))
    return grid


def _on_host(grid: Grid, was_mask: bool) -> Tree:
    values, active = grid.arrays.values.to_numpy(), grid.arrays.active.to_numpy().view(bool)
    is_mask = was_mask and np.array_equal(values, active)
    return Tree(grid.outline, values, active, grid.palette, grid.palette_active, is_mask)


def read(path: str | os.PathLike[str]) -> list[Volume]:
    """The grids of a .vdb or a .nvdb file, in its order. It passes over one of points, with a warning."""
    passed: list[tuple[str, Unheld]] = []
    with open(path, "rb") as file:
        if (reader := _READERS.get(start := file.read(len(MAGIC)))) is None:
            raise ArgumentError(f"{path}: {'it is not a .vdb or a .nvdb file' if start else 'it is empty'}")
        file.seek(0)
        try:
            with np.errstate(all="ignore"):
                grids, metadata = reader(memoryview(file.read()), lambda *why: passed.append(why))
        except (Damaged, ArgumentError) as error:
            raise ArgumentError(f"{path}: {error}") from None
    for name, reason in passed:
        warnings.warn(f"{path}: {name!r} is passed over, because {reason}", stacklevel=2)
    volumes, made = [], {tree: _on_device(tree) for tree in dict.fromkeys(each.tree for each in grids)}
    for each in grids:
        volumes.append(volume := Volume(made[each.tree], each.transform, each.name, each.kind))
        volume.metadata, volume.file_metadata, volume._is_mask = (
            each.metadata,
            dict(metadata),
            each.tree.is_mask,
        )
    return volumes


def write(path: str | os.PathLike[str], *volumes: Volume) -> None:
    """Writes a .vdb or a .nvdb file, and warns of what it cannot hold. An old one stays until it is whole."""
    if (writer := WRITERS.get(Path(path).suffix.lower())) is None:
        raise ArgumentError(f"a file of volumes ends in .vdb or .nvdb, unlike {os.fspath(path)!r}")
    trees, grids, losses = dict[Grid, Tree](), [], list[str]()
    for each in volumes:
        if not (isinstance(each, Volume) and isinstance(each.name, str) and each.kind in KINDS):
            raise ArgumentError(
                f"expected volumes, each an argument, with a name and a kind from {KINDS}, not {each!r:.80}"
            )
        if (grid := each._grid) not in trees:
            trees[grid] = _on_host(grid, each._is_mask)
        grids.append(Contents(each.name, each.kind, each._transform, trees[grid], each.metadata))
    with np.errstate(all="ignore"):
        parts = writer(
            grids, {key: x for each in volumes for key, x in each.file_metadata.items()}, losses.append
        )
    for loss in losses:
        warnings.warn(f"{path}: {loss}", stacklevel=2)
    files.replace(path, *parts)
