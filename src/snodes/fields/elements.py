"""The part of a field that its operations build on: its type, its places and its elements in a kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

from snodes.errors import KernelTypeError, LayoutError
from snodes.fields.nodes import Component, SNode
from snodes.fields.topology import each_cell
from snodes.frontend.compound import StructType, Type, assemble, leaves, retyped
from snodes.frontend.loops import Iterable
from snodes.frontend.references import Element
from snodes.ir.builder import Builder
from snodes.ir.types import DType
from snodes.ir.values import Value
from snodes.layout.storage import Place
from snodes.runtime.compiled import Routines


class Elements(Iterable):
    """`Field` adds what users call."""

    def __init__(self, element: Type, components: Sequence[Component], name: str) -> None:
        self._declared, self._components, self._name = element, components, name
        self._type = retyped(element)
        """What its elements are read and written as."""
        self._routines = Routines(name)
        self._parts: dict[int, Self] = {}
        self._derivatives: dict[str, Self] = {}
        self._ready: list[Place] = []

    @property
    def snode(self) -> SNode:
        """The field's own node. Its `parent()` is the node that it was placed in."""
        if self._components[0].node is None:
            raise LayoutError(
                f"{self._name} has not been placed; give it a `shape=`, or `place` it in a node"
            )
        return self._components[0].node

    @property
    def shape(self) -> Any:
        """A tuple, or None below a `hash` node."""
        return self.snode.shape

    @property
    def dtype(self) -> DType:
        """The type of its scalars."""
        if isinstance(self._type, StructType):
            raise KernelTypeError("a struct field has no one `dtype`; ask a member")
        return self._components[0].dtype

    @property
    def _in_arrays(self) -> Type:
        """What its elements are in NumPy."""
        return retyped(self._declared, lambda dtype: dtype.in_numpy)

    def _backgrounds(self) -> list[Any]:
        """For each component, as it reads. Placing it with a shared exponent may round it again."""
        with Builder():
            known = [x.place.background.known if x.node else x.dtype(x.background) for x in self._components]
        return [math.nan if x is None else x for x in known]

    def _part(self, position: int) -> Self:
        assert not isinstance(self._declared, DType)
        if position not in self._parts:
            parts = self._declared.parts()
            first = sum(len(leaves(part)) for part in parts[:position])
            components = self._components[first : first + len(leaves(parts[position]))]
            self._parts[position] = type(self)(parts[position], components, self._name)
        return self._parts[position]

    def _places(self) -> list[Place]:
        """Using a field seals its trees."""
        if not self._ready:
            if not all(each.node for each in self._components):
                some = "only partly" if any(each.node for each in self._components) else "not"
                raise LayoutError(
                    f"{self._name} is {some} placed; give it a `shape=`, or `place` it in a node"
                )
            places = [each.place for each in self._components]
            if len({(tuple(place.level.bounds.values()), place.shift) for place in places}) > 1:
                raise LayoutError(f"the components of {self._name} differ in shape or in offset")
            self._ready = places
        for place in self._ready:
            place.level.layout.use()
        return self._ready

    def _at(self, indices: Sequence[Value]) -> Any:
        pairs = zip(self._places(), self._components, strict=True)
        return assemble(self._type, (Element(place, indices, each.dtype) for place, each in pairs))

    def _leaf(self, position: int) -> Self:
        if ~position not in self._parts:
            component = self._components[position]
            self._parts[~position] = type(self)(component.dtype, [component], self._name)
        return self._parts[~position]

    def _iterate(self, parallel: bool) -> Any:
        first = self._places()[0]
        return each_cell(first.level, first.shift, parallel)

    def _active_together(self) -> list[list[int]]:
        """The positions of the components that are active together."""
        places = self._places()
        by_activity: dict[object, list[int]] = {}
        for position, place in enumerate(places):
            last = next((level for level in reversed(place.level.path) if level.sparse), None)
            by_activity.setdefault(last, []).append(position)
        return list(by_activity.values())
