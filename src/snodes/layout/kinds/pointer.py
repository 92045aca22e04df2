"""An array of slots. An active cell is a block in the level's pool."""

from snodes.ir.statements import Pointer, Variable, block, int32, leave, on_any_thread, when
from snodes.ir.types import i32
from snodes.ir.values import Scalar, Value, maximum
from snodes.layout.level import Level, Load, Step

_BUSY = -1


def claim(link: Pointer, step: Step) -> Value:
    """The slot at `link`, after taking a block if there was none. Only one thread takes it."""
    slot = Variable(int32(_BUSY))
    with block("loop") as retry:
        with when(slot < 0):
            slot.set(link.load(i32, coherent=True))
            # Every thread of the device would wait for that one word, so only those read it that must.
            with when(slot == 0), when(~step.level.pool.is_starved()):
                slot.set(link.compare_and_swap(int32(0), int32(_BUSY), crowded=True))
                with when(slot == 0):
                    slot.set(step.level.pool.take(step.coordinates))
                    link.atomic("exchange", slot.get())
        # Threads in lockstep leave together: on AMD, one that waited alone would starve the winner.
        with when(~on_any_thread(slot < 0)):
            leave(retry)
    return slot.get()


def drop(link: Pointer, level: Level, where: Scalar = True) -> None:
    """Empties a link, and tells the pools which blocks may have lost their cell."""
    slot = link.atomic("exchange", int32(0), where)
    own, *below = level.pools()
    with when(slot > 0):
        own.suspect(slot)
    with when(slot < 0):  # Two threads may now take a block for the cell, and one of those will be lost.
        own.suspect_all()
    for pool in below:
        pool.suspect_all(slot != 0)


class PointerLevel(Level):
    kind = "pointer"
    sparse = pooled = only_links = names_suspects = True

    def container_bytes(self) -> int:
        return 4 * self.count

    def container_alignment(self) -> int:
        return 4

    def lookup(self, container: Pointer, step: Step, load: Load) -> Value:
        return maximum(load(container.at(step.position, 4), i32), int32(0))

    def activate(self, container: Pointer, step: Step) -> Value:
        return claim(container.at(step.position, 4), step)

    def deactivate(self, container: Pointer, step: Step, is_contested: bool) -> None:
        drop(container.at(step.position, 4), self)

    def unlink(self, container: Pointer, step: Step) -> None:
        container.at(step.position, 4).store(int32(0))
