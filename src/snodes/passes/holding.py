"""Lets an iteration hold a word of packed fields that no other touches, and store it once with no atomic.

    each i:                          each i:
        write(a[i], read(b[i]))  ->      w = read(word[i])
        write(b[i], 0)                   write(word[i], w with new bits for a and b)

That is legal when every access to the word has the same indices, and those differ between iterations. The
store waits only until the next op that could tell: a branch, a loop, or anything to do with activity.
"""

from __future__ import annotations

from collections.abc import Collection

from snodes.analysis.effects import Effects, indices_of, invariants, parallel_loop, place_of, separates
from snodes.ir.builder import Builder, current
from snodes.ir.nodes import Block, Op, walk
from snodes.ir.optimisations import applies
from snodes.ir.rewrite import Rewriter
from snodes.ir.values import Value, cast, constant, select
from snodes.layout.codecs import Codec
from snodes.layout.level import Level
from snodes.layout.storage import Place, wide_type


def hold_words(body: Block, passive: Collection[Level]) -> Block:
    private = _private_accesses(body, passive)
    if not applies("held_words", private):
        return body
    with Builder() as builder:
        _Holder(private).block(body)
    return builder.body


def _private_accesses(body: Block, passive: Collection[Level]) -> set[Op]:
    effects, loop, private = Effects(body), parallel_loop(body), set[Op]()
    words = [x for x in effects.accesses if isinstance(x, Place) and x.bits_used and x in effects.written]
    if loop is None or not words:
        return private
    varying = set(walk(loop.blocks[0])) - invariants(loop)
    for word in words:
        ops = effects.accesses[word]
        is_own = not word.level.shared_word and all(x.path[0] is not word.level.path[0] for x in passive)
        is_own &= all(op.code in ("read", "write") and indices_of(op) == indices_of(ops[0]) for op in ops)
        if is_own and not effects.may_vanish(word) and separates(indices_of(ops[0]), loop, varying):
            private.update(ops)
    return private


class _Held:
    """What has been written to a word, and is yet to be stored."""

    def __init__(self, word: Place, indices: list[Value]) -> None:
        self._word, self._indices, self._span = word, indices, current().span
        self._mask, self._bits = 0, constant(wide_type(word.kind), 0)
        self._before = cast(word.read(indices), self._bits.dtype)

    def _whole(self) -> Value:
        kept = (1 << self._word.bits_used) - 1 & ~self._mask
        return self._before & constant(self._bits.dtype, kept) | self._bits if kept else self._bits

    def read(self, codec: Codec) -> Value:
        if not self._mask & codec.mask:
            return codec.extract(self._before)
        zeros = constant(codec.wide, 0)
        return codec.extract(select(self._word.contains(self._indices), self._whole(), zeros))

    def write(self, codec: Codec, new: Value) -> None:
        self._bits = self._bits & ~constant(codec.wide, codec.mask) | codec.bits_for(new, self._whole())
        self._span = self._span if self._mask else current().span
        self._mask |= codec.mask

    def store(self) -> None:
        if self._mask:
            builder = current()
            span, builder.span = builder.span, self._span
            self._word.write(self._indices, self._whole())
            builder.span = span


class _Holder(Rewriter):
    def __init__(self, private: set[Op]) -> None:
        super().__init__()
        self._private = private
        self._held: dict[Place, _Held] = {}

    def _store_all(self) -> None:
        for held in self._held.values():
            held.store()
        self._held.clear()

    def block(self, block: Block) -> None:
        super().block(block)
        self._store_all()

    def rewrite(self, op: Op) -> Op | None:
        if op not in self._private:
            if op.blocks or op.code in ("exit", "query", "change"):
                self._store_all()
            return self.copy(op)
        place, operands = place_of(op), self.operands(op)
        wide = wide_type(place.word.kind)
        codec = place.codec or Codec(wide, (1 << place.bits_used) - 1)
        if place.word not in self._held:
            self._held[place.word] = _Held(place.word, operands[: len(place.shift)])
        if op.code == "read":
            return cast(self._held[place.word].read(codec), op.type).op
        self._held[place.word].write(codec, operands[-1])
        return None
