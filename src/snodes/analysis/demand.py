"""Upper bounds, from the values of a launch's parameters, on its groups and the blocks it can take."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from snodes.analysis.relative import TilePlan
from snodes.ir.fold import bounds
from snodes.ir.nodes import LOOPS, Block, Function, Op, Parameter
from snodes.ir.types import Number
from snodes.layout.level import Pool
from snodes.layout.walk import Activation

Values = Mapping[Parameter, Number]
_DEEPEST = 24
"""How far back an expression is followed. Beyond that its bounds are those found in compiling."""


def _is_followed(op: Op, depth: int) -> bool:
    return depth < _DEEPEST and not op.type.is_float and (op.code in LOOPS or (op.pure and op.code != "load"))


def _limits(op: Op, values: Values, found: dict[Op, Op], depth: int = 0) -> Op:
    """A stand-in for `op` that has only its bounds."""
    if op not in found:
        new = found[op] = Op(op.code, op.type)
        low, high = op.low, op.high
        if op.code == "param" and op.type.is_integer and op.attr in values:
            low = high = int(values[op.attr])
        elif _is_followed(op, depth):
            args = tuple(_limits(arg, values, found, depth + 1) for arg in op.args)
            if op.code in LOOPS:
                low, high = args[0].low if op.code == "for" else 0, args[-1].high - 1
            else:
                low, high = bounds(op.code, op.type, args) or (low, high)
        new.low = max(low, op.low)
        new.high = max(min(high, op.high), new.low)
    return found[op]


def most_turns(loops: Collection[Op], values: Values) -> float:
    """How often the innermost of these nested loops can run its body."""
    if any(loop.code == "loop" for loop in loops):
        return math.inf
    found: dict[Op, Op] = {}
    return math.prod(each.high - each.low + 1 for each in (_limits(loop, values, found) for loop in loops))


def limits(ops: Collection[Op], values: Values) -> dict[Op, tuple[int, int]]:
    """The least and the greatest that each integer can be."""
    found: dict[Op, Op] = {}
    return {op: ((known := _limits(op, values, found)).low, known.high) for op in ops}


def parameters_of(loops: Collection[Op]) -> Iterator[Parameter]:
    seen, pending = set[Op](), list(loops)
    while pending:
        if (op := pending.pop()) not in seen:
            seen.add(op)
            yield from [op.attr] * (op.code == "param")
            pending += op.args if _is_followed(op, 0) else ()


class Demand(NamedTuple):
    """What a launch may ask of one pool."""

    blocks_a_turn: tuple[tuple[tuple[Op, ...], float], ...]
    """For each nest of loops, the most blocks that one run of its body takes."""
    unlinks: bool
    """Whether it may deactivate a cell and take another block for it, as often as it likes."""

    def blocks(self, values: Values) -> float:
        return sum(blocks * most_turns(loops, values) for loops, blocks in self.blocks_a_turn)

    @property
    def parameters(self) -> set[Parameter]:
        return {each for loops, _ in self.blocks_a_turn for each in parameters_of(loops)}


def find_demand(
    body: Block, activations: Mapping[Function, Activation], unlinked: Collection[Pool]
) -> dict[Pool, Demand]:
    """For a task that has been lowered, whose slow paths make these activations."""
    found: dict[Pool, dict[tuple[Op, ...], float]] = defaultdict(lambda: defaultdict(float))

    def count(block: Block, loops: tuple[Op, ...], tile: TilePlan | None) -> None:
        for op in block:
            if op.code == "call" and op.attr in activations:
                last, fills_gap = activations[op.attr]
                for level in (level for level in last.path if level.pooled):
                    blocks = math.inf if fills_gap else tile.most_overlapped(level) if tile else 1
                    found[level.pool][loops] += blocks
            elif op.code == "lanes" and op.attr:
                count(op.blocks[0], loops, op.attr)
            else:
                for inner in op.blocks:
                    count(inner, (*loops, op) if op.code in LOOPS else loops, tile)

    count(body, (), None)
    return {pool: Demand(tuple(nests.items()), pool in unlinked) for pool, nests in found.items()}
