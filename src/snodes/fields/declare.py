"""The ways to make a field."""

from __future__ import annotations

import enum
from typing import Any

from snodes.errors import LayoutError, NotOfferedError
from snodes.fields.field import Component, Field
from snodes.fields.nodes import FieldsBuilder, SNode, axes
from snodes.frontend.compound import Compound, MatrixType, Struct, StructType, TupleType, as_type, leaves
from snodes.frontend.matrix import Matrix, Vector, is_sequence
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
    *,
    layout: Layout = Layout.AOS,
) -> Field:
    """A field. With `shape` it is dense, in a tree of its own; without, it waits to be placed.

    `order` lists the axes from the slowest in memory to the fastest, as in "ji".
    """
    element = as_type(dtype)
    if building() or isinstance(element, TupleType):
        raise LayoutError("a field is declared in Python, and holds scalars, vectors, matrices or structs")
    if needs_grad:
        raise NotOfferedError("snodes does not offer autodiff, so `needs_grad` must be false")
    label = f"the field {name!r}" if name else "field"
    result = Field(element, [Component(name or "field", each) for each in leaves(element)], label)
    if shape is None:
        if offset is not None or order is not None:
            raise LayoutError("`offset` and `order` need a `shape`")
        return result
    extents, tree = sizes(shape), FieldsBuilder()
    numbers = axes(*range(len(extents)))
    if order is not None and sorted(order) != sorted("ijklmnop"[: len(extents)]):
        raise LayoutError(f"`order` must name each of the {len(extents)} axes once, which {order!r} does not")
    if offset is not None and not is_sequence(offset):
        offset = [offset] * len(extents)
    for part in [result] if layout is Layout.AOS else map(result._leaf, range(len(result._components))):
        node: SNode = tree
        for group in [numbers] if not order else [[ord(letter) - ord("i")] for letter in order]:
            node = node.dense(group, [extents[axis] for axis in group])
        node.place(part, offset=offset)
    return result


def _matrix_field(n: int, m: int, dtype: Any, shape: Any = None, *more: Any, **named: Any) -> Field:
    """A field of `n` by `m` matrices. The other arguments are those of `field`."""
    return field(MatrixType(n, m, as_type(dtype)), shape, *more, **named)


def _vector_field(n: int, dtype: Any, shape: Any = None, *more: Any, **named: Any) -> Field:
    """A field of vectors with `n` entries. The other arguments are those of `field`."""
    return field(MatrixType(n, None, as_type(dtype)), shape, *more, **named)


def _struct_field(members: dict[str, Any], shape: Any = None, **named: Any) -> Field:
    """A field of structs, from the type of each member. The other arguments are those of `field`."""
    return field(StructType(members), shape, **named)


# The value classes sit below fields, so they learn of them here.
Matrix.field = staticmethod(_matrix_field)
Vector.field = staticmethod(_vector_field)
Struct.field = staticmethod(_struct_field)
Matrix.ndarray = staticmethod(lambda n, m, dtype, shape: Ndarray(MatrixType(n, m, as_type(dtype)), shape))
Vector.ndarray = staticmethod(lambda n, dtype, shape: Ndarray(MatrixType(n, None, as_type(dtype)), shape))
Compound.field, Compound.ndarray = field, lambda kind, shape: Ndarray(kind, shape)
