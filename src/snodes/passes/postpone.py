"""Postpones the deactivation of bitmasked cells until their loop is over.

    each i:                           each i:
        write(i + 1, 1, x)      =>        write(i + 1, 1, x)
        deactivate(i)                     condemn(i)
                                      a task of its own deactivates the condemned cells

Nothing vanishes while the loop runs, so its walks can be shared, it may have tiles, and it may run twice.

That is legal where an iteration does nothing more in the tree once it has deactivated. Iterations run in any
order, and this is the one in which all deactivations come last. The extra task looks at every block, so it
is for a loop that does too, or that would need a scrub anyway.
"""

from snodes.analysis.contention import contested_levels
from snodes.analysis.effects import Effects, action_of, parallel_loop
from snodes.ir.nodes import LOOPS, Block, Op, walk
from snodes.ir.optimisations import applies
from snodes.layout.actions import Condemn, Deactivate
from snodes.layout.domains import Cells
from snodes.layout.level import Level


def _comes_last(block: Block, last: set[Op], others: set[Op]) -> bool:
    """Whether none of the `others` can run after one of the `last`."""
    is_done = False
    for op in block:
        inside = set(walk([op]))
        has_last, has_others = not inside.isdisjoint(last), not inside.isdisjoint(others)
        if has_others and (is_done or (has_last and op.code in LOOPS)):
            return False
        if has_others and has_last and not all(_comes_last(each, last, others) for each in op.blocks):
            return False
        is_done |= has_last
    return True


def postpone_deactivations(body: Block) -> list[Level]:
    """Gives the levels in which it did."""
    effects, loop = Effects(body), parallel_loop(body)
    if loop is None or not effects.unlinked:
        return []
    visited = [loop.attr.level] if isinstance(loop.attr, Cells) else []
    found = []
    for level in dict.fromkeys(contested_levels(body) + visited):
        ops = set(effects.in_tree[level.path[0]])
        last = {op for op in ops if isinstance(op.attr, Deactivate) and op.attr.level is level}
        if not (last and level.note_words() and not level.children):
            continue
        is_alone = not any(op.code == "change" and action_of(op).shrinks for op in ops - last)
        if applies("postponement", is_alone and _comes_last(loop.blocks[0], last, ops - last)):
            for op in last:
                op.attr = Condemn(level, op.attr.shift)
            found.append(level)
    return found
