"""Reads a checkpoint. No field changes until all of it has been checked."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from snodes.checkpoints import naming
from snodes.checkpoints.container import Array, Container, Index, PathLike
from snodes.errors import ArgumentError
from snodes.fields import topology
from snodes.fields.bricks import MOST_CELLS, Bricks, Packer
from snodes.fields.field import Field
from snodes.fields.transfer import erase
from snodes.ir.small import ARRAY_TYPES, widened
from snodes.ir.types import i32
from snodes.layout.domains import Cells
from snodes.layout.level import Level
from snodes.layout.packing import carrier, exact
from snodes.layout.storage import Place
from snodes.parallel.bits import ones
from snodes.runtime.interrupts import uninterrupted
from snodes.runtime.ndarray import Ndarray
from snodes.runtime.session import LOCK, sync

_DTYPES = {dtype.name: dtype for dtype in ARRAY_TYPES}
_CHECKING_THREADS = 4


def _erase_everywhere(level: Level, places: list[Place]) -> None:
    with Cells(level).parallel() as cell:
        erase(places, cell)


class Loader:
    """Making one checks the file against the targets. Several processes may each do a `part`."""

    def __init__(self, path: PathLike, targets: Mapping[str, Any], part: int = 0, parts: int = 1) -> None:
        self._part, self._parts = part, parts
        for name, target in targets.items():
            if not isinstance(target, Field | Ndarray):
                raise ArgumentError(f"`{name}` must be a field or an ndarray; `load` returns other values")
        self._fields = {name: x for name, x in targets.items() if isinstance(x, Field)}
        self._ndarrays = {name: x for name, x in targets.items() if isinstance(x, Ndarray)}
        wanted = {name: naming.describe(field) for name, field in self._fields.items()}
        self._file = file = Container(path)
        self._bricks: list[tuple[Packer, Bricks]] = []
        self._covered: dict[Place, int] = {}
        with file.parsing():
            self._values = dict(file.index["values"])
            self._arrays = {name: self._array(name, entry) for name, entry in file.index["arrays"].items()}
            for name, description in wanted.items():
                self._check_field(name, description)
            for name, target in self._ndarrays.items():
                self._check_ndarray(name, target)
            pieces = [x for x in file.index["pieces"] if x["name"] in wanted or x["name"] in self._arrays]
            with ThreadPoolExecutor(_CHECKING_THREADS) as threads:
                own = pieces[part::parts]
                for piece, is_intact in zip(own, threads.map(file.is_intact, own), strict=True):
                    file.require(is_intact, f"the data of `{piece['name']}` fails its checksum")
            for piece in pieces:
                if piece["name"] in wanted:
                    self._take(piece, wanted[piece["name"]]["scalars"])

    def _entry(self, kind: str, name: str) -> Index:
        if name not in (entries := self._file.index[f"{kind}s"]):
            raise self._file.error(
                f"it has no {kind} `{name}`; its {kind}s are {', '.join(entries) or 'none'}"
            )
        return dict(entries[name])

    def _check_field(self, name: str, wanted: Index) -> None:
        saved = self._entry("field", name)
        if saved["rank"] != wanted["rank"]:
            raise self._file.error(
                f"`{name}` has rank {saved['rank']}, and the field has rank {wanted['rank']}"
            )
        for label in {**wanted["scalars"], **saved["scalars"]}:
            theirs, ours = (each["scalars"].get(label, "absent") for each in (saved, wanted))
            if theirs != ours:
                raise self._file.error(
                    f"the dtype of `{name}{label}` is {theirs}, and in the field it is {ours}"
                )
            theirs, ours = (each.get("backgrounds", {}).get(label, "0") for each in (saved, wanted))
            if theirs != ours:
                text = f"the background of `{name}{label}` is {theirs}, and in the field it is {ours}"
                if "backgrounds" in saved:
                    raise self._file.error(text)
                warnings.warn(f"this checkpoint is older than backgrounds: {text}", stacklevel=4)

    def _check_ndarray(self, name: str, target: Ndarray) -> None:
        saved, shape = self._entry("array", name), [*target.shape, *target.element_shape]
        if (saved["dtype"], saved["shape"]) != (target.dtype.name, shape):
            raise self._file.error(
                f"`{name}` is {saved['dtype']} of shape {saved['shape']}, not {target.dtype} of shape {shape}"
            )

    def _array(self, name: str, entry: Index) -> tuple[tuple[int, ...], list[Array]]:
        """Its shape, and its entries in parts."""
        dtype, shape = _DTYPES[entry["dtype"]].numpy, tuple(entry["shape"])
        pieces = (piece for piece in self._file.index["pieces"] if piece["name"] == name)
        parts = [np.empty(0, dtype), *(self._file.arrays(x, [([x["entries"]], dtype)])[0] for x in pieces)]
        held = sum(map(len, parts))
        self._file.require(
            math.prod(shape) == held, f"`{name}` claims the shape {shape}, but has {held:,} entries"
        )
        np.broadcast_to(0, shape)
        return shape, parts

    def _take(self, piece: Index, scalars: dict[str, str]) -> None:
        field, places = self._fields[piece["name"]], []
        if "level" in piece:  # Another layout may have no such level.
            levels = [level for key, level in naming.upper_levels(field) if key == piece["level"]]
        else:
            places = [field._places()[list(scalars).index(label)] for label in piece["scalars"]]
            self._file.require(len({carrier(exact(x)) for x in places}) == 1, "a piece mixes types")
            levels = [places[0].level]
        for level in dict.fromkeys(levels):
            offset = places[0].shift if places else (0,) * len(level.axes)
            bricks = self._read(piece, len(offset), places)
            low, high = (
                [limits[end] + by for limits, by in zip(level.bounds.values(), offset, strict=True)]
                for end in (0, 1)
            )
            if outside := bricks.first_outside(low, high):
                what = "the cell" if places else "an active block numbered"
                raise self._file.error(
                    f"`{piece['name']}` has {what} {outside}, which is outside {low} to {high}"
                )
            self._bricks.append((Packer(field._routines, level, offset, places), bricks))
        for place in places:
            self._covered[place] = self._covered.get(place, 0) + piece["cells"]

    def _read(self, piece: Index, rank: int, places: list[Place]) -> Bricks:
        offset, extents, count, cells = (piece[key] for key in ("offset", "extents", "bricks", "cells"))
        self._file.require(
            len(offset) == len(extents) == rank
            and all(type(x) is int and i32.low <= x <= i32.high for x in (*offset, *extents))
            and min(extents, default=1) > 0
            and math.prod(extents) <= MOST_CELLS
            and count * math.prod(extents) <= i32.high,
            "a piece's bricks are not valid",
        )
        size, dtype = math.prod(extents), carrier(exact(places[0])).numpy if places else np.uint8
        mask = [([count, -(-size // 32)], np.uint32)] * (cells != count * size)
        rows = (
            ([-(-cells * len(places) // 8)], np.uint8) if "bits" in piece else ([cells, len(places)], dtype)
        )
        numbers, *masks, values = self._file.arrays(piece, [([count, rank], np.int32), *mask, rows])
        if "bits" in piece:
            values = np.unpackbits(values, count=cells * len(places), bitorder="little").reshape(
                cells, len(places)
            )
        for words in masks:
            spare = size % 32 and (words[:, -1] >> size % 32).any()
            self._file.require(not spare and ones(words).sum() == cells, "a mask does not match its cells")
        return Bricks(tuple(offset), tuple(extents), numbers, masks[0] if masks else None, values)

    @property
    def bricks(self) -> list[Bricks]:
        """Those that hold values."""
        return [bricks for _, bricks in self._bricks if bricks.values.size]

    def _empty_fields(self, is_whole: bool) -> None:
        """A node that also holds other fields keeps its activity."""
        loaded = {place for field in self._fields.values() for place in field._places()}
        cleared: set[Level] = set()
        stale: dict[Level, tuple[Field, list[Place]]] = {}
        for field in self._fields.values():
            for place in field._places():
                for level in place.level.path:
                    is_free = level.sparse and level.starts_node and level not in cleared
                    if is_free and loaded.issuperset(p for each in level.below() for p in each.places):
                        topology.clear(level)
                        cleared.update(level.below())
                is_overwritten = is_whole and self._covered.get(place) == place.level.most_cells
                if place.level not in cleared and (place.packed_into or not is_overwritten):
                    stale.setdefault(place.level, (field, []))[1].append(place)
        for level, (field, places) in stale.items():
            field._routines.run(("erase", *places), partial(_erase_everywhere, level, places))

    def fill(self, share: Callable[[Bricks], Bricks] | None = None) -> None:
        """`share` gives the part of some bricks that is wanted."""
        sync()
        with uninterrupted:
            self._empty_fields(is_whole=share is None)
            for packer, bricks in self._bricks:
                if share is None or bricks.values.size:
                    packer.unpack(share(bricks) if share else bricks)
            for name, target in self._ndarrays.items():
                target.from_numpy(self._rows(name))
        sync()

    def _rows(self, name: str) -> Array:
        shape, pieces = self._arrays[name]
        rows, width = (shape or (1,))[0], math.prod(shape[1:])
        first, stop = (rows * n // self._parts for n in (self._part, self._part + 1)) if shape else (0, 1)
        starts = itertools.accumulate(map(len, pieces), initial=0)
        wanted = [
            x[max(first * width - at, 0) : max(stop * width - at, 0)]
            for x, at in zip(pieces, starts, strict=False)
        ]
        return np.concatenate(wanted).reshape((stop - first, *shape[1:]) if shape else ())

    def others(self) -> dict[str, Any]:
        """The plain values, and this part of the rows of each array that has no target."""
        names = (name for name in self._arrays if name not in self._ndarrays)
        return self._values | {name: widened(self._rows(name)) for name in names}


def load(path: PathLike, /, **fields: Field | Ndarray) -> dict[str, Any]:
    """Gives each field the values and the activity that were saved under its name, in any layout.

    Returns the file's arrays and plain values. If it raises `CheckpointError`, no field has changed.
    """
    with LOCK:
        loader = Loader(path, fields)
        loader.fill()
        return loader.others()
