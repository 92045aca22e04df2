"""Guarded tiles, which serve the accesses that turn out to lie in them.

Take a tile of the cells 30 to 49, and `y = x[c] + x[c + 1]`, where `c` comes from data:

    if 30 <= c < 49:  y = tile[c - 30] + tile[c - 29]
    else:             y = x[c] + x[c + 1]

Accesses that always run together, at fixed steps from each other, are a *cluster*, and share one such test.
Reads may move up to the cluster's first, and additions down to its last, for the reasons that make any tile
legal.
"""

from __future__ import annotations

from snodes.analysis.effects import TOUCH, storage_of
from snodes.analysis.relative import Cluster, TilePlan
from snodes.ir.nodes import Op
from snodes.ir.rewrite import Rewriter
from snodes.ir.statements import Variable, int32, otherwise, when
from snodes.ir.values import Value, narrow, select, value, within
from snodes.schedule.chains import Chains
from snodes.schedule.tiles import GatherTile, Sums, Tile


def _locate(tile: Tile, cluster: Cluster, rewriter: Rewriter) -> tuple[Value, Value]:
    """Whether the cluster is in the tile, and the cell of its least corner, which is 0 if not."""
    inside, corner, plan = value(True), [], tile.plan
    for axis, base in enumerate(cluster.bases):
        corner.append(
            Value(rewriter.operand(base)) - tile.origin[axis] + int32(cluster.low[axis] - plan.low[axis])
        )
        inside &= within(corner[-1], plan.shape[axis] - cluster.span[axis])
    return inside, narrow(select(inside, tile.linear(corner), int32(0)), 0, tile.cells)


class GuardedGather(GatherTile):
    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        cluster = self.plan.cluster_of[op]
        if op is not next(iter(cluster.steps)):
            return
        inside, corner = _locate(self, cluster, rewriter)
        found = {x: Variable(self.read(x, corner + self.linear(at))) for x, at in cluster.steps.items()}
        with when(~inside):
            for read, steps in cluster.steps.items():
                parts = zip(cluster.bases, cluster.low, steps, strict=True)
                indices = [Value(rewriter.operand(base)) + int32(low + step) for base, low, step in parts]
                found[read].set(storage_of(read).read(indices, read.pure))
        rewriter.new |= {read: variable.op for read, variable in found.items()}


class GuardedSums(Sums):
    def __init__(self, plan: TilePlan, interleaved: bool) -> None:
        self._offsets = {
            cluster: frozenset(map(plan.offset, cluster.steps.values())) for cluster in plan.clusters
        }
        kinds = list(dict.fromkeys(sorted(self._offsets.values(), key=len, reverse=True)))
        super().__init__(plan, interleaved, kinds[:2] + [frozenset([0])] * (len(kinds) > 2))
        self.chains: Chains | None = None

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        cluster = self.plan.cluster_of[op]
        if op is not cluster.tail[-1]:
            return
        inside, corner = _locate(self, cluster, rewriter)
        with when(inside):
            if (offsets := self._offsets[cluster]) in self._marks:
                self._mark(offsets, corner)
            for offset in sorted(offsets) if offsets not in self._marks else ():
                self._mark(frozenset([0]), corner + offset)
            if self.chains and cluster is self.chains.cluster:
                self.chains.link(corner, rewriter)
            elif op.update.operator != TOUCH:
                for each in cluster.tail:
                    if each in cluster.steps:
                        cell = self.address(corner + self.linear(cluster.steps[each]), storage_of(each))
                        cell.atomic("add", rewriter.operands(each)[-1], region=self)
                    else:
                        rewriter.new[each] = rewriter.copy(each) or each
        with otherwise():
            for each in cluster.tail:
                rewriter.new[each] = rewriter.copy(each) or each
