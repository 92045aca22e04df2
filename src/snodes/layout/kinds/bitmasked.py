"""An array of cells, and two bits for each.

| cells | whether each is active | notes: whether this task has deactivated it while others may write |
"""

from snodes.ir.statements import Pointer, Variable, block, fence, leave, when
from snodes.ir.types import u32
from snodes.ir.values import Value, apply, cast, constant, value
from snodes.layout.buffers import round_up
from snodes.layout.level import Level, Load, Step
from snodes.layout.walk import zero


class Bitmasked(Level):
    kind = "bitmasked"
    sparse = True

    def _mask_offset(self) -> int:
        return round_up(self.count * self.cell_bytes, 4)

    def container_bytes(self) -> int:
        return self._mask_offset() + 8 * self.note_words()

    def note_words(self) -> int:
        return round_up(self.count, 32) // 32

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

    def deactivate(self, container: Pointer, step: Step, is_contested: bool) -> None:
        word, bit = self._bit(container, step)
        zero(self.cell(container, step.position), self.cell_bytes)
        if is_contested:
            fence()  # Whoever finds the bit clear, and sets it, writes after these zeros.
            (word + 4 * self.note_words()).atomic("or", bit, crowded=True)
        word.atomic("and", ~bit, crowded=True)

    def scrub(self, container: Pointer, word: Value) -> None:
        active = (container + self._mask_offset()).at(word, 4)
        notes = active + 4 * self.note_words()
        noted = notes.load(u32)
        with when(noted != 0):
            notes.store(constant(u32, 0))
            left = Variable(noted & ~active.load(u32))
            with block("loop") as each:
                with when(left == 0):
                    leave(each)
                position = word * 32 + cast(apply("popcount", ~left & (left - 1)), word.dtype)
                zero(self.cell(container, position), self.cell_bytes, sparingly=True)
                left.set(left & (left - 1))
