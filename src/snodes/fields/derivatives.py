"""The fields `x.grad` and `x.dual`.

The derivatives of one level's floats lie in a *twin*: a tree of its own with the same path of levels. So a
tape can put a field's bytes back and leave its gradient alone, and a cell that has gone can still have one.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from snodes.errors import GradientError
from snodes.fields import topology
from snodes.fields.elements import Elements
from snodes.fields.nodes import Component, SNode
from snodes.frontend.compound import StructType, Type, leaves, retyped
from snodes.layout.actions import Activate
from snodes.layout.domains import Cells
from snodes.layout.kinds.dense import Dense
from snodes.layout.level import Level
from snodes.layout.storage import Place, places_in
from snodes.runtime.compiled import Routines
from snodes.runtime.kernel import Kernel
from snodes.runtime.session import LOCK, session
from snodes.runtime.trees import Tree, tree_of


class Twin:
    """`levels` and `places` lead from the original's to its own. It has no memory until it is used."""

    def __init__(self, level: Level, kind: str) -> None:
        self.kind = kind
        self.tree, self.original, self._routines = Tree(is_private=True), level, Routines("gradient")
        self.tree.layout.holds_derivatives = True
        own = self.tree.layout.root
        self.levels, self.node = {level.layout.root: own}, SNode(self.tree, own, None)  # type: ignore[attr-defined]
        for each in level.path:
            if each.shared_word:
                own = Dense(own.layout, own, each.sizes).attach()
            else:
                own = each.twin(own).attach() if each.starts_node else own.children[0]
            self.levels[each] = own
            self.node = SNode(self.tree, own, self.node) if each is each.head.last else self.node
        floats = [each for each in places_in(level) if each.dtype.is_float]
        self.places = {each: Place(each.name, each.dtype, own, each.shift) for each in floats}
        own.places += self.places.values()
        self.top = own.path[0]
        self.is_sparse = any(each.sparse for each in own.path)

    def follow(self) -> None:
        """Activates what is active in the original."""
        last = [each for each in self.original.path if each.head.sparse][-1].head.last

        def body() -> None:
            with Cells(last).parallel() as cell:
                Activate(self.levels[last], (0,) * len(cell)).perform(cell)

        self.tree.layout.use()
        with session().off_tape():
            self._routines.run("follow", body)

    def pour_into(self, other: Twin) -> None:
        """Adds its values to those of another twin of the same level, and is left with none."""

        def body() -> None:
            with Cells(self.levels[self.original]).parallel() as cell:
                for original, place in self.places.items():
                    at = [x + shift for x, shift in zip(cell, place.shift, strict=True)]
                    other.places[original].update(at, "add", place.read(at))

        if self.tree.layout.sealed:
            other.tree.layout.use()
            with session().off_tape():
                self._routines.run(("pour", other.kind), body)
            self.clear()

    def clear(self) -> None:
        if not self.tree.layout.sealed:
            return
        with LOCK, (device := session()).off_tape():
            if self.is_sparse:
                topology.clear(self.top)
            else:
                device.zero(self.top.home.data)


def twin_of(level: Level, kind: str) -> Twin:
    level.layout.use()
    if (level, kind) not in (twins := tree_of(level.layout).twins):
        twins[level, kind] = Twin(level, kind)
    twin: Twin = twins[level, kind]
    return twin


class Derivative(Component):
    """It is placed wherever its original is."""

    may_have_derivative = False

    def __init__(self, original: Component, kind: str) -> None:
        self.name, self.dtype, self.background = f"{original.name}.{kind}", original.dtype.computed, 0
        self.original, self._kind, self._node = original, kind, None

    @property
    def twin(self) -> Twin:
        return twin_of(self.original.place.level, self._kind)

    @property
    def node(self) -> SNode | None:  # type: ignore[override]
        if self.original.node and not self._node:
            self._node = SNode(self.twin.tree, self.place.level, self.twin.node, self.place.shift)  # type: ignore[assignment]
        return self._node

    @property
    def place(self) -> Place:  # type: ignore[override]
        return self.twin.places[self.original.place]

    def before_filling(self) -> None:
        if self.twin.is_sparse:
            self.twin.follow()


def _floats_of(kind: Type) -> Type | None:
    if not isinstance(kind, StructType):
        return retyped(kind) if leaves(kind)[0].is_float else None
    members = {name: found for name, each in kind.members.items() if (found := _floats_of(each))}
    return StructType(members) if members else None


def derivative(field: Elements, kind: str) -> Any:
    """None for a field with no floats. Asking for a gradient declares that it is wanted."""
    if (element := _floats_of(field._declared)) is None or not field._components[0].may_have_derivative:
        return None
    floats = [each for each in field._components if each.dtype.is_float]
    Kernel.has_gradients = True
    for each in floats if kind == "grad" else ():
        each.want_gradient()
    if kind == "grad" and any(x.node and x.place in x.node._tree.passed_over for x in floats):
        raise GradientError(
            f"the last tape took {field._name} for a constant. Declare it with `needs_grad=True`, or run the "
            "tape again"
        )
    if kind not in field._derivatives:
        components = [Derivative(each, kind) for each in floats]
        field._derivatives[kind] = type(field)(element, components, f"the {kind} of {field._name}")
    return field._derivatives[kind]


def twins_in(tree: Tree, kind: str) -> Iterator[Twin]:
    return (twin for (_, own), twin in list(tree.twins.items()) if own == kind)
