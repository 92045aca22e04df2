"""Codecs: how a scalar is kept in a *word*, which is an unsigned integer of 8 to 64 bits.

    word    | unused | code of c | code of b | code of a |

A word holds each code XOR that of its field's *background*. So a word of zeros, which is what a free block
and an inactive cell are made of, reads as the backgrounds, and no kind of node needs to know of them.

Here a word is a u32 or a u64, whatever its size in memory.
"""

from __future__ import annotations

import copy
import functools
import itertools
import operator
from collections.abc import Sequence

from snodes.ir.builder import Builder
from snodes.ir.quantised import Fixed, Float, decode_shared, encode_shared
from snodes.ir.small import Small
from snodes.ir.types import UNSIGNED, DType, Number, u32, u64
from snodes.ir.values import COMBINE, Value, bit_cast, cast, constant


def _field_of(word: Value, first: int, bits: int) -> Value:
    code = u32 if bits <= 32 else u64
    return cast(word >> first, code) & constant(code, (1 << bits) - 1)


class Codec:
    """As it stands, it takes some bits of a word as they are."""

    reads_others = False
    """Whether a store depends on what its bits held before."""

    def __init__(self, wide: DType, mask: int) -> None:
        self.wide, self.mask = wide, mask
        """The type of the word, and the bits that a store may change."""

    def extract(self, word: Value) -> Value:
        return word & constant(self.wide, self.mask)

    def bits_for(self, x: Value, word: Value) -> Value:
        """What the bits under `mask` become when `x` is stored in this word."""
        return cast(x, self.wide)

    def bits_after(self, name: str, operand: Value, word: Value) -> Value:
        """The same for an atomic operator."""
        return self.bits_for(COMBINE[name](self.extract(word), operand), word)


class Single(Codec):
    """One scalar, from the bit `first` up."""

    def __init__(self, wide: DType, kind: DType, first: int, background: Number) -> None:
        super().__init__(wide, (1 << kind.bits) - 1 << first)
        self.kind, self._first, self._blank = kind, first, 0
        with Builder():
            self._blank = int(self._encode(constant(kind.computed, background)).known or 0)

    def _encode(self, x: Value) -> Value:
        kind = self.kind
        code = kind.encode(x) if isinstance(kind, Small) else bit_cast(x, UNSIGNED[kind.bits])
        return code ^ constant(code.dtype, self._blank)

    def extract(self, word: Value) -> Value:
        kind, code = self.kind, _field_of(word, self._first, self.kind.bits)
        code ^= constant(code.dtype, self._blank)
        return (
            kind.decode(code) if isinstance(kind, Small) else bit_cast(cast(code, UNSIGNED[kind.bits]), kind)
        )

    def bits_for(self, x: Value, word: Value) -> Value:
        return cast(self._encode(x), self.wide) << self._first

    def bits_after(self, name: str, operand: Value, word: Value) -> Value:
        if isinstance(self.kind, Fixed) and name == "add":  # Whole steps add up alike in any order.
            return self.of_steps().bits_after(name, self.kind.steps(operand), word)
        return super().bits_after(name, operand, word)

    def of_steps(self) -> Single:
        """For a fixed-point number: the same bits as an integer."""
        assert isinstance(self.kind, Fixed)
        twin = copy.copy(self)
        twin.kind = self.kind.digits
        return twin


class SharedExponent:
    """Floats with one exponent, which follows the digits of them all."""

    def __init__(
        self, wide: DType, kinds: Sequence[Float], first: int, backgrounds: Sequence[Number]
    ) -> None:
        self.wide, self.kinds, self._blank = wide, kinds, 0
        self._firsts = list(itertools.accumulate((kind.frac for kind in kinds), initial=first))
        self.mask = (1 << self._firsts[-1] + kinds[0].exp) - (1 << first)
        with Builder():
            given = [constant(kind.computed, x) for kind, x in zip(kinds, backgrounds, strict=True)]
            self._blank = int(self.bits_for(given).known or 0)

    def extract(self, word: Value, position: int) -> Value:
        kind, word = self.kinds[position], word ^ constant(self.wide, self._blank)
        exponent = _field_of(word, self._firsts[-1], kind.exp)
        return decode_shared(kind, exponent, _field_of(word, self._firsts[position], kind.frac))

    def bits_for(self, xs: Sequence[Value]) -> Value:
        exponent, codes = encode_shared(self.kinds, xs)
        parts = (
            cast(x, self.wide) << first for x, first in zip([*codes, exponent], self._firsts, strict=True)
        )
        return functools.reduce(operator.or_, parts) ^ constant(self.wide, self._blank)


class Sharer(Codec):
    """One of those. A store may change the exponent, and so round the others again."""

    reads_others = True

    def __init__(self, group: SharedExponent, position: int) -> None:
        super().__init__(group.wide, group.mask)
        self.group, self.position = group, position

    def extract(self, word: Value) -> Value:
        return self.group.extract(word, self.position)

    def bits_for(self, x: Value, word: Value) -> Value:
        positions = range(len(self.group.kinds))
        return self.group.bits_for(
            [x if n == self.position else self.group.extract(word, n) for n in positions]
        )
