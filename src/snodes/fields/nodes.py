"""The nodes that users build trees from."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from snodes.errors import ArgumentError, KernelSyntaxError, LayoutError, NotOfferedError
from snodes.fields import copying, topology
from snodes.fields.bitpacking import Placeable, make_places, placeables
from snodes.fields.summary import summarise
from snodes.frontend.keywords import synonyms
from snodes.frontend.loops import Iterable
from snodes.frontend.matrix import is_sequence
from snodes.ir.builder import building
from snodes.ir.types import DType, Number, i32
from snodes.layout.kinds.bitmasked import Bitmasked
from snodes.layout.kinds.dense import Dense
from snodes.layout.kinds.dynamic import Dynamic
from snodes.layout.kinds.hash import Hash
from snodes.layout.kinds.pointer import PointerLevel
from snodes.layout.kinds.quant_array import QuantArray
from snodes.layout.level import Level
from snodes.layout.packing import word_type
from snodes.layout.storage import Place, places_in
from snodes.runtime.compiled import Routines
from snodes.runtime.kernel import Kernel
from snodes.runtime.ndarray import sizes
from snodes.runtime.session import HOLDERS
from snodes.runtime.trees import Tree

MOST_AXES = 8
Axes = Sequence[int]


def axes(*numbers: int) -> list[int]:
    """Axes by number: `axes(0, 1)` is `ij`."""
    if not all(isinstance(number, int) and 0 <= number < MOST_AXES for number in numbers):
        raise LayoutError(f"axes are numbered from 0 to {MOST_AXES - 1}, so {numbers} will not do")
    return list(numbers)


def _axis_numbers(chosen: Any) -> list[int]:
    if not is_sequence(chosen):
        raise LayoutError(f"expected axes such as `ij` or `axes(0, 3)`, not {chosen!r}")
    if len(set(chosen)) < len(chosen):
        raise LayoutError("a node cannot use the same axis twice")
    return axes(*chosen)


def _sizes_by_axis(chosen: Any, dimensions: Any) -> dict[int, int]:
    numbers, given = _axis_numbers(chosen), sizes(dimensions)
    given *= len(numbers) if len(given) == 1 else 1
    if len(given) != len(numbers):
        raise LayoutError(f"{len(numbers)} axes cannot take {len(given)} sizes")
    return dict(zip(numbers, given, strict=True))


class Component:
    """One scalar of a field's elements. It refers to its node, and so keeps the tree alive."""

    may_have_derivative, _is_wanted = True, False

    def __init__(self, name: str, dtype: DType, background: Number) -> None:
        self.name, self.dtype, self.background = name, dtype, background
        self.node: SNode | None = None
        self.place: Place

    def want_gradient(self) -> None:
        self._is_wanted = True
        if self.node:
            self.node._tree.wanted.add(self.place)

    def before_filling(self) -> None:
        pass

    def __deepcopy__(self, memo: copying.Memo) -> Component:
        new = Component(self.name, self.dtype, self.background)
        if self.node:
            new.node = deepcopy(self.node, memo)
            new.place = memo[id(self.place)]
        if self._is_wanted:
            new.want_gradient()
        return new


class SNode(Iterable):
    """A node of a tree. Its coordinates start at zero, whatever offsets its fields have."""

    def __init__(
        self, tree: Tree, level: Level, above: SNode | None, shift: tuple[int, ...] | None = None
    ) -> None:
        self._tree, self._level, self._above, self._is_place = tree, level, above, shift is not None
        self._shift = shift or (0,) * len(level.axes)
        """A loop over a field's own node gives the field's indices."""
        self._places: list[Place] = []
        """Of a field's own node."""
        self._routines = Routines(level.head.kind)
        self._marks = topology.Marks(level)

    def __repr__(self) -> str:
        return f"<{'place' if self._is_place else self._level.head.kind} node, shape {self.shape}>"

    def __str__(self) -> str:
        if building() or self._level.layout.destroyed:
            return repr(self)
        return summarise(
            self._tree.layout, self._level, lambda level: SNode(self._tree, level, None).active_count()
        )

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))

    def __getattr__(self, name: str) -> Any:
        raise NotOfferedError.for_name("a node", name)

    def __copy__(self) -> SNode:
        return deepcopy(self)

    def __deepcopy__(self, memo: copying.Memo) -> SNode:
        """The same node of a copy of the tree."""
        new, tree = object.__new__(type(self)), deepcopy(self._tree, memo)
        shift = self._shift if self._is_place else None
        SNode.__init__(new, tree, memo[id(self._level)], deepcopy(self._above, memo), shift)
        return new

    def __getstate__(self) -> Any:
        raise ArgumentError(
            "a node cannot be pickled; declare the layout again, and load a checkpoint into it"
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise ArgumentError("a node is not an array; convert a field that is placed in it")

    def _open(self, for_child: bool = True) -> Level:
        if building():
            raise LayoutError("a layout cannot be declared inside a kernel")
        self._tree.layout.check_open(self._level)
        if self._is_place:
            raise LayoutError("a field's own node takes no children; use its `parent()`")
        if for_child and not self._level.head.takes_nodes:
            raise LayoutError(f"a {self._level.head.kind} node holds only fields")
        return self._level

    def _child(self, level: Level, last: Level | None = None, capacity: int | None = None) -> SNode:
        if level.sparse and level.keeper:
            raise LayoutError(f"the items of a list can hold dense nodes, but not a {level.kind} one")
        last = last or level
        pooled = [each for each in last.path[len(level.path) - 1 :] if each.pooled]
        if capacity is not None:
            pooled[-1].reserve = sizes(capacity)[0]
        level.attach()
        return SNode(self._tree, last, self)

    @synonyms(indices="axes")
    def dense(self, axes: Axes, dimensions: Any) -> SNode:
        """An array of cells, all of them active."""
        return self._child(Dense(self._tree.layout, self._open(), _sizes_by_axis(axes, dimensions)))

    @synonyms(indices="axes")
    def pointer(self, axes: Axes, dimensions: Any, *, capacity: int | None = None) -> SNode:
        """An array of cells that take memory only while they are active. `capacity` reserves some ahead."""
        level = PointerLevel(self._tree.layout, self._open(), _sizes_by_axis(axes, dimensions))
        return self._child(level, capacity=capacity)

    @synonyms(indices="axes")
    def bitmasked(self, axes: Axes, dimensions: Any) -> SNode:
        """An array of cells, each with a bit that says whether it is active."""
        return self._child(Bitmasked(self._tree.layout, self._open(), _sizes_by_axis(axes, dimensions)))

    @synonyms(index="axis")
    def dynamic(
        self, axis: Axes, dimension: int, chunk_size: int | None = None, *, capacity: int | None = None
    ) -> SNode:
        """A list of up to `dimension` items. `chunk_size` is a hint, and `capacity` reserves chunks ahead."""
        by_axis = _sizes_by_axis(axis, dimension)
        if len(by_axis) != 1:
            raise LayoutError("a dynamic node has exactly one axis")._also(AssertionError)
        chunk = None if chunk_size is None else sizes(chunk_size)[0]
        level = Dynamic(self._tree.layout, self._open(), *by_axis.popitem(), chunk)
        return self._child(level, level.items, capacity)

    def hash(self, axes: Axes, *, capacity: int | None = None) -> SNode:
        """Like `pointer`, but with no size: any signed coordinates work. It sits only under the root."""
        if not (numbers := _axis_numbers(axes)):
            raise LayoutError("a hash node needs at least one axis")
        return self._child(Hash(self._tree.layout, self._open(), numbers), capacity=capacity)

    @synonyms(indices="axes")
    def quant_array(self, axes: Axes, dimensions: Any, max_num_bits: int) -> SNode:
        """An array of cells that all lie in one word of `max_num_bits` bits. It holds only fields."""
        by_axis, word = _sizes_by_axis(axes, dimensions), word_type(max_num_bits)
        return self._child(QuantArray(self._tree.layout, self._open(), by_axis, word))

    def place(self, *fields: Placeable | Sequence[Placeable], offset: Any = None) -> SNode:
        """Stores the fields, interleaved, in this node's cells. Their indices start at `offset`."""
        fields = tuple(_without_derivatives(fields))
        if not fields and self._tree.layout.sealed:
            return self
        level = self._open(for_child=False)
        if not level.path:
            self.dense([], ()).place(*fields, offset=offset)
            return self
        shift, things = _checked_offset(level, offset), placeables(fields)
        components = [component for each in things for component in each._components]
        leaf, places = SNode(self._tree, level, self, shift), make_places(things, level, shift)
        for component, place in zip(components, places, strict=True):
            component.node, component.place = leaf, place
            self._tree.wanted.update([place] * component._is_wanted)
        level.places += places
        leaf._places = places
        return self

    def lazy_grad(self) -> None:
        """Asks tapes for the gradient of every field that has been placed below this node."""
        Kernel.has_gradients = True
        self._tree.wanted.update(places_in(*self._level.below()))

    def lazy_dual(self) -> None:
        """Does nothing: every field has a `dual` when it needs one."""

    def parent(self, n: int = 1) -> Any:
        """The node `n` levels up, or None past the root."""
        node: SNode | None = self
        for _ in range(n):
            node = node and node._above
        return node

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The product of the sizes from the root down; None below a `hash` node."""
        bounds = self._level.bounds.values()
        return None if any(low < 0 for low, _ in bounds) else tuple(high for _, high in bounds)

    def _iterate(self, parallel: bool) -> Any:
        return topology.each_cell(self._level, self._shift, parallel)

    def deactivate_all(self) -> None:
        """Deactivates every cell of this node and of those below it."""
        topology.clear(self._level.head)

    def active_count(self) -> int:
        """How many of this node's cells are active."""
        return topology.active_count(self._level, self._routines)

    def dilate(self, n: int = 1) -> None:
        """Activates every cell within `n` of an active one, diagonals too."""
        topology.dilate(self._marks, self._routines, n)

    def prune(self, tolerance: float | None = None) -> None:
        """Deactivates the cells below which every field is its background: bit for bit, or within so much."""
        topology.prune(self._marks, self._routines, tolerance)


def _without_derivatives(given: Any) -> Any:
    """A derivative has its layout from its field, so placing it changes nothing."""
    if isinstance(given, list | tuple):
        return [x for each in given for x in _without_derivatives(each)]
    return [given] if all(x.may_have_derivative for x in getattr(given, "_components", ())) else []


def _checked_offset(level: Level, offset: Any) -> tuple[int, ...]:
    if offset is None:
        return (0,) * len(level.axes)
    try:
        shift = tuple(map(operator.index, offset if is_sequence(offset) else [offset]))
    except TypeError:
        raise LayoutError(f"an offset is made of integers, not {offset!r}") from None
    if len(shift) != len(level.axes):
        raise LayoutError(f"an offset of {len(shift)} numbers does not fit {len(level.axes)} axes")._also(
            KernelSyntaxError
        )
    for by, (low, high) in zip(shift, level.bounds.values(), strict=True):
        if not i32.low <= by <= i32.high or (low == 0 and by + high - 1 > i32.high):
            raise LayoutError(f"the offset {by} would take indices past 32 bits")
    return shift


class FieldsBuilder(SNode):
    """The root of a new tree."""

    def __init__(self) -> None:
        tree = Tree()
        super().__init__(tree, tree.layout.root, None)

    @property
    def root(self) -> FieldsBuilder:
        """The builder itself."""
        return self

    @property
    def empty(self) -> bool:
        """Whether it has no nodes yet."""
        return not self._level.children

    @property
    def finalized(self) -> bool:
        """Whether the tree is sealed."""
        return self._tree.layout.sealed

    def finalize(self, raise_warning: bool = True) -> Tree:
        """Seals the tree and gives it memory, until the result's `destroy()`."""
        self._tree.layout.use()
        return self._tree

    def destroy(self) -> None:
        """Gives the tree's memory back. Its fields cannot be used afterwards."""
        self._tree.destroy()


class _Root:
    """The root of the tree that is being declared. Once that is used, it is the root of another."""

    def __init__(self) -> None:
        self._open: weakref.ref[FieldsBuilder] | None = None

    def __repr__(self) -> str:
        """Every tree that is in use."""
        shown = [each for each in list(HOLDERS) if isinstance(each, Tree) and not each.is_private]
        shown = sorted((each for each in shown if not each.layout.destroyed), key=lambda tree: tree.number)
        roots = [SNode(tree, tree.layout.root, None) for tree in shown]
        return "\n\n".join(str(each) for each in roots if each._level.children) or "root, with no nodes"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        builder = self._open and self._open()
        if not builder or builder._tree.layout.sealed or builder._tree.layout.destroyed:
            builder = FieldsBuilder()
            self._open = weakref.ref(builder)
        return getattr(builder, name)

    def __reduce__(self) -> str:
        """There is only one."""
        return "root"

    def deactivate_all(self) -> None:
        deactivate_all_snodes()

    def lazy_grad(self) -> None:
        for tree in list(HOLDERS):
            if isinstance(tree, Tree) and not tree.is_private and not tree.layout.destroyed:
                SNode(tree, tree.layout.root, None).lazy_grad()


root: FieldsBuilder = _Root()  # type: ignore[assignment]


def deactivate_all_snodes() -> None:
    """Deactivates every cell of every tree."""
    for tree in list(HOLDERS):
        if isinstance(tree, Tree) and tree.layout.sealed and not tree.is_private:
            topology.clear(tree.layout.root)
