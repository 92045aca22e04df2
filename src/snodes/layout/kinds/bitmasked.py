"""An array of cells, followed by one bit for each that says whether it is active."""

from snodes.ir.statements import Pointer, fence
from snodes.ir.types import u32
from snodes.ir.values import Value, constant, value
from snodes.layout.buffers import round_up
from snodes.layout.level import Level, Load, Step
from snodes.layout.walk import zero


class Bitmasked(Level):
    kind = "bitmasked"
    sparse = True

    def _mask_offset(self) -> int:
        return round_up(self.count * self.cell_bytes, 4)

    def container_bytes(self) -> int:
        return self._mask_offset() + round_up(self.count, 32) // 8

    def container_alignment(self) -> int:
        return max(self.cell_alignment, 4)

    def _bit(self, container: Pointer, step: Step) -> tuple[Pointer, Value]:
        return (container + self._mask_offset()).at(step.position >> 5, 4), constant(u32, 1) << step.position

    def lookup(self, container: Pointer, step: Step, load: Load) -> Value:
        word, bit = self._bit(container, step)
        return load(word, u32) & bit

    def activate(self, container: Pointer, step: Step) -> Value:
        word, bit = self._bit(container, step)
        word.atomic("or", bit, word.load(u32, coherent=True) & bit == 0)
        return value(True)

    def has_marks(self, step: Step) -> bool:
        return True

    def mark(self, container: Pointer, step: Step, where: Value) -> None:
        word, bit = self._bit(container, step)
        word.atomic("or", bit, where, crowded=True)

    def deactivate(self, container: Pointer, step: Step) -> None:
        word, bit = self._bit(container, step)
        zero(self.cell(container, step.position), self.cell_bytes)
        fence()  # Whoever finds the bit clear, and sets it, writes after these zeros.
        word.atomic("and", ~bit)
