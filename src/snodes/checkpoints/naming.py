"""How a checkpoint names the parts of a field, in terms that outlive its layout."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from snodes.fields.field import Field
from snodes.frontend.compound import MatrixType, StructType
from snodes.ir.types import DType
from snodes.layout.level import Level


def _labelled(kind: Any, label: str) -> Iterator[tuple[str, str]]:
    if isinstance(kind, DType):
        yield label, kind.name
    elif isinstance(kind, MatrixType):
        yield from ((f"{label}{list(at)}", kind.dtype.name) for at in np.ndindex(kind.shape))
    else:
        assert isinstance(kind, StructType)
        for name, member in zip(kind.members, kind.parts(), strict=True):
            yield from _labelled(member, f"{label}.{name}")


def describe(field: Field) -> dict[str, Any]:
    """The rank, and the type of each scalar and any background under a label such as `.velocity[1]`."""
    rank, scalars = len(field._places()[0].shift), dict(_labelled(field._declared, ""))
    texts = zip(scalars, map(repr, field._backgrounds()), strict=True)
    return {
        "rank": rank,
        "scalars": scalars,
        "backgrounds": {a: b for a, b in texts if b not in ("0", "0.0")},
    }


def upper_levels(field: Field) -> Iterator[tuple[list[Any], Level]]:
    """The sparse levels whose activity the field's own cells do not imply, each under a key.

    The key is the field's offset, a cell's extent along each axis or 0 for all of it, and a count of
    the levels above that have the same.
    """
    for place in {place.level: place for place in field._places()}.values():
        nodes = [level for level in place.level.path if level.sparse and level.starts_node]
        seen: list[list[int]] = []
        for level in nodes[:-1]:
            extents = [
                place.level.span(axis) // level.span(axis) if axis in level.axes else 0
                for axis in place.level.axes
            ]
            yield [list(place.shift), extents, seen.count(extents)], level
            seen.append(extents)
