"""Writes a checkpoint."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from snodes.checkpoints import naming
from snodes.checkpoints.container import PIECE_BYTES, Array, Index, PathLike, append_pieces, finish, replacing
from snodes.errors import ArgumentError
from snodes.fields.bricks import Bricks, Packer, groups_of
from snodes.fields.field import Field
from snodes.ir.small import from_numpy
from snodes.layout.packing import exact
from snodes.runtime.ndarray import Ndarray, clean
from snodes.runtime.session import LOCK, sync


def _plain(name: str, given: Any) -> Any:
    """The value as JSON will give it back."""

    def convert(x: Any) -> Any:
        if isinstance(x, np.generic) and x.dtype.kind in "biufU" and not isinstance(x.item(), np.generic):
            return x.item()
        raise TypeError(f"it holds a {type(x).__name__}")

    def check_keys(x: Any) -> None:
        if isinstance(x, dict) and not all(isinstance(key, str) for key in x):
            raise TypeError("a dict's keys must be text")
        for part in x.values() if isinstance(x, dict) else x if isinstance(x, list | tuple) else ():
            check_keys(part)

    try:
        check_keys(given)
        return json.loads(json.dumps(given, default=convert))
    except (TypeError, ValueError, RecursionError) as error:
        raise ArgumentError(
            f"cannot save `{name}`: {error}. A checkpoint takes fields, arrays, numbers, text, and lists and "
            "dicts of numbers and text"
        ) from None


class Contents:
    """What is to be saved. Making it checks that all of it can be.

    `owns` picks bricks by their corners, and then none straddles a multiple of `within`.
    """

    def __init__(
        self, named: Mapping[str, Any], owns: Callable[[Array], Array] | None = None, within: int = 0
    ) -> None:
        self._owns, self._within = owns, within if owns else 0
        self.fields: dict[str, Field] = {}
        self._arrays: dict[str, Array] = {}
        self.index: Index = {"values": {}, "arrays": {}, "fields": {}, "pieces": []}
        for name, given in named.items():
            if isinstance(given, Field):
                self.fields[name], self.index["fields"][name] = given, naming.describe(given)
            elif isinstance(given, Ndarray | np.ndarray):
                array = given._download() if isinstance(given, Ndarray) else given
                if (dtype := from_numpy(array.dtype)) is None:
                    raise ArgumentError(f"cannot save `{name}`: snodes has no type for {array.dtype}")
                self._arrays[name] = clean(array, dtype)
                self.index["arrays"][name] = {"dtype": dtype.name, "shape": list(array.shape)}
            else:
                self.index["values"][name] = _plain(name, given)
        sync()

    def write(self, file: BinaryIO) -> Index:
        """Appends the pieces, and gives the index."""
        self.index["pieces"] += append_pieces(file, self._all_pieces())
        return self.index

    def _all_pieces(self) -> Iterator[tuple[Index, list[Array]]]:
        for name, array in self._arrays.items():
            flat, step = array.reshape(-1), PIECE_BYTES // array.itemsize
            for part in (flat[start : start + step] for start in range(0, flat.size, step)):
                yield {"name": name, "entries": part.size}, [part]
        for name, field in self.fields.items():
            for entry, bricks in self._pieces(field):
                entry |= {"name": name, "offset": bricks.offset, "extents": bricks.extents}
                entry |= {"bricks": len(bricks.numbers), "cells": len(bricks.values)}
                values = np.packbits(bricks.values, bitorder="little") if "bits" in entry else bricks.values
                yield entry, [bricks.numbers, *([] if bricks.masks is None else [bricks.masks]), values]

    def _pieces(self, field: Field) -> Iterator[tuple[Index, Bricks]]:
        places, labels = field._places(), list(naming.describe(field)["scalars"])
        for group in groups_of(places):
            first = places[group[0]]
            packer = Packer(
                field._routines, first.level, first.shift, [places[n] for n in group], self._within
            )
            numbers, are_bits = packer.live(), all(exact(places[n]).kind.high == 1 for n in group)
            if self._owns:
                numbers = numbers[self._owns(packer.corners(numbers))]
            for bricks in _in_pieces(packer, numbers, len(group) * packer.dtype.size):
                yield {"scalars": [labels[n] for n in group]} | ({"bits": 1} if are_bits else {}), bricks
        for key, level in () if self._owns else naming.upper_levels(field):
            packer = Packer(field._routines, level, [0] * len(level.axes), [])
            for bricks in _in_pieces(packer, packer.live(), 1):
                yield {"level": key}, bricks


def _in_pieces(packer: Packer, numbers: Array, cell_bytes: int) -> Iterator[Bricks]:
    """Each piece reuses the memory of the last but one."""
    brick_bytes = math.prod(packer.extents) * cell_bytes
    step = max(PIECE_BYTES // brick_bytes, 1)
    room, other = np.empty((2, min(step, len(numbers)) * brick_bytes), np.uint8)
    for start in range(0, len(numbers), step):
        if len((bricks := packer.pack(numbers[start : start + step], room=room)).numbers):
            yield bricks
            room, other = other, room


def save(path: PathLike, /, **fields: Any) -> None:
    """Writes the fields' active cells to one file, which replaces any old one only once it is whole.

    Arrays, numbers, text, and lists and dicts of numbers and text can be saved beside them.
    """
    with LOCK:
        contents = Contents(fields)
        with replacing(path) as file:
            finish(file, contents.write(file))
