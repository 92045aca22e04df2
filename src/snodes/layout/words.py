"""Loads, stores and atomics on a scalar that a codec keeps in a word, where other threads may keep theirs."""

from __future__ import annotations

from collections.abc import Callable

from snodes.ir.nodes import Op
from snodes.ir.statements import Pointer, Variable, block, leave, when
from snodes.ir.types import DType, u1, u32
from snodes.ir.values import Scalar, Value, cast, constant
from snodes.layout.codecs import Codec


class CellInWord(Pointer):
    """A cell that starts so many bits into a word."""

    __slots__ = ("bit",)

    def __init__(self, op: Op, bit: Value) -> None:
        super().__init__(op)
        self.bit = bit


class WordAccess:
    """Of the word of this type, at this offset in a cell. Where the condition fails, it reads as zeros."""

    def __init__(
        self, codec: Codec, dtype: DType, cell: Pointer, offset: int, where: Scalar, region: object
    ) -> None:
        self._codec, self._dtype, self._region = codec, dtype, region
        self._address, self._where = cell + offset, cast(where, u1)
        self._bit: Scalar = cell.bit if isinstance(cell, CellInWord) else 0

    def _own(self, word: Value) -> Value:
        return cast(word, self._codec.wide) >> self._bit

    def _in_place(self, bits: Value) -> Value:
        return cast(bits << self._bit, self._dtype)

    def _latest(self) -> Value:
        return self._address.load(self._dtype, self._where, region=self._region, coherent=True)

    def load(self, movable: bool) -> Value:
        word = self._address.load(self._dtype, self._where, region=self._region, movable=movable)
        return self._codec.extract(self._own(word))

    def store(self, new: Value, is_alone: bool) -> None:
        """It `is_alone` if nothing else is kept in the word."""
        codec, zeros = self._codec, constant(self._codec.wide, 0)
        if is_alone and not codec.reads_others:
            self._address.store(self._in_place(codec.bits_for(new, zeros)), self._where, region=self._region)
        elif codec.mask.bit_count() == 1:
            self._store_bit(self._in_place(codec.bits_for(new, zeros)))
        else:
            self.change(lambda word: codec.bits_for(new, word))

    def atomic(self, operator: str, operand: Value) -> Value:
        return self._codec.extract(self.change(lambda word: self._codec.bits_after(operator, operand, word)))

    def _mask(self) -> Value:
        return self._in_place(constant(self._codec.wide, self._codec.mask))

    def _store_bit(self, bit: Value) -> None:
        """Threads that set and clear bits of one word need not try again, as they would with `change`."""
        mask, zeros = self._mask(), constant(self._dtype, 0)
        differs = self._where & (self._latest() & mask != bit)
        for operator, operand, is_wanted in (("or", mask, bit != zeros), ("and", ~mask, bit == zeros)):
            self._address.atomic(
                operator, operand, differs & is_wanted, region=self._region, crowded=self._dtype is u32
            )

    def change(self, bits_for: Callable[[Value], Value]) -> Value:
        """Tries until no other thread has come between. Gives the word as it was."""
        latest = Variable(self._latest())
        with block("loop") as retry:
            old = latest.get()
            new = old & ~self._mask() | self._in_place(bits_for(self._own(old)))
            differs = self._where & (new != old)
            seen = self._address.compare_and_swap(old, new, differs, region=self._region)
            with when(~differs | (seen == old)):
                leave(retry)
            latest.set(seen)
        return self._own(latest.get())
