"""Counting and interleaving bits, in a kernel's value or in each entry of an array."""

from typing import Any

from snodes.ir.values import Value, apply


def ones(word: Any) -> Any:
    """How many bits of an unsigned 32-bit word are set."""
    if isinstance(word, Value):
        return apply("popcount", word)
    word = word - ((word >> 1) & 0x55555555)  # NumPy has `bitwise_count` only from version 2.
    word = (word & 0x33333333) + ((word >> 2) & 0x33333333)
    return ((((word + (word >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24) & 0x3F


def morton_share(x: Any, axis: int, dimensions: int, bits: int) -> Any:
    """One axis's share of a Morton code, for an `x` of at most `bits` bits, which are at most 32.

    The code is the sum of the shares. It interleaves the coordinates' bits, the last axis lowest, so points
    with near codes are near in space: (0b11, 0b00) gives 0b1010. Their order is called Z-order.
    """
    for run in (16, 8, 4, 2, 1):
        if run < bits:
            mask = sum(1 << (n - n % run) * dimensions + n % run for n in range(bits))
            x = (x | x << run * (dimensions - 1)) & mask
    return x << (dimensions - 1 - axis)
