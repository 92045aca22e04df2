"""Works out how each value differs from lane to lane, and which loops the lanes leave separately."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from snodes.ir.nodes import Block, Op, are_table, walk

_TARGETS = ("for", "loop", "scope")


class Pattern(NamedTuple):
    """A value that is one scalar plus a constant for each lane."""

    offsets: tuple[int, ...]
    multiple: int = 1
    """A power of two that divides the scalar."""


def _multiple(op: Op) -> int:
    """A power of two that divides a uniform integer, such as the first index of a group."""
    if op.code == "const":
        return min(int(op.attr & -op.attr) or 64, 64)
    return max(map(_multiple, op.args)) if op.code == "mul" else 1


def _reads(block: Block) -> Counter[Op]:
    return Counter(op.args[0] for op in walk(block) if op.code == "get")


class Uniformity:
    """A value is uniform (one scalar), patterned, or varying (a vector)."""

    def __init__(self, body: Block, width: int, arguments: Iterable[Op] = ()) -> None:
        self.patterns: dict[Op, Pattern] = {}
        self.varying: set[Op] = set(arguments if width > 1 else ())
        self.divergent: set[Op] = set()
        """The ifs, loops and scopes whose bodies may run for only some of the lanes that reach them."""
        self.narrowing: set[Op] = set()
        """The ops that some lanes may not come out of, having left a loop or scope around them."""
        self._width = width
        self._depths: dict[Op, int] = {}
        size = -1
        while width > 1 and size != (size := len(self.varying) + len(self.divergent)):
            self._block(body, [])
        self.unmasked = {op for each in walk(body) for block in each.blocks for op in self._unmasked(block)}
        """What a `while` loop goes on doing for the lanes that have left it, because that is harmless.

        Its next turn then need not wait to learn who is still in it.
        """

    def _unmasked(self, block: Block) -> Iterator[Op]:
        loops = [op for op in block if op.code == "loop" and op in self.divergent]
        reads, declared = _reads(block if loops else []), {op for op in block if op.code == "var"}
        for loop in loops:
            inside = _reads(loop.blocks[0])
            changed = {op.args[0] for op in walk(loop.blocks[0]) if op.code == "set"}
            own = {each for each in changed & declared if inside[each] == reads[each]}
            for op in loop.blocks[0]:
                if op.code in ("if", "set") or (op.code == "load" and op.access.region is not None):
                    yield from [op] * all(
                        x.pure or x.code in ("if", "get") or (x.code == "set" and x.args[0] in own)
                        for x in walk([op])
                    )

    def is_uniform(self, op: Op) -> bool:
        return op not in self.varying and op not in self.patterns

    def _block(self, block: Block, around: list[Op]) -> None:
        for op in block:
            self._visit(op, around)
            for inner in op.blocks:
                self._block(inner, [*around, op])

    def _visit(self, op: Op, around: list[Op]) -> None:
        uniform = all(map(self.is_uniform, op.args))
        match op.code:
            case "lanes":
                self.patterns[op] = Pattern(tuple(range(self._width)), self._width)
                self.divergent.add(op)
            case "if" | "for":
                if not uniform:
                    self.divergent.add(op)
                if op.code == "for" and not self.is_uniform(op.args[0]):
                    self.varying.add(op)
            case "exit":
                crossed = around[around.index(op.attr) :]
                if not self.divergent.isdisjoint(crossed):
                    self.divergent.update(each for each in crossed if each.code in _TARGETS)
                    self.narrowing.update(crossed[1:])
            case "set":
                variable = op.args[0]
                if not uniform or not self.divergent.isdisjoint(around[self._depths[variable] :]):
                    self.varying.add(variable)
            case "atomic" | "cas" | "invoke":
                self.varying.add(op)
            case "array":
                self.varying.update([] if are_table(op.args) else [op])
            case "call":
                if not uniform or op.function.result is None:  # A report is made once for each lane.
                    self.varying.add(op)
            case _:
                if op.code == "var":
                    self._depths[op] = len(around)
                if not uniform and op not in self.varying:
                    self._derive(op)

    def _derive(self, op: Op) -> None:
        pattern = self._pattern(op) if self.varying.isdisjoint(op.args) else None
        self.patterns.pop(op, None)
        if pattern is None:
            self.varying.add(op)
        elif any(pattern.offsets):
            self.patterns[op] = pattern

    def _pattern(self, op: Op) -> Pattern | None:
        """In each rule, doing the op on the operands' scalars gives the result's scalar."""
        flat = Pattern((0,) * self._width)
        a, *others = (self.patterns.get(arg, flat) for arg in op.args)
        source = op.args[0]
        if op.code in ("advance", "prefetch"):
            return a
        if op.code == "convert" and source.type.kind == op.type.kind == "int":
            cannot_wrap = source.low > source.type.low and source.high < source.type.high
            return a if cannot_wrap or op.type.bits <= source.type.bits else None
        if len(others) != 1 or (op.args[1].type.kind, op.args[1].type.bits >= 32) != ("int", True):
            return None
        if op.code in ("add", "sub", "offset"):
            scale = {"add": 1, "sub": -1}.get(op.code, op.attr)
            offsets = tuple(x + scale * y for x, y in zip(a.offsets, others[0].offsets, strict=True))
            multiples = (self.patterns[x].multiple if x in self.patterns else _multiple(x) for x in op.args)
            return Pattern(offsets, min(multiples) if op.code == "add" else 1)
        if op.args[1].code != "const":
            return None
        n = op.args[1].attr
        if op.code == "mul" and abs(n) < 1 << 20:
            return Pattern(tuple(x * n for x in a.offsets))
        if (
            0 <= min(a.offsets) <= max(a.offsets) < a.multiple
        ):  # The offsets fill bits that the scalar leaves clear.
            if op.code == "shr":
                return Pattern(tuple(x >> n for x in a.offsets), max(a.multiple >> n, 1))
            if op.code == "and":
                return Pattern(tuple(x & n for x in a.offsets), a.multiple)
        return None
