"""Tasks that look after a tree: clearing it, freeing unlinked blocks, and rebuilding a table."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from snodes.ir.builder import Builder
from snodes.ir.nodes import Target, Task, alignment
from snodes.ir.rewrite import prune
from snodes.ir.statements import Pointer, barrier, groups, int32, lanes, when
from snodes.ir.types import UNSIGNED, i32, i64
from snodes.ir.values import Scalar, Value, cast, constant, minimum, value
from snodes.layout.domains import Cells
from snodes.layout.level import Level
from snodes.layout.pool import Pool
from snodes.layout.status import Reporter, failed_earlier
from snodes.layout.walk import Found, Walker, descend

_PIECE_WORDS = 2048
"""How much one group clears, so that a few huge blocks still use every core."""


def task(name: str, team: int, build: Callable[[], None], skips_after_error: bool = False) -> Task:
    with Builder() as builder, when(~failed_earlier() if skips_after_error else True):
        build()
    prune(builder.body)
    return Task(builder.body, team, name)


@contextmanager
def spread(target: Target, count: Value) -> Iterator[Value]:
    """Shares out the integers below `count`."""
    size = 1024 if target.lockstep else target.team
    with groups((count + (size - 1)) // size) as group, lanes(minimum(count - group * size, size)) as lane:
        yield group * size + lane


def _for_each(pools: Sequence[Pool], action: Callable[[Pool], None], skips_after_error: bool = False) -> Task:
    def build() -> None:
        with lanes(1):
            for pool in pools:
                action(pool)

    return task(action.__name__, 1, build, skips_after_error)


def _locate(pool: Pool, slot: Value, live: Value) -> Found:
    """Walks to the cell that a block was taken for."""
    return Walker(Reporter()).find(pool.level, pool.origin(slot, live))


def _zero_piece(start: Pointer, size: Scalar, word: int, piece: Scalar) -> None:
    first = cast(piece, i64) * _PIECE_WORDS
    count = size // word if isinstance(size, int) and size <= word * _PIECE_WORDS else None
    with lanes(minimum(size // word - first, _PIECE_WORDS) if count is None else count) as lane:
        start.at(first, word).at(lane, word).store(constant(UNSIGNED[8 * word], 0))


def _wipe(pool: Pool, target: Target) -> Iterator[Task]:
    """Unlinks and zeroes every block. Its children must be gone, and its parents still there."""
    level = pool.level
    holds_data = bool(level.places) or not all(child.only_links for child in level.children)

    def unlink(slot: Value, live: Value) -> None:
        with when(live):
            found = _locate(pool, slot, live)
            with when(found.slot == slot):
                level.deactivate(found.container, found.step)

    def zero_blocks() -> None:
        size = cast(pool.extent(), i64) * pool.block_bytes
        with groups((size + (8 * _PIECE_WORDS - 1)) // (8 * _PIECE_WORDS)) as piece:
            _zero_piece(pool.block(1), size, 8, piece)

    def forget_blocks() -> None:
        with spread(target, pool.extent()) as number:
            if level.only_links:
                unlink(number + 1, pool.birth(number + 1, steady=False) != 0)
            pool.forget(number + 1)

    if holds_data:
        yield task("zero_blocks", target.team, zero_blocks, skips_after_error=True)
    yield task("forget_blocks", target.team, forget_blocks, skips_after_error=True)


def _zero_containers(level: Level, target: Target) -> Task:
    assert level.parent is not None
    parent = Cells(level.parent) if level.parent.path else None

    def build() -> None:
        size = level.container_bytes_now()
        word = min(alignment(level.home.block(0).op, level.offset | level.container_bytes()), 8)
        word = min([word, *(each.cell_bytes & -each.cell_bytes for each in level.path[:-1])])
        word = min([word, *(each.offset & -each.offset or 8 for each in level.path)])
        pieces = cast((value(size) + (word * _PIECE_WORDS - 1)) // (word * _PIECE_WORDS), i64)
        blocks = cast(level.home.extent() if isinstance(level.home, Pool) else 1, i64)
        containers = parent.count if parent else 1
        with groups(blocks * containers * pieces) as group:
            container = group // pieces
            cell = level.home.block(container // containers + 1)
            if parent:
                visit = parent.visit(dict.fromkeys(parent.extents, int32(0)), container % containers)
                for each, position in zip(parent.inner, visit.positions, strict=True):
                    cell = each.cell(cell + each.offset, position)
            _zero_piece(cell + level.offset, size, word, group % pieces)

    return task("zero_containers", target.team, build, skips_after_error=True)


def _sparse_tops(level: Level) -> Iterator[Level]:
    if level.sparse:
        yield level
    else:
        for child in level.children:
            yield from _sparse_tops(child)


def clear(level: Level, target: Target) -> list[Task]:
    """Deactivates everything at and below `level`. Under pointers, the cost follows the live blocks."""
    pools = [each.pool for each in level.below() if each.pooled][::-1]
    tasks = [each for pool in pools for each in _wipe(pool, target)]
    tasks += [_zero_containers(top, target) for top in _sparse_tops(level) if not top.only_links]
    return [*tasks, _for_each(pools, Pool.restart, skips_after_error=True)] if pools else tasks


def reclaim(pools: Sequence[Pool], target: Target) -> list[Task]:
    """Frees each block that the walk to its origin no longer finds."""
    sweeps = [_sweep(pool, target) for pool in pools]
    return [_for_each(pools, Pool.remember_extent), *sweeps] if pools else []


def _sweep(pool: Pool, target: Target) -> Task:
    def build() -> None:
        with groups(pool.extent()) as number:
            slot = number + 1
            live = pool.birth(slot, steady=False) != 0
            barrier()
            with when(live):  # noqa: SIM117
                with when(_locate(pool, slot, live).slot != slot):
                    with lanes(pool.block_bytes // 8) as lane:
                        pool.block(slot).at(lane, 8).store(constant(i64, 0))
                    with lanes(1):
                        pool.give_back(slot)

    return task("reclaim", min(target.team, 64), build)


def relink(pool: Pool, target: Target) -> Task:
    """Puts every live block into a level's new, empty container."""

    def build() -> None:
        with spread(target, pool.extent()) as number, when(pool.birth(number + 1) != 0):
            *above, step = pool.level.steps(pool.origin(number + 1))
            container = descend(pool.level.home.block(0), above) + pool.level.offset
            pool.level.link(container, step, cast(number + 1, i32))

    return task("relink", target.team, build)
