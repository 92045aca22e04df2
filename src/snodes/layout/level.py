"""A level of a tree, and what each kind of level supplies.

A level is a *container* of *cells*. Every cell holds the level's fields and one container for each of
its children. A user's node is one level, or for `dynamic` a short chain of them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, NamedTuple, Protocol

from snodes.errors import LayoutError
from snodes.ir.statements import Pointer
from snodes.ir.types import DType, i32, i64
from snodes.ir.values import Scalar, Value, cast, constant, value, within
from snodes.layout.lifetime import Lifetime
from snodes.layout.pool import Blocks, Coordinates, Count, Region

Load = Callable[[Pointer, DType], Value]
"""Reads a level's bookkeeping, in the way that the task at hand allows."""

MOST_CELLS = 2**31 - 1


class Step(NamedTuple):
    """One level's share of a walk."""

    level: Level
    position: Value
    """Which cell of the container."""
    coordinates: Coordinates
    """Of that cell, in the level's own shape."""
    goal: Coordinates
    """Where the walk is going, as far as the last level of this one's node."""


class Occupant(Protocol):
    """A field's scalar, as far as its level knows it: something that takes room in each cell."""

    name: str
    kind: DType
    offset: int
    bits_used: int

    @property
    def word(self) -> Occupant:
        """What takes the room: itself, or the word that it is packed into."""


class Pool(Blocks):
    """The blocks that are the active cells of one level."""

    def __init__(self, name: str, level: Level) -> None:
        super().__init__(name, level)
        self.level = level


class Level:
    """The root of a tree, and the base of every kind. As it stands it is an array of cells."""

    kind: ClassVar[str] = "root"
    sparse: ClassVar[bool] = False
    """Whether a cell can be inactive."""
    pooled: ClassVar[bool] = False
    """Whether each cell is a block of the level's own pool. Then `lookup` and `activate` give its slot."""
    only_links: ClassVar[bool] = False
    """Whether the container is all zeros once each cell is deactivated."""
    implied_by_blocks: ClassVar[bool] = True
    """Whether every cell in a live block somewhere below is active as far as this level goes."""
    names_suspects: ClassVar[bool] = False
    """Whether `deactivate` tells the pools which blocks it unlinks. If not, all of theirs are examined."""
    relinks: ClassVar[bool] = False
    """Whether the container's size follows the pool's, so that growth rebuilds it through `link`."""
    searches: ClassVar[bool] = False
    """Whether `lookup` is a loop, which goes by the step's coordinates alone, in a child of the root."""
    takes_nodes: ClassVar[bool] = True
    """Whether the cells of the node that starts with this level can hold other nodes."""
    shared_word: DType | None = None
    """The type of the one word that holds all the cells of a container, if there is such."""

    def __init__(self, layout: Lifetime, parent: Level | None, sizes: dict[int, int]) -> None:
        self.layout, self.parent = layout, parent
        self.sizes = dict(sorted(sizes.items()))
        self.count = math.prod(sizes.values())
        self.path: list[Level] = [*parent.path, self] if parent else []
        self.head = self
        """The first level of the node that ends in this one."""
        self.children: list[Level] = []
        self.places: list[Occupant] = []
        """`storage.places_in` gives them as what they are."""
        self.reserve = 0
        """Blocks to have ready, from `capacity=`."""
        self.bounds: dict[int, tuple[int, int]] = dict(
            sorted(self._bounds(parent.bounds if parent else {}).items())
        )
        """For each axis, the least coordinate and one past the greatest."""
        self.axes: list[int] = list(self.bounds)
        self.offset = self.cell_bytes = 0
        self.cell_alignment = 1
        self.home: Region
        """What holds the containers. Sealing the tree sets it."""
        self.region: Region
        """What holds the cells."""

    def __repr__(self) -> str:
        return f"{self.kind}{list(self.sizes.values())}"

    def _bounds(self, above: dict[int, tuple[int, int]]) -> dict[int, tuple[int, int]]:
        bounds = dict(above)
        for axis, size in self.sizes.items():
            low, high = above.get(axis, (0, 1))
            if low < 0:  # An unbounded axis keeps as many whole cells as 32 bits can index.
                high = min(high, MOST_CELLS // size)
                low = max(low, -high)
            bounds[axis] = (low * size, high * size)
        return bounds

    def attach(self) -> Level:
        """Joins the tree, once nothing can go wrong any more."""
        assert self.parent is not None
        for axis, (_, high) in self.bounds.items():
            if not 0 < high <= MOST_CELLS:
                raise LayoutError(
                    f"axis {axis} would be {high or 'too many'} cells long; the limit is 2**31 - 1"
                )
        self.parent.children.append(self)
        return self

    @property
    def pool(self) -> Pool:
        assert isinstance(self.region, Pool)
        return self.region

    @property
    def starts_node(self) -> bool:
        """If not, its cells are a part of something that the level `head` keeps, such as a list."""
        return self.head is self

    @property
    def keeper(self) -> Level | None:
        """The head of the node, such as a list, whose parts hold these cells."""
        return next((each.head for each in self.path if not each.starts_node), None)

    @property
    def node_sizes(self) -> dict[int, int]:
        """The sizes that the user gave the node that starts with this level."""
        return self.sizes

    @property
    def last(self) -> Level:
        """The last level of the node that starts with this one."""
        return self

    @property
    def most_cells(self) -> int:
        return math.prod(high - low for low, high in self.bounds.values())

    def span(self, axis: int) -> int:
        """The product of the sizes along an axis, from the root down."""
        return math.prod(level.sizes.get(axis, 1) for level in self.path)

    def cell_offset(self, coordinates: Sequence[int]) -> int:
        """Where a cell is in its region, if no level on the way is pooled."""
        rest, address = dict(zip(self.axes, coordinates, strict=True)), 0
        for level in reversed(self.path):
            stride = level.cell_bytes
            for axis, size in reversed(level.sizes.items()):
                rest[axis], digit = divmod(rest[axis], size)
                address, stride = address + digit * stride * (not level.shared_word), stride * size
            address += level.offset
        return address

    def twin(self, parent: Level) -> Level:
        """A level of the same kind and sizes, for another tree."""
        return type(self)(parent.layout, parent, self.sizes)

    def below(self) -> Iterator[Level]:
        """This level and its descendants, parents first."""
        yield self
        for child in self.children:
            yield from child.below()

    def pools(self) -> list[Pool]:
        """Of this level and its descendants, parents first."""
        return [level.pool for level in self.below() if level.pooled]

    def contains(self, coordinates: Coordinates) -> Value:
        inside = value(True)
        for axis, x in coordinates.items():
            low, high = self.bounds[axis]
            inside &= within(x, high) if low == 0 else (x >= low) & (x < high)
        return inside

    def steps(self, goal: Coordinates) -> list[Step]:
        """The walk from the root to the cell at `goal`, which must be in range to mean anything."""
        steps = []
        coordinates = goal = {axis: cast(x, i32) for axis, x in goal.items()}
        for level in reversed(self.path):
            assert level.parent is not None
            position = constant(i32 if level.count <= MOST_CELLS else i64, 0)
            goal = coordinates if level is level.head.last else goal
            above = {axis: coordinates[axis] for axis in level.parent.axes}
            for axis, size in level.sizes.items():
                digit = coordinates[axis]
                if axis in above:
                    digit, above[axis] = digit % constant(i32, size), digit // constant(i32, size)
                position = position * constant(position.dtype, size) + digit
            steps.append(Step(level, position, coordinates, goal))
            coordinates = above
        return steps[::-1]

    # What a kind supplies.

    def container_bytes(self) -> int:
        return self.count * self.cell_bytes

    def container_bytes_now(self) -> Scalar:
        """The size as a kernel sees it."""
        return self.container_bytes()

    def table_bytes(self, capacity: Count) -> Count:
        """The size of a container that `relinks`, for a pool of so many blocks."""
        raise NotImplementedError

    def container_alignment(self) -> int:
        return self.cell_alignment

    def cell(self, container: Pointer, position: Value) -> Pointer:
        """The address of a cell that lives in the container."""
        return container.at(position, self.cell_bytes)

    def lookup(self, container: Pointer, step: Step, load: Load) -> Value:
        """Not zero if the cell is active."""
        return value(True)

    def activate(self, container: Pointer, step: Step) -> Value:
        """Activates the cell, however many threads race to. Zero if there is no room."""
        return value(True)

    def has_marks(self, step: Step) -> bool:
        """Whether the cell can be inactive although it has memory."""
        return False

    def mark(self, container: Pointer, step: Step, where: Value) -> None:
        """Activates such a cell."""
        raise NotImplementedError

    def deactivate(self, container: Pointer, step: Step, is_contested: bool) -> None:
        """Makes the cell inactive and zero. A later task frees the blocks that hung from it.

        A cell `is_contested` if another thread may write to it meanwhile.
        """
        raise NotImplementedError

    def unlink(self, container: Pointer, step: Step) -> None:
        """Deactivates a cell of a level that has `only_links`, for a task that frees the block itself."""
        raise NotImplementedError

    def note_words(self) -> int:
        """In how many words a container notes cells for the next task to deal with, if it does."""
        return 0

    def note(self, container: Pointer, step: Step, where: Scalar) -> None:
        raise NotImplementedError

    def deactivate_noted(self, container: Pointer, word: Value, really: Value) -> None:
        """Forgets one word of notes, and if `really`, deactivates their cells."""
        raise NotImplementedError

    def scrub(self, container: Pointer, word: Value) -> None:
        """Zeroes those of the cells in one word of notes that have stayed inactive, and forgets them."""
        raise NotImplementedError

    def length(self, container: Pointer, load: Load) -> Value:
        """Of a list."""
        raise NotImplementedError

    def fill_gaps(self) -> None:
        """Emits a loop that takes the blocks which a task that found no room has left out."""
        raise NotImplementedError

    def link(self, container: Pointer, step: Step, slot: Value) -> None:
        """Puts a live block into a new container."""
        raise NotImplementedError
