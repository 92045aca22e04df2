"""The ways to make a field."""

from __future__ import annotations

import enum
from typing import Any

from snodes.errors import KernelSyntaxError, LayoutError
from snodes.fields.backgrounds import scalar_backgrounds
from snodes.fields.derivatives import derivative
from snodes.fields.field import Field
from snodes.fields.nodes import Component, FieldsBuilder, SNode, axes
from snodes.frontend.compound import MatrixType, TupleType, as_type, leaves
from snodes.frontend.declaring import Declaring, Makers
from snodes.frontend.matrix import is_sequence
from snodes.ir.builder import building
from snodes.runtime.ndarray import Ndarray, sizes


class Layout(enum.Enum):
    """Whether `shape=` interleaves a field's components, or keeps each in an array of its own."""

    AOS = 1
    SOA = 2


def field(
    dtype: Any,
    shape: Any = None,
    order: str | None = None,
    name: str = "",
    offset: Any = None,
    needs_grad: bool = False,
    needs_dual: bool = False,
    layout: Layout = Layout.AOS,
    *,
    background: Any = 0,
) -> Field:
    """A field. With `shape` it is dense, in a tree of its own; without, it waits to be placed.

    `order` lists the axes from the slowest in memory to the fastest, as in "ji". The `background`
    is what a cell reads as until it is written, and what an inactive one does.
    `needs_grad` asks tapes for its gradient even if they only read it.
    """
    element = as_type(dtype)
    if building() or isinstance(element, TupleType):
        raise LayoutError("a field is declared in Python, and holds scalars, vectors, matrices or structs")
    label = f"the field {name!r}" if name else "field"
    scalars = zip(leaves(element), scalar_backgrounds(element, background), strict=True)
    result = Field(element, [Component(name or "field", *each) for each in scalars], label)
    if needs_grad:
        derivative(result, "grad")
    if shape is None:
        if offset is not None or order is not None:
            raise LayoutError("`offset` and `order` need a `shape`")._also(KernelSyntaxError)
        return result
    extents, tree = sizes(shape), FieldsBuilder()
    numbers = axes(*range(len(extents)))
    if order is not None and sorted(order) != sorted("ijklmnop"[: len(extents)]):
        raise LayoutError(
            f"`order` must name each of the {len(extents)} axes once, which {order!r} does not"
        )._also(KernelSyntaxError)
    if offset is not None and not is_sequence(offset):
        offset = [offset] * len(extents)
    for part in [result] if layout is Layout.AOS else map(result._leaf, range(len(result._components))):
        node: SNode = tree
        for group in [numbers] if not order else [[ord(letter) - ord("i")] for letter in order]:
            node = node.dense(group, [extents[axis] for axis in group])
        node.place(part, offset=offset)
    return result


Declaring.makers = Makers(field, Ndarray, lambda n, m, dtype: MatrixType(n, m, as_type(dtype)))
