"""Tasks that look after a tree: clearing it, backing it up, freeing blocks, and rebuilding a table."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from snodes.ir.builder import Builder
from snodes.ir.nodes import Task, alignment
from snodes.ir.optimisations import applies
from snodes.ir.rewrite import prune
from snodes.ir.schedule import Schedule
from snodes.ir.statements import Pointer, barrier, groups, int32, lanes, when
from snodes.ir.types import UNSIGNED, i32, i64
from snodes.ir.values import Scalar, Value, cast, constant, maximum, minimum, value
from snodes.layout.buffers import Buffer
from snodes.layout.domains import Cells, unravel
from snodes.layout.level import Level, Pool
from snodes.layout.pool import TALLY
from snodes.layout.status import Reporter, Workspace, halted_earlier, is_wanting
from snodes.layout.walk import Found, Walker, descend, zero

_PIECE_WORDS = 2048
"""How much one group clears, so that a few huge blocks still use every core."""
_FEW_WORDS = 32
"""Things smaller than this would leave most of a team idle, so a group clears several."""

Job = tuple[Value, Callable[[Value], None]]
"""A number of groups, and what to do in one."""


def task(name: str, team: int, build: Callable[[], None], obeys_halts: bool = False) -> Task:
    with Builder() as builder, when(~halted_earlier() if obeys_halts else True):
        build()
    prune(builder.body)
    return Task(builder.body, team, name)


@contextmanager
def spread(schedule: Schedule, count: Value) -> Iterator[Value]:
    """Shares out the integers below `count`."""
    size = 1024 if schedule.lockstep else schedule.team
    with groups((count + (size - 1)) // size) as group, lanes(minimum(count - group * size, size)) as lane:
        yield group * size + lane


def _locate(pool: Pool, slot: Value, live: Value) -> Found:
    """Walks to the cell that a block was taken for."""
    return Walker(Reporter()).find(pool.level, pool.origin(slot, live))


def _zero_piece(start: Pointer, size: Scalar, word: int, piece: Scalar) -> None:
    first = cast(piece, i64) * _PIECE_WORDS
    count = size // word if isinstance(size, int) and size <= word * _PIECE_WORDS else None
    with lanes(minimum(size // word - first, _PIECE_WORDS) if count is None else count) as lane:
        start.at(first, word).at(lane, word).store(constant(UNSIGNED[8 * word], 0))


def _share_out(parts: Sequence[Job], emptied: Sequence[Pool] = ()) -> None:
    """One launch for jobs that do not depend on each other. The last group to end restarts `emptied`."""
    most = functools.reduce(maximum, (cast(count, i64) for count, _ in parts), constant(i64, 1))
    with groups(most) as group:
        for count, do in parts:
            with when(group < count):
                do(group)
        if emptied:
            barrier()
            with lanes(1), when(emptied[0].counter(TALLY).atomic("add", int32(1)) == int32(most - 1)):
                for pool in emptied:
                    pool.restart()


def _zero_blocks(pool: Pool) -> Job:
    size = cast(pool.extent(), i64) * pool.block_bytes
    return (size + (8 * _PIECE_WORDS - 1)) // (8 * _PIECE_WORDS), partial(_zero_piece, pool.block(1), size, 8)


def _has_large_chunks(pool: Pool) -> bool:
    """Whether its blocks hold a list's items, and so many that zeroing only some is worth a launch."""
    items = pool.level.head.last
    return not items.starts_node and items.region is pool and pool.block_bytes > 32 * _PIECE_WORDS


def _zero_items(pool: Pool) -> Job:
    """What lies past a list's end is zero already."""
    cells, pieces = Cells(pool.level.head.last), -(-pool.block_bytes // (8 * _PIECE_WORDS))

    def zero_piece(group: Value) -> None:
        slot = int32(group // pieces) + 1
        items = cast(minimum(cells.items_from(cells.origin(slot)), int32(cells.count)), i64)
        with when((pool.birth(slot) != 0) & (items > 0)):
            _zero_piece(pool.block(slot), items * cells.level.cell_bytes + 7, 8, group % pieces)

    return cast(pool.extent(), i64) * pieces, zero_piece


def _forget_blocks(pool: Pool, schedule: Schedule) -> Job:
    """Unlinks every block too, so the pool's parents must still be there."""
    level, size = pool.level, 1024 if schedule.lockstep else schedule.team

    def forget(group: Value) -> None:
        with lanes(minimum(pool.extent() - int32(group) * size, size)) as lane:
            slot = int32(group) * size + lane + 1
            if level.only_links:
                with when(live := pool.birth(slot, unchanging=False) != 0):
                    found = _locate(pool, slot, live)
                    with when(found.slot == slot):
                        level.unlink(found.container, found.step)
            pool.forget(slot)

    return (pool.extent() + (size - 1)) // size, forget


def _container_count(level: Level) -> Value:
    """Those in free blocks count too."""
    blocks = cast(level.home.extent() if isinstance(level.home, Pool) else 1, i64)
    return blocks * math.prod(each.count for each in level.path[:-1] if each.home is level.home)


def _container(level: Level, number: Value) -> Pointer:
    above = [each for each in level.path[:-1] if each.home is level.home]
    slot, *positions = unravel(number, [0, *(each.count for each in above)])
    cell = level.home.block(slot + 1)
    for each, position in zip(above, positions, strict=True):
        cell = each.cell(cell + each.offset, position)
    return cell + level.offset


def _zero_containers(level: Level) -> Job:
    size = level.container_bytes_now()
    word = min(alignment(level.home.block(0).op, level.offset | level.container_bytes()), 8)
    word = min([word, *(each.cell_bytes & -each.cell_bytes for each in level.path[:-1])])
    word = min([word, *(each.offset & -each.offset or 8 for each in level.path)])
    pieces = cast((value(size) + (word * _PIECE_WORDS - 1)) // (word * _PIECE_WORDS), i64)

    def clear_piece(group: Value) -> None:
        _zero_piece(_container(level, group // pieces), size, word, group % pieces)

    def clear_several(group: Value) -> None:
        words = level.container_bytes() // word
        first = group * _PIECE_WORDS
        with lanes(minimum(_container_count(level) * words - first, _PIECE_WORDS)) as lane:
            at = _container(level, (first + lane) // words).at((first + lane) % words, word)
            at.store(constant(UNSIGNED[8 * word], 0))

    if isinstance(size, int) and size // word < _FEW_WORDS:
        return (_container_count(level) * (size // word) + (_PIECE_WORDS - 1)) // _PIECE_WORDS, clear_several
    return _container_count(level) * pieces, clear_piece


def _sparse_tops(level: Level) -> Iterator[Level]:
    if level.sparse:
        yield level
    else:
        for child in level.children:
            yield from _sparse_tops(child)


def clear(level: Level, schedule: Schedule) -> list[Task]:
    """Deactivates everything at and below `level`. Under pointers, the cost follows the live blocks."""
    pools = level.pools()[::-1]
    stages: list[list[Callable[[], Job]]] = [] if pools else [[]]
    for pool in pools:  # Children first: unlinking walks through parents.
        stages.append([partial(_forget_blocks, pool, schedule)])
        if applies("chunks", _has_large_chunks(pool)):
            stages.insert(-1, [partial(_zero_items, pool)])
        elif pool.level.places or not all(child.only_links for child in pool.level.children):
            stages[-1].append(partial(_zero_blocks, pool))
    stages[-1] += [partial(_zero_containers, top) for top in _sparse_tops(level) if not top.only_links]

    def build(stage: list[Callable[[], Job]]) -> None:
        _share_out([job() for job in stage], pools if stage is stages[-1] else ())

    return [
        task("clear", schedule.team, partial(build, stage), obeys_halts=True) for stage in stages if stage
    ]


def blank_after_clearing(level: Level) -> list[Buffer]:
    """The buffers in which `clear` leaves nothing but zeros."""
    cleared = {each for top in _sparse_tops(level) for each in top.below()}
    tops = level.path[:1] or level.children
    emptied = [top for top in tops if all(x in cleared or not (x.sparse or x.places) for x in top.below())]
    return [
        *(top.home.data for top in emptied),
        *(x for pool in level.pools() for x in (pool.data, pool.headers)),
    ]


def back_up(buffers: Sequence[Buffer], spare: Workspace, schedule: Schedule) -> Task:
    """Copies what the buffers hold to `spare`, after a table of each piece's start and size."""

    def copy(buffer: Buffer, at: Value, size: Value) -> Job:
        word = UNSIGNED[8 * min(buffer.alignment, 8)]
        words = (size + (word.size - 1)) // word.size

        def copy_piece(piece: Value) -> None:
            first = piece * _PIECE_WORDS
            with lanes(minimum(words - first, _PIECE_WORDS)) as lane:
                source, copied = (
                    x.at(first, word.size).at(lane, word.size)
                    for x in (buffer.start, spare.start.at(at // 16, 16))
                )
                copied.store(source.load(word))

        return (words + (_PIECE_WORDS - 1)) // _PIECE_WORDS, copy_piece

    def build() -> None:
        sizes = [cast(each.bytes_in_use(), i64) for each in buffers if each.bytes_in_use]
        *starts, total = itertools.accumulate(
            (x + 15 & -16 for x in sizes), initial=constant(i64, 16 * len(sizes))
        )

        def write_table(_: Value) -> None:
            with lanes(1):
                spare.ask_for(total)
                for position, x in enumerate(x for pair in zip(starts, sizes, strict=True) for x in pair):
                    (spare.start + 8 * position).store(x, spare.holds(total))

        jobs = [
            (count * cast(spare.holds(total), i64), do) for count, do in map(copy, buffers, starts, sizes)
        ]
        _share_out([(int32(1), write_table), *jobs])

    return task("back up", schedule.team, build, obeys_halts=True)


def reclaim(pools: Sequence[Pool], schedule: Schedule) -> list[Task]:
    """Frees each suspect block that the walk to its origin no longer finds."""

    def start() -> None:
        with lanes(1):
            for pool in pools:
                pool.start_reclaiming()

    def give_back() -> None:
        _share_out([_give_back_lost(pool, schedule) for pool in pools])

    def zero_freed() -> None:
        _share_out([_zero_freed(pool) for pool in pools])

    stages = [("before reclaiming", 1, start), ("reclaim", schedule.team, give_back)]
    return [_after_deactivating(*each) for each in [*stages, ("zero", schedule.team, zero_freed)] if pools]


def _after_deactivating(name: str, team: int, build: Callable[[], None]) -> Task:
    """It tidies up after an error too, but not after a launch that will be undone."""

    def unless_wanting() -> None:
        with when(~is_wanting()):
            build()

    return task(name, team, unless_wanting)


def _give_back_lost(pool: Pool, schedule: Schedule) -> Job:
    size, count = schedule.team, pool.suspect_count()

    def examine(group: Value) -> None:
        with lanes(minimum(count - int32(group) * size, size)) as lane:
            slot = pool.suspect_at(int32(group) * size + lane)
            live = pool.birth(slot, unchanging=False) != 0
            with when(live), when(_locate(pool, slot, live).slot != slot):
                pool.give_back(slot)

    return (count + (size - 1)) // size, examine


def _zero_freed(pool: Pool) -> Job:
    """A group takes a piece of a large block, or several small ones."""
    count, words = pool.freed_count(), pool.block_bytes // 8
    pieces, blocks = -(-words // _PIECE_WORDS), max(_PIECE_WORDS // words, 1)

    def zero_piece(group: Value) -> None:
        _zero_piece(pool.block(pool.freed_at(int32(group // pieces))), pool.block_bytes, 8, group % pieces)

    def zero_blocks(group: Value) -> None:
        first = int32(group) * blocks
        with lanes(minimum(count - first, blocks) * words) as lane:
            pool.block(pool.freed_at(first + lane // words)).at(lane % words, 8).store(constant(i64, 0))

    if words < _FEW_WORDS:
        return (count + (blocks - 1)) // blocks, zero_blocks
    return cast(count, i64) * pieces, zero_piece


@contextmanager
def _each_word_of_notes(level: Level, schedule: Schedule) -> Iterator[tuple[Pointer, Value]]:
    words = level.note_words()
    with spread(schedule, _container_count(level) * words) as number:
        yield _container(level, number // words), number % words


def scrub(level: Level, schedule: Schedule) -> list[Task]:
    """Zeroes what writes that lost a race with a deactivation left in a node's inactive cells."""

    def by_notes() -> None:
        with _each_word_of_notes(level, schedule) as (container, word):
            level.scrub(container, word)

    def every_cell(cells: Cells) -> None:
        pool = cells.region if isinstance(cells.region, Pool) else None
        with spread(schedule, cast(pool.extent() if pool else 1, i64) * cells.count) as number:
            slot = int32(number // cells.count) + 1
            block, visit = cells.region.block(slot), cells.visit(cells.origin(slot), number % cells.count)
            with when(~cells.is_active(Walker(Reporter()), block, visit, True)):
                for each, position in zip(cells.inner, visit.positions, strict=True):
                    block = each.cell(block + each.offset, position)
                zero(block, cells.level.cell_bytes, sparingly=True)

    # A cell that is active again may hold inactive ones, of which nobody has taken note.
    inner = [x for x in level.below() if x is not level and x.note_words() and x.home is level.home]
    builds = [by_notes if level.note_words() else partial(every_cell, Cells(level.last))]
    builds += [partial(every_cell, Cells(each)) for each in inner]
    return [_after_deactivating("scrub", schedule.team, build) for build in builds]


def deactivate_noted(level: Level, schedule: Schedule) -> Task:
    """After a launch that will be undone it only forgets the notes, since that may never run again."""

    def build() -> None:
        with _each_word_of_notes(level, schedule) as (container, word):
            level.deactivate_noted(container, word, ~is_wanting())

    return task("postponed deactivations", schedule.team, build)


def relink(pool: Pool, schedule: Schedule) -> Task:
    """Puts every live block into a level's new, empty container."""

    def build() -> None:
        with spread(schedule, pool.extent()) as number, when(pool.birth(number + 1) != 0):
            *above, step = pool.level.steps(pool.origin(number + 1))
            container = descend(pool.level.home.block(0), above) + pool.level.offset
            pool.level.link(container, step, cast(number + 1, i32))

    return task("relink", schedule.team, build)
