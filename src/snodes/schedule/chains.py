"""Chains: a team of threads sorts its particles by cell as it goes, to add them up without contention.

Atomics on floats in a team's memory are slow where threads meet. So a thread that reaches a cluster of
additions only stores the few values that their amounts come from, and links itself into its cell's chain:

    particle   0  1  2  3          heads    cell 5 -> 3 -> 0        cell 6 -> 2 -> 1
    its cell   5  6  6  5

After a round of particles, a thread takes each chain, computes the amounts, sums them in registers, and adds
to the tile once. Several threads share a chain where one would need too many registers.
"""

from __future__ import annotations

from collections import defaultdict

from snodes.analysis.effects import storage_of
from snodes.analysis.relative import Cluster
from snodes.ir.nodes import Op
from snodes.ir.rewrite import Rewriter
from snodes.ir.schedule import Schedule
from snodes.ir.statements import Pointer, Variable, barrier, block, int32, lanes, leave, scratch, when
from snodes.ir.types import i32, in_memory
from snodes.ir.values import Value, cast, constant, narrow
from snodes.layout.storage import Storage
from snodes.schedule.tiles import Sums

_END = -1
_LOCKSTEP = 32


class _Recomputer(Rewriter):
    def may_set(self, loop: Op) -> None:
        return None


class Chains:
    def __init__(self, tile: Sums, cluster: Cluster, size: int, schedule: Schedule) -> None:
        assert cluster.cut is not None
        self._tile, self.cluster, self.size = tile, cluster, size
        self._values = {op: scratch(size * in_memory(op.type).size) for op in cluster.cut}
        self._heads, self._links = scratch(4 * tile.cells + 4), scratch(4 * size)
        self._count, self._occupied = self._heads + 4 * tile.cells, scratch(4 * size)
        """How many cells have a chain, and which."""
        by_cell: dict[tuple[int, ...], list[Op]] = defaultdict(list)
        for op, steps in cluster.steps.items():
            by_cell[steps].append(op)
        cells = sorted(by_cell)
        words = len(cells) * sum(max(place.dtype.size // 4, 1) for place in tile.plan.places)
        share = -(-len(cells) // -(-words // schedule.chain_words))
        self._parts = [
            [op for at in cells[n : n + share] for op in by_cell[at]] for n in range(0, len(cells), share)
        ]
        self.particle: Value
        """The lane's number in this round."""

    def start_round(self) -> None:
        with lanes(self._tile.cells) as cell:
            self._heads.at(cell, 4).store(int32(_END), region=self._heads)
        with lanes(1):
            self._count.store(int32(0), region=self._count)
        barrier()

    def _slot(self, op: Op, particle: Value) -> Pointer:
        return self._values[op].at(particle, in_memory(op.type).size)

    def link(self, corner: Value, rewriter: Rewriter) -> None:
        for op in self._values:
            self._slot(op, self.particle).store(
                cast(Value(rewriter.operand(op)), in_memory(op.type)), region=self
            )
        before = self._heads.at(corner, 4).atomic("exchange", self.particle, region=self._heads)
        self._links.at(self.particle, 4).store(before, region=self)
        with when(before == _END):
            self._occupied.at(self._count.atomic("add", int32(1), region=self._count), 4).store(
                corner, region=self
            )

    def finish_round(self, rewriter: Rewriter) -> None:
        barrier()
        count, parts = narrow(self._count.load(i32, region=self._count), 0, self.size + 1), len(self._parts)
        with lanes((count + (_LOCKSTEP - 1)) // _LOCKSTEP * (_LOCKSTEP * parts)) as lane:
            number = lane // (_LOCKSTEP * parts) * _LOCKSTEP + lane % _LOCKSTEP
            with when(number < count):
                corner = narrow(self._occupied.at(number, 4).load(i32, region=self), 0, self._tile.cells)
                for part, additions in enumerate(self._parts):
                    with when(lane // _LOCKSTEP % parts == part):
                        self._add_up(corner, additions, rewriter)
        barrier()

    def _add_up(self, corner: Value, additions: list[Op], rewriter: Rewriter) -> None:
        tile, steps = self._tile, self.cluster.steps
        totals: dict[tuple[tuple[int, ...], Storage], Variable] = {}
        for op in additions:
            totals.setdefault((steps[op], storage_of(op)), Variable(constant(op.type, 0)))
        particle, again = Variable(self._heads.at(corner, 4).load(i32, region=self._heads)), _Recomputer()
        with block("loop") as chain:
            again.new = rewriter.new | {
                op: cast(self._slot(op, particle).load(in_memory(op.type), region=self), op.type).op
                for op in self._values
            }
            particle.set(self._links.at(particle, 4).load(i32, region=self))
            again.block(self.cluster.recipe)
            for op in additions:
                total = totals[steps[op], storage_of(op)]
                total.set(total + Value(again.operand(op.args[-1])))
            with when(particle == _END):
                leave(chain)
        for (at, place), total in totals.items():
            tile.address(corner + tile.linear(at), place).atomic("add", total.get(), region=tile)
