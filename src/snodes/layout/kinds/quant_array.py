"""An array of cells that all lie in one word, the first in its lowest bits."""

from __future__ import annotations

from snodes.errors import LayoutError
from snodes.ir.statements import Pointer, int32
from snodes.ir.types import DType
from snodes.ir.values import Value
from snodes.layout.level import Level
from snodes.layout.lifetime import Lifetime
from snodes.layout.words import CellInWord


class QuantArray(Level):
    kind = "quant_array"
    takes_nodes = False
    shared_word: DType

    def __init__(self, layout: Lifetime, parent: Level, sizes: dict[int, int], word: DType) -> None:
        super().__init__(layout, parent, sizes)
        self.shared_word = word
        if self.count > word.bits:
            raise LayoutError(f"{self.count} cells do not fit in a word of {word.bits} bits")

    def twin(self, parent: Level) -> Level:
        return QuantArray(parent.layout, parent, self.sizes, self.shared_word)

    def container_bytes(self) -> int:
        return self.cell_bytes

    def cell(self, container: Pointer, position: Value) -> Pointer:
        bits = self.places[0].word.bits_used if self.places else 0
        return CellInWord(container.op, position * int32(bits))
