"""Functions of one cell or one list. Each works in a kernel and from Python."""

from __future__ import annotations

from typing import Any

from snodes.errors import KernelIndexError, LayoutError
from snodes.fields.elements import Elements
from snodes.fields.lists import List
from snodes.fields.nodes import SNode
from snodes.fields.scopes import in_either_scope
from snodes.frontend.arrays import flat_key
from snodes.frontend.context import compilation
from snodes.frontend.matrix import Vector
from snodes.frontend.scalars import BINARY, mul
from snodes.frontend.warn import warn
from snodes.ir.types import u1
from snodes.layout.actions import Activate, Deactivate, IsActive
from snodes.layout.kinds.dynamic import list_of
from snodes.layout.level import Level
from snodes.layout.storage import places_in


def _node(given: Any) -> SNode:
    node = given.snode if isinstance(given, Elements) else given
    if not isinstance(node, SNode) or not node._level.path:
        raise LayoutError(f"expected a field or a node below the root, not {given!r}")
    node._level.layout.use()
    return node


def _cell(given: Any, indices: Any, doing: str, gives_index: bool = False) -> tuple[SNode, list[Any]]:
    """A field may stand for its node, but the indices are still the node's."""
    node, key = _node(given), flat_key(indices)
    if isinstance(given, Elements) and any(node._shift if gives_index else node._shift[: len(key)]):
        warn(
            f"{doing} uses the node's indices, which start at zero, but this field's start at "
            f"{list(node._shift)}; subtract that offset, and pass the field's `parent()`"
        )
    return node, key


def _level(node: SNode, key: list[Any], whole_lists: bool = False) -> Level:
    """A dynamic node's coordinates name an item, or without the last of them a whole list."""
    level = node._level
    if not level.starts_node and (whole_lists or len(key) == len(level.head.axes)):
        level = level.head
    if len(key) != len(level.axes):
        raise KernelIndexError(f"this node takes {len(level.axes)} indices, not {len(key)}")
    return level


def is_active(node: SNode, indices: Any) -> Any:
    """Whether the cell, and so each of its ancestors, is active."""
    node, key = _cell(node, indices, "`is_active`")
    level = _level(node, key)
    action = IsActive(level, (0,) * len(key))
    return in_either_scope(
        node._routines, "is_active", lambda at: action.request("query", u1, at), key, returns=u1
    )


def activate(node: SNode, indices: Any) -> None:
    """Activates the cell and its ancestors."""
    node, key = _cell(node, indices, "`activate`")
    in_either_scope(node._routines, "activate", Activate(_level(node, key), (0,) * len(key)).perform, key)


def deactivate(node: SNode, indices: Any) -> None:
    """Zeroes and frees everything below the cell, or empties the list."""
    node, key = _cell(node, indices, "`deactivate`")
    if not node._level.starts_node and len(key) == len(node._level.axes):
        key = key[:-1]
    level = _level(node, key, whole_lists=True)
    if not level.sparse:
        raise LayoutError("a dense node's cells cannot be deactivated; use a pointer or bitmasked ancestor")
    in_either_scope(node._routines, "deactivate", Deactivate(level, (0,) * len(key)).perform, key)


def _list(given: Any, indices: Any, doing: str, gives_index: bool = False) -> List:
    node, key = _cell(given, indices, doing, gives_index)
    head = list_of(node._level, doing)
    if not head.axes and len(key) == 1 and isinstance(key[0], int):  # Taichi's programs may pass a 0 here.
        key = []
    _level(node, key, whole_lists=True)
    if isinstance(given, Elements):
        return List(head, key, (0,) * len(key), given._routines, given._type, given._places())
    return List(head, key, (0,) * len(key), node._routines, None, places_in(head.items))


def length(node: SNode, indices: Any = ()) -> Any:
    """How many items the list holds."""
    return _list(node, indices, "`length`").length()


def append(node: SNode, indices: Any, val: Any = None) -> Any:
    """Adds an item atomically, and gives its index. With no value, the item is zero."""
    return _list(node, indices, "`append`", gives_index=True).append(val)


def no_activate(*nodes: SNode) -> None:
    """In this kernel, writes below these nodes are dropped where the cell is inactive."""
    compilation().passive += [_node(node)._level.head for node in nodes]


def stop_grad(x: SNode | Elements) -> None:
    """In this kernel, no derivative passes through a read of this field, or of those below this node."""
    node = _node(x)
    levels = [] if node._is_place else node._level.below()
    found = x._places() if isinstance(x, Elements) else node._places if node._is_place else places_in(*levels)
    compilation().stopped += found


def rescale_index(a: Elements | SNode, b: Elements | SNode, I: Any) -> Any:  # noqa: E741
    """An index of `a`, scaled by the ratio of the two shapes into one of `b`. Offsets are ignored."""
    source, target = _node(a)._level, _node(b)._level
    index = flat_key(I)

    def cells(level: Level, axis: int) -> int:
        return level.bounds[axis][1] if level.bounds[axis][0] == 0 else level.span(axis)

    for position, (ours, theirs) in enumerate(zip(source.axes[: len(index)], target.axes, strict=False)):
        before, after = cells(source, ours), cells(target, theirs)
        if before > after:
            index[position] = BINARY["floordiv"](index[position], before // after)
        else:
            index[position] = mul(index[position], after // before)
    return Vector(index[: len(target.axes)])
