"""An array of cells, and two bits for each.

| cells | whether each is active | notes: whether the task that follows has to look at it |

With up to 16 cells, the notes are the upper half of the one word of bits.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from snodes.ir.statements import Pointer, Variable, block, fence, leave, when
from snodes.ir.types import u32
from snodes.ir.values import Scalar, Value, apply, cast, constant, value
from snodes.layout.buffers import round_up
from snodes.layout.level import Level, Load, Step
from snodes.layout.walk import zero


class Bitmasked(Level):
    kind = "bitmasked"
    sparse = True

    def _mask_offset(self) -> int:
        return round_up(self.count * self.cell_bytes, 4)

    def container_bytes(self) -> int:
        return self._mask_offset() + 4 * self.note_words() + self._notes()[0]

    def _notes(self) -> tuple[int, int]:
        """How many bytes and bits past a cell's bit its note is."""
        return (0, 16) if self.count <= 16 else (4 * self.note_words(), 0)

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
            self.note(container, step, True)
        word.atomic("and", ~bit, crowded=True)

    def note(self, container: Pointer, step: Step, where: Scalar) -> None:
        (word, bit), (gap, shift) = self._bit(container, step), self._notes()
        (word + gap).atomic("or", bit << shift, where, crowded=True)

    @contextmanager
    def _taking_notes(self, container: Pointer, word: Value) -> Iterator[tuple[Pointer, Value]]:
        """Where a word has any: the address of its cells' bits, and the notes."""
        active = (container + self._mask_offset()).at(word, 4)
        gap, shift = self._notes()
        both = (active + gap).load(u32)
        with when((noted := both >> shift) != 0):
            (active + gap).store(both & (1 << shift) - 1)
            yield active, noted

    def _zero(self, container: Pointer, word: Value, bits: Value, sparingly: bool) -> None:
        left = Variable(bits)
        with block("loop") as each:
            with when(left == 0):
                leave(each)
            position = word * 32 + cast(apply("popcount", ~left & (left - 1)), word.dtype)
            zero(self.cell(container, position), self.cell_bytes, sparingly)
            left.set(left & (left - 1))

    def scrub(self, container: Pointer, word: Value) -> None:
        with self._taking_notes(container, word) as (active, noted):
            self._zero(container, word, noted & ~active.load(u32), sparingly=True)

    def deactivate_noted(self, container: Pointer, word: Value, really: Value) -> None:
        with self._taking_notes(container, word) as (active, noted), when(really):
            active.store(active.load(u32) & ~noted)
            self._zero(container, word, noted, sparingly=False)
