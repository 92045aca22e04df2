"""The sample files, and the figures that their answers are given in."""

import json
import warnings
import zlib

import numpy as np
from helpers import REPOSITORY

from snodes import volumes
from snodes.volumes.files import _on_host

FOLDER = REPOSITORY.parent / "shared" / "volumes"
ANSWERS = {
    path.parent / name: grids
    for path in sorted(FOLDER.glob("*/answers.json"))
    for name, grids in json.loads(path.read_text("utf-8")).items()
}


def quietly(function, *arguments):
    with warnings.catch_warnings(action="ignore"):
        return function(*arguments)


def crcs(volume):
    tree, leaves = _on_host(volume._grid, False), 0
    for parts in zip(tree.outline.leaves.astype("i4"), tree.active, tree.values, strict=True):
        leaves = zlib.crc32(b"".join(part.tobytes() for part in parts), leaves)
    tiles = (
        zlib.crc32(
            np.array([*origin, span], "i4").tobytes()
            + tree.palette_active[n].tobytes()
            + tree.palette[n].tobytes()
        )
        for origin, span, n in zip(*tree.outline.tiles(), strict=True)
    )
    return {"leaf_crc": leaves, "tile_crc": sum(tiles) % 2**32, "leaves": len(tree.values)}


def figures(volume):
    def listed(x):
        return None if x is None else np.ravel(list(x) if hasattr(x, "entries") else x).astype(float).tolist()

    return {
        "name": volume.name,
        "active_voxels": volume.active_count(),
        "bbox": volume.bounds() and [list(corner) for corner in volume.bounds()],
        "world_of_0_0_0": volume.to_world([0, 0, 0]).tolist(),
        "world_of_3_5_7": volume.to_world([3, 5, 7]).tolist(),
        "background": listed(volume.background),
        **{name: listed(getattr(volume, name)()) for name in ("min", "max", "sum")},
        **crcs(volume),
    }


def through(path, *given):
    quietly(volumes.write, path, *given)
    return volumes.read(path)
