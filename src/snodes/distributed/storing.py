"""One checkpoint for all ranks, on a file system that they share."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from snodes.checkpoints.container import Index, PathLike, finish, replacing
from snodes.checkpoints.loading import Loader
from snodes.checkpoints.saving import Contents
from snodes.distributed import grids
from snodes.distributed.curve import Curve
from snodes.errors import ArgumentError
from snodes.fields.bricks import Bricks


def _joined(indexes: list[Index]) -> Index:
    def outline(index: Index) -> Any:
        rows = {name: (x["dtype"], x["shape"][1:], not x["shape"]) for name, x in index["arrays"].items()}
        return index["fields"], rows

    whole, *others = indexes
    for rank, index in enumerate(others, 1):
        if outline(index) != outline(whole):
            raise ArgumentError(f"rank {rank} saves other names, types or shapes than rank 0")
        for name, entry in whole["arrays"].items():
            if not entry["shape"]:
                raise ArgumentError(f"`{name}` has no axis to be joined along; save it as a number")
            entry["shape"][0] += index["arrays"][name]["shape"][0]
        whole["pieces"] += index["pieces"]
    return whole


def save(curve: Curve, path: PathLike, named: Mapping[str, Any]) -> None:
    """The ranks append in turn, so that no file system has to merge writes."""
    network = curve.network
    with ExitStack() as stack:
        with network.together():
            contents = Contents(named, curve.is_own if network.size > 1 else None, curve.block)
            grids.check(curve, list(contents.fields.values()))
            if network.rank == 0:
                file = stack.enter_context(replacing(path))
                file.flush()
        name = network.exchange(dict.fromkeys(range(network.size), file.name) if network.rank == 0 else {})[0]
        for turn in range(network.size):
            with network.together():
                if turn == network.rank:
                    with open(name, "r+b") as own:
                        own.seek(0, os.SEEK_END)
                        contents.write(own)
                        own.flush()
                        os.fsync(own.fileno())
        indexes = list(network.exchange({0: contents.index}).values())
        with network.together():
            if network.rank == 0:
                with open(name, "r+b") as own:
                    finish(own, _joined(indexes))
                stack.close()


def load(curve: Curve, path: PathLike, fields: Mapping[str, Any]) -> dict[str, Any]:
    network = curve.network
    with network.together():
        grid = grids.Grid(curve, list(fields.values()))
        loader = Loader(path, fields, network.rank, network.size)
    if network.size == 1:
        loader.fill()
    elif fields:
        share = [bricks.select(slice(network.rank, None, network.size)) for bricks in loader.bricks]
        cells = np.concatenate([np.empty((0, curve.dimensions), np.int64), *(x.corners() for x in share)])
        curve.cut(
            curve.balanced(cells, np.concatenate([np.empty(0, np.int64), *(x.counts() for x in share)]))
        )

        def touching_own(bricks: Bricks) -> Bricks:
            low = bricks.corners()
            first, last = curve.owners(low), curve.owners(low + bricks.extents - 1)
            return bricks.select((first <= network.rank) & (network.rank <= last))

        loader.fill(touching_own)
        grid.drop_ghosts()
    return loader.others()
