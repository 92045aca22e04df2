"""A sparse grid in one call."""

import math
from typing import Any

from snodes.errors import LayoutError
from snodes.fields.declare import field
from snodes.fields.field import Field
from snodes.fields.nodes import FieldsBuilder, axes
from snodes.frontend.compound import StructType

__all__ = ["grid", "usage"]


def grid(field_dict: dict[str, Any], shape: tuple[int, ...]) -> Field:
    """A struct field with these members, whose cells are active one by one."""
    cells = field(StructType(field_dict))
    FieldsBuilder().bitmasked(axes(*range(len(shape))), shape).place(cells)
    return cells


def usage(x: Field) -> float:
    """The share of a field's cells that are active."""
    if x.shape is None:
        raise LayoutError("a field below a hash node has no size to compare with; use `active_count()`")
    return x.snode.active_count() / int(math.prod(x.shape))
