"""What `copy.copy` and `copy.deepcopy` do with trees: a new tree of the same shape, with the same data."""

from __future__ import annotations

import copy
from collections.abc import Collection
from typing import Any

from snodes.errors import LayoutError
from snodes.ir.builder import building
from snodes.ir.statements import int32
from snodes.layout.actions import Activate
from snodes.layout.domains import Cells
from snodes.layout.level import Level
from snodes.layout.packing import exact, write_all
from snodes.layout.storage import Place, places_in
from snodes.runtime.compiled import Routines
from snodes.runtime.session import LOCK
from snodes.runtime.trees import Tree

Memo = dict[int, Any]
"""The copy of each object, by the original's id, as `copy.deepcopy` keeps them."""

_ONLY = id(Place)
"""Under this key, a memo has the only places that are wanted."""


def only(places: Collection[Place]) -> Memo:
    """A memo under which a tree's copy leaves out the other fields, and the nodes that only they use."""
    return {_ONLY: set(places)}


def copy_tree(tree: Tree, memo: Memo) -> Tree:
    """Afterwards the memo has the copy of each level and each place."""
    if building():
        raise LayoutError("a field cannot be copied inside a kernel")
    with LOCK:
        tree.layout.check_alive()
        new = Tree(tree.is_private)
        levels = list(tree.layout.root.below())
        places = places_in(*levels)
        if _ONLY in memo:
            places = [place for place in places if place in memo[_ONLY]]
            levels = [x for x in levels if not x.path or any(x in place.level.path for place in places)]
        memo[id(tree.layout.root)] = new.layout.root
        for level in levels[1:]:
            _copy_level(level, memo)
        for place in dict.fromkeys([*(x.word for x in places), *places]):
            memo[id(place)] = twin = copy.copy(place)
            twin.level, twin.views = memo[id(place.level)], {}
            twin.packed_into = place.packed_into and memo[id(place.word)]
        for place in places:
            memo[id(place.level)].places.append(memo[id(place)])
        if tree.layout.sealed:
            new.layout.use()
            Routines("field").run("copy", lambda: _copy_cells(levels[1:], memo))
    return new


def _copy_level(level: Level, memo: Memo) -> None:
    parent = memo[id(level.parent)]
    twin = level.twin(parent).attach() if level.starts_node else parent.children[0]  # Its head made it.
    twin.reserve, memo[id(level)] = level.reserve, twin


def _copy_cells(levels: list[Level], memo: Memo) -> None:
    """Each sparse level has a loop, because a cell may be active with nothing active below it."""
    for level in levels:
        places = [place for place in places_in(level) if id(place) in memo]
        if places or (level is level.head.last and level.head.sparse):
            with Cells(level).parallel() as cell:
                if not places:
                    Activate(memo[id(level)], (0,) * len(cell)).perform(cell)
                for shift in dict.fromkeys(place.shift for place in places):
                    at = [x + int32(by) for x, by in zip(cell, shift, strict=True)]
                    alike = [place for place in places if place.shift == shift]
                    write_all([exact(memo[id(x)]) for x in alike], at, [exact(x).read(at) for x in alike])


# Trees sit below the kernels that copy them, so they learn of this here.
Tree.__deepcopy__ = copy_tree  # type: ignore[attr-defined]
