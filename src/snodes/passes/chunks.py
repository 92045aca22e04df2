"""Splits a serial loop over a list into one over its chunks and one within each, so a chunk is found once."""

from __future__ import annotations

from snodes.ir.builder import Builder
from snodes.ir.nodes import Block, Op, walk
from snodes.ir.optimisations import applies
from snodes.ir.rewrite import Rewriter, prune
from snodes.ir.statements import serial
from snodes.ir.values import Value, cast, constant, minimum, narrow, shift_right

_FEWEST_BITS = 3


def _chunk_bits(loop: Op) -> int:
    """How many low bits of the index pick an item within what a lookup finds, or 0 with no such lookup."""
    if loop.code != "for" or loop.args[0].high != 0 or loop.low != 0:
        return 0
    found: dict[Op, int] = {}
    bits = []
    for op in loop.blocks[0]:
        if op.code == "shr" and op.args[0] is loop and op.args[1].code == "const":
            found[op] = op.args[1].attr
        elif op.pure and (shifts := [found[arg] for arg in op.args if arg in found]):
            found[op] = min(shifts)
            if op.code == "load" and op.access.region is None:
                bits.append(found[op])
    return min(bits) if bits and _FEWEST_BITS <= min(bits) < loop.type.bits - 1 else 0


class _Splitter(Rewriter):
    def __init__(self, loops: dict[Op, int]) -> None:
        super().__init__()
        self._loops = loops
        self._parts: dict[Op, tuple[Value, Value]] = {}
        self._outer: dict[Op, Op] = {}

    def may_set(self, loop: Op) -> None:
        return None

    def rewrite(self, op: Op) -> Op | None:
        if op.code == "exit" and op.attr in self._parts:
            self.new[op.attr] = self._outer[op.attr]  # Nothing after an exit uses the index.
            index = self._index(op.attr)
            self.copy(op)
            self.new[op.attr] = index.op
            return None
        if op.code in ("shr", "and") and op.args[0] in self._parts and op.args[1].code == "const":
            (chunk, item), bits, number = self._parts[op.args[0]], self._loops[op.args[0]], op.args[1].attr
            if op.code == "shr" and number >= bits:
                return shift_right(chunk, number - bits).op
            if op.code == "and" and number == (1 << bits) - 1:
                return item.op
        if op not in self._loops:
            return self.copy(op)
        stop, size = self.operands(op)[1], constant(op.type, 1 << self._loops[op])
        zero = constant(op.type, 0)
        with serial(zero, cast(stop > 0, op.type) * ((stop - 1) // size + 1)) as chunk:  # noqa: SIM117
            with serial(zero, minimum(stop - chunk * size, size)) as item:
                self._outer[op] = chunk.op
                self._parts[op] = narrow(chunk, 0, (op.high >> self._loops[op]) + 1), item
                self.new[op] = self._index(op).op
                self.block(op.blocks[0])
        return None

    def _index(self, loop: Op) -> Value:
        chunk, item = self._parts[loop]
        return narrow((chunk << self._loops[loop]) + item, 0, loop.high + 1)


def split_chunk_loops(body: Block) -> Block:
    loops = {op: bits for op in walk(body) if (bits := _chunk_bits(op))}
    if not applies("chunks", loops):
        return body
    with Builder() as builder:
        _Splitter(loops).block(body)
    prune(builder.body)
    return builder.body
