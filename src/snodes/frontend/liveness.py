"""Finds the loop variables that Python would read again after their loop."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import NamedTuple

Names = frozenset[str]
_NONE: Names = frozenset()


class Later(NamedTuple):
    """The names that may be read before they are assigned again."""

    after_loop: Names
    after_block: Names
    """Once the block that holds the loop has ended."""


def _read(node: ast.AST) -> Names:
    if isinstance(node, ast.Name):
        return frozenset([node.id]) if isinstance(node.ctx, ast.Load) else _NONE
    names = _NONE.union(*map(_read, ast.iter_child_nodes(node)))
    if isinstance(node, ast.ListComp | ast.GeneratorExp | ast.DictComp):
        own = _NONE.union(*(bound(each.target) for each in node.generators))
        return (names - own) | _read(node.generators[0].iter)
    return names | bound(node.target) if isinstance(node, ast.AugAssign) else names


def bound(target: ast.expr) -> Names:
    """The names that assigning to `target` binds."""
    if isinstance(target, ast.Tuple | ast.List):
        return _NONE.union(*map(bound, target.elts))
    return frozenset([target.id]) if isinstance(target, ast.Name) else _NONE


def read_later(body: Sequence[ast.stmt]) -> dict[ast.For, Later]:
    """Goes backwards through a function's body, and round each loop until nothing changes."""
    found: dict[ast.For, Later] = {}

    def before_loop(node: ast.For | ast.While, after: Names) -> Names:
        own = bound(node.target) if isinstance(node, ast.For) else _NONE
        head = after if isinstance(node, ast.For) else after | _read(node.test)
        while (wider := head | (before(node.body, head, after, head) - own)) != head:
            head = wider
        return head | _read(node.iter) if isinstance(node, ast.For) else head

    def before(block: Sequence[ast.stmt], at_end: Names, at_break: Names, at_continue: Names) -> Names:
        live = at_end
        for node in reversed(block):
            if isinstance(node, ast.For):
                found[node] = Later(live, at_end | at_continue)
            match node:
                case ast.For() | ast.While():
                    live = before_loop(node, live)
                case ast.If():
                    branches = (before(x, live, at_break, at_continue) for x in (node.body, node.orelse))
                    live = _read(node.test).union(*branches)
                case ast.Break() | ast.Continue():
                    live = at_break if isinstance(node, ast.Break) else at_continue
                case ast.Return():
                    live = _read(node)
                case ast.Assign():
                    live = live.difference(*map(bound, node.targets)) | _read(node)
                case ast.AnnAssign():
                    live = (live - bound(node.target)) | _read(node)
                case _:
                    live |= _read(node)
        return live

    before(body, _NONE, _NONE, _NONE)
    return found
