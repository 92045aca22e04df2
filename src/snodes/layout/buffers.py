"""Names for pieces of device memory. The device keeps each one's address and size."""

from __future__ import annotations

from collections.abc import Callable

from snodes.ir.nodes import Parameter
from snodes.ir.statements import Pointer
from snodes.ir.types import pointer
from snodes.ir.values import Scalar


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class Buffer(Parameter):
    """`bytes_in_use` emits the size of what a backup must keep.

    A buffer without it is *transient*: a launch that writes it may run again without it being put back.
    """

    is_short_lived = False
    """Whether programs make and drop many like it, and never resize one."""

    def __init__(
        self, name: str, bytes_in_use: Callable[[], Scalar] | None = None, alignment: int = 16
    ) -> None:
        super().__init__(name, pointer, alignment)
        self.bytes_in_use = bytes_in_use

    @property
    def start(self) -> Pointer:
        return Pointer(self.op)
