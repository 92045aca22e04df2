"""A tree as a table of text. Looking at a tree does not seal it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

from snodes.layout.level import Level
from snodes.layout.storage import Place, places_in
from snodes.layout.tree import TreeLayout
from snodes.runtime import pools
from snodes.runtime.session import LOCK, session

_HEADINGS = ("node", "shape", "bytes a block", "live blocks", "active cells", "occupancy")
_LETTERS = "ijklmnop"


def label(level: Level) -> str:
    """The call that made the node."""
    head = level.head
    if head.parent is None:
        return "root"
    sizes = head.node_sizes
    axes, numbers = "".join(_LETTERS[axis] for axis in sizes), tuple(sizes.values())
    if head.relinks or not sizes:
        return f"{head.kind}({axes})"
    return f"{head.kind}({axes}, {numbers[0] if len(set(numbers)) == 1 else numbers})"


def _describe(place: Place) -> str:
    word, background = place.word, place.given_background
    packing = f", packed in {word.kind.bits} bits" * (word is not place)
    return f"{place.kind}{packing}{f', background {background:g}' * (background != 0)}"


def _rows(level: Level, indent: str, count: Callable[[Level], int]) -> Iterator[tuple[str, ...]]:
    def live(each: Level) -> int:
        if each.parent is None:
            return 1
        if not each.sparse and each.starts_node:
            return live(each.parent) * each.count
        if not each.layout.sealed:
            return 0
        if each.pooled:
            return pools.live_blocks(session(), each.pool)
        return count(each)

    if level.parent is None:
        yield ("root",)
    else:
        is_bounded, active = all(low == 0 for low, _ in level.bounds.values()), live(level)
        shape = " x ".join("any" if low else str(high) for low, high in level.bounds.values()) or "()"
        size, blocks = (
            (level.pool.block_bytes, active)
            if level.pooled
            else (level.container_bytes(), live(level.parent))
        )
        share = f"{100 * active / level.most_cells:.3g}%" if is_bounded else ""
        yield indent + label(level), shape, f"{size:,}", f"{blocks:,}", f"{active:,}", share
    for (name, dtype), same in itertools.groupby(places_in(level), lambda x: (x.name, _describe(x))):
        scalars = len(list(same))
        yield (f"{indent}  {' '.join(name.split())}: {f'{scalars} x ' * (scalars > 1)}{dtype}",)
    for child in level.children:
        yield from _rows(child.last, indent + "  ", count)


def summarise(layout: TreeLayout, level: Level, count: Callable[[Level], int]) -> str:
    """`count` gives a level's active cells by visiting them."""
    with LOCK:
        if level.layout.sealed:
            session().before_reading()
        else:
            layout.arrange()
        rows = [_HEADINGS, *_rows(level, "", count)]
    widths = [max(map(len, column)) for column in itertools.zip_longest(*rows, fillvalue="")]
    aligned = (
        [cell.ljust(widths[n]) if n < 2 else cell.rjust(widths[n]) for n, cell in enumerate(row)]
        for row in rows
    )
    return "\n".join("  ".join(cells).rstrip() for cells in aligned)
