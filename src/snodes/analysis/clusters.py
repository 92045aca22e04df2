"""Groups a guarded tile's accesses into clusters, which one test tells to be in the tile or not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from snodes.analysis.cuts import narrowest_cut
from snodes.analysis.effects import indices_of, invariants
from snodes.analysis.relative import Cluster
from snodes.ir.fold import split_constant
from snodes.ir.nodes import LOOPS, Op, stretches, walk

_WIDEST_CUT = 32


def find_clusters(loop: Op, accesses: Collection[Op]) -> list[Cluster]:
    clusters = []
    for stretch in stretches(loop.blocks[0]):
        by_base: dict[tuple[Op, ...], dict[Op, tuple[int, ...]]] = defaultdict(dict)
        for op in stretch:
            if op in accesses:
                bases, steps = zip(*map(split_constant, indices_of(op)), strict=True)
                by_base[bases][op] = steps
        for bases, members in by_base.items():
            low = [min(axis) for axis in zip(*members.values(), strict=True)]
            moved = {op: tuple(x - y for x, y in zip(at, low, strict=True)) for op, at in members.items()}
            clusters.append(Cluster(bases, low, moved, tail=list(members)))
    for cluster in clusters:
        if cluster.tail[0].code == "update" and len(cluster.tail) > 1:
            _trace_amounts(loop, cluster)
    return clusters


def _trace_amounts(loop: Op, cluster: Cluster) -> None:
    ops, fixed = list(walk(loop.blocks[0])), invariants(loop)
    amounts = [op.args[-1] for op in cluster.steps]
    if (cut := narrowest_cut(amounts, set(ops) - fixed, _WIDEST_CUT)) is None:
        return
    needed, elsewhere, own = set(amounts), set[Op](cut.values), set(cluster.steps)
    for op in reversed(ops):
        if op in needed and (op in cut.between or op in fixed):
            needed.update(op.args)
            cluster.recipe.insert(0, op)
        if op in cut.between and op not in elsewhere:
            own.add(op)
        else:
            elsewhere.update(indices_of(op) if op in own else op.args)
    cluster.tail = [op for op in ops if op in own]
    if not any(op.code in LOOPS and cluster.tail[-1] in walk([op]) for op in ops):
        cluster.cut = cut.values
