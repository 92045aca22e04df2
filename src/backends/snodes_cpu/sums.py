"""A thread's own table of sums, in which additions wait.

An entry stands for one cache line of memory, and holds a sum for each number in it. Nearby additions then
share one atomic, and threads do not fight over the line. When another line takes the entry, its sums join a
short queue while their line is fetched, and are then added to it under its lock.

The table is small, and on the stack. For a sample of the lines it also keeps the tags that a large table
would have. If that would do much better, as for a scatter all over a small grid, it moves to one, and
the task's next few launches start there.

A lock pays where a line gets several sums, and is one more cache miss where it does not. So after a launch
whose additions were mostly too scattered for the table, the next is *lockless*, and adds by atomics.

    header   | the addresses of the tags and the locks | how many entries | credit for a large table |
             | misses so far | waste | calls left of a pause | paused calls less the others | is lockless |
             | the sample's tags | the queue's tags | the queue's sums |
    entries  | a tag for each: its line's address | the sums of each |
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from snodes.ir.types import DType
from snodes_cpu import locks, memory
from snodes_cpu.atomics import update
from snodes_cpu.writer import Writer, scalar_type, suffix

_PIECE = 16
_SUMS = memory.LINE + _PIECE
"""The bytes of an entry's sums. A vector that starts in a line may end in the next."""
_MOST_AT_ONCE = 16
_SMALL, _LARGE, _SAMPLED, _QUEUED = 128, 32768, 256, 32
_ENOUGH_CREDIT = 32
"""By so many, the sample's hits must come to outnumber its misses."""
_HABITUAL_LAUNCHES = 16
_TAGS, _LOCKS, _ENTRIES, _CREDIT, _MISSES, _WASTE, _PAUSE, _SCATTER, _LOCKLESS = range(0, 72, 8)
_SAMPLE = 2 * memory.LINE
_MOST_WASTE, _PAUSED_CALLS = 256, 1024
"""Waste counts the misses beyond three in four additions. With too much, the small table pauses."""
_QUEUE_TAGS = _SAMPLE + 8 * _SAMPLED
_QUEUE_SUMS = _QUEUE_TAGS + 8 * _QUEUED
_HEADER_BYTES = _QUEUE_SUMS + _SUMS * _QUEUED


def _get(out: Writer, at: int, table: str = "%table") -> str:
    return out.let(f"load {'ptr' if at < _ENTRIES else 'i64'}, ptr {memory.moved(out, table, at)}")


def _set(out: Writer, at: int, new: str, table: str = "%table") -> None:
    out.do(f"store {'ptr' if at < _ENTRIES else 'i64'} {new}, ptr {memory.moved(out, table, at)}")


def item(out: Writer, start: str, size: int, number: str) -> str:
    return out.let(f"getelementptr [{size} x i8], ptr {start}, i64 {number}")


def _sums(out: Writer, tags: str, entries: str) -> str:
    """Their start. One entry past the last serves the lanes that are not running."""
    return memory.moved(out, item(out, tags, 8, entries), _PIECE)


@contextmanager
def _counting(out: Writer, count: str) -> Iterator[str]:
    """A loop that runs at least once."""
    counter, head = out.stack("i64"), out.label()
    out.do(f"store i64 0, ptr {counter}")
    out.start(head)
    number = out.let(f"load i64, ptr {counter}")
    out.do(f"store i64 {(following := out.let(f'add i64 {number}, 1'))}, ptr {counter}")
    yield number
    out.jump_unless(out.let(f"icmp eq i64 {following}, {count}"), head)


class Table(NamedTuple):
    """A task has one for each type. A method that prints a function gives its heading."""

    dtype: DType

    @property
    def name(self) -> str:
        return f"table_{self.dtype}"

    def _recall(self, out: Writer, task: str, what: str) -> str:
        """A number that the task keeps from one call to the next. Threads may race for it."""
        out.declare(f"{task}.{self.name}.{what} = internal global i64 0")
        return out.let(f"load atomic i64, ptr {task}.{self.name}.{what} monotonic, align 8")

    def _remember(self, out: Writer, task: str, what: str, number: str) -> None:
        out.do(f"store atomic i64 {number}, ptr {task}.{self.name}.{what} monotonic, align 8")

    def open(self, out: Writer, task: str) -> None:
        size, table = _HEADER_BYTES + (_SMALL + 2) * (8 + _SUMS), f"%{self.name}"
        out.entry.append(f"{table} = alloca [{size} x i8], align {memory.LINE}")
        memory.zero(out, table, size)
        _set(out, _TAGS, memory.moved(out, table, _HEADER_BYTES), table)
        _set(out, _LOCKS, locks.of_task(out), table)
        _set(out, _ENTRIES, str(_SMALL), table)
        with out.when(out.let("icmp eq i64 %threads, 0")):  # Before it is shared, so all threads agree.
            self._remember(out, task, "is_lockless", self._recall(out, task, "was_scattered"))
        with out.when(out.let("icmp sgt i64 %threads, 1")):
            _set(out, _LOCKLESS, self._recall(out, task, "is_lockless"), table)
        left = self._recall(out, task, "large_calls")
        out.do(f"%{self.name}.is_habit = icmp sgt i64 {left}, 0")
        with out.when(f"%{self.name}.is_habit"):
            self._remember(out, task, "large_calls", out.let(f"sub i64 {left}, 1"))
            _set(out, _CREDIT, str(_ENOUGH_CREDIT), table)

    def close(self, out: Writer, task: str) -> None:
        entries, scatter = (_get(out, at, f"%{self.name}") for at in (_ENTRIES, _SCATTER))
        with out.when(out.let(f"icmp ne i64 {scatter}, 0")):
            was_scattered = out.let(f"zext i1 {out.let(f'icmp sgt i64 {scatter}, 0')} to i64")
            self._remember(out, task, "was_scattered", was_scattered)
        is_large = out.let(f"icmp eq i64 {entries}, {_LARGE}")
        with out.when(out.let(f"select i1 %{self.name}.is_habit, i1 false, i1 {is_large}")):
            calls = out.let(f"mul i64 {out.let('add i64 %threads, 1')}, {_HABITUAL_LAUNCHES}")
            self._remember(out, task, "large_calls", calls)
        out.do(f"call void @close_{self.name}(ptr %{self.name})")

    def is_paused(self, out: Writer) -> str:
        """Counts one call for all lanes. A table that hardly ever hits only costs time."""
        waste, pause = _get(out, _WASTE), _get(out, _PAUSE)
        starts = out.let(f"icmp sgt i64 {waste}, {_MOST_WASTE}")
        pause = out.let(f"select i1 {starts}, i64 {_PAUSED_CALLS}, i64 {out.let(f'sub i64 {pause}, 1')}")
        waste = out.intrinsic(
            "smax.i64", "i64", ("i64", out.let(f"sub i64 {waste}, {out.width * 3 // 4}")), ("i64", "0")
        )
        _set(out, _WASTE, out.let(f"select i1 {starts}, i64 0, i64 {waste}"))
        _set(out, _PAUSE, pause)
        is_paused = out.let(f"icmp sgt i64 {pause}, 0")
        vote = out.let(f"select i1 {is_paused}, i64 1, i64 -1")
        _set(out, _SCATTER, out.let(f"add i64 {_get(out, _SCATTER)}, {vote}"))
        return is_paused

    def _entries_of(self, out: Writer, addresses: str, entries: str) -> str:
        """Lines that follow each other get entries that do, with a gap for each time round the table."""
        wide, kind = f"<{out.width} x i64>", f"<{out.width} x i32>"
        size = out.let(f"trunc i64 {entries} to i32")
        bits = out.splat("i32", out.intrinsic("cttz.i32", "i32", ("i32", size), ("i1", "true")))
        gap = out.splat("i32", out.let(f"add i32 {out.let(f'lshr i32 {size}, 4')}, 3"))
        line = out.let(f"trunc {wide} {out.let(f'lshr {wide} {addresses}, splat (i64 6)')} to {kind}")
        skipped = out.let(f"mul {kind} {out.let(f'lshr {kind} {line}, {bits}')}, {gap}")
        last = out.splat("i32", out.let(f"sub i32 {size}, 1"))
        found = out.let(f"and {kind} {out.let(f'add {kind} {line}, {skipped}')}, {last}")
        rests = out.let(f"icmp eq {wide} {addresses}, zeroinitializer")
        return out.let(f"select {out.mask_type} {rests}, {kind} {out.splat('i32', size)}, {kind} {found}")

    def add(self, out: Writer, at: str, kind: str, rows: Sequence[str]) -> None:
        """Adds a short vector at each lane's address, unless that is null."""
        with out.when(out.let(f"icmp sge i64 {_get(out, _CREDIT)}, {_ENOUGH_CREDIT}"), rarely=True):
            out.do(f"call void @grow_{self.name}(ptr %table)")
        tags, entries, wide = _get(out, _TAGS), _get(out, _ENTRIES), f"<{out.width} x i64>"
        sums, addresses = _sums(out, tags, entries), out.let(f"ptrtoint <{out.width} x ptr> {at} to {wide}")
        numbers = out.let(f"zext <{out.width} x i32> {self._entries_of(out, addresses, entries)} to {wide}")
        spilt = [out.stack(wide), out.stack(wide)]  # Loads are cheaper than extractions.
        for vector, room in zip((addresses, numbers), spilt, strict=True):
            out.do(f"store volatile {wide} {vector}, ptr {room}")
        for lane, row in enumerate(rows):
            address, entry = (
                out.let(f"load volatile i64, ptr {memory.moved(out, x, 8 * lane)}") for x in spilt
            )
            line = out.let(f"inttoptr i64 {out.let(f'and i64 {address}, -{memory.LINE}')} to ptr")
            tag, own = item(out, tags, 8, entry), item(out, sums, _SUMS, entry)
            with out.when(out.let(f"icmp ne ptr {out.let(f'load ptr, ptr {tag}')}, {line}"), rarely=True):
                out.do(f"call void @miss_{self.name}(ptr %table, ptr {tag}, ptr {line}, ptr {own})")
            within = out.let(f"and i64 {address}, {memory.LINE - 1}")
            total = f"ptr {item(out, own, 1, within)}, align {self.dtype.size}"
            new = out.let(f"{adds(self.dtype)} {kind} {out.let(f'load {kind}, {total}')}, {row}")
            out.do(f"store {kind} {new}, {total}")

    def is_lockless(self, out: Writer) -> str:
        return out.let(f"icmp ne i64 {_get(out, _LOCKLESS)}, 0")

    def holding(self, out: Writer, address: str) -> AbstractContextManager[None]:
        return locks.holding(out, _get(out, _LOCKS), address)

    def prefetch(self, out: Writer, address: str, nearest: bool = False) -> None:
        memory.prefetch(out, address, nearest, to_write=True)
        with out.when(out.let(f"xor i1 {self.is_lockless(out)}, true")):
            locks.prefetch(out, _get(out, _LOCKS), address)

    def _flush_part(self, out: Writer, line: str, sums: str, count: int) -> None:
        """Where a sum is zero may lie another field, or nothing, so that is not touched."""
        dtype, element, end = self.dtype, scalar_type(self.dtype), out.label()
        kind, words, flags = (f"<{count} x {x}>" for x in (element, f"i{dtype.bits}", "i1"))
        held = out.let(f"load {kind}, ptr {sums}, align {_PIECE}")
        mask = out.let(f"icmp ne {words} {out.let(f'bitcast {kind} {held} to {words}')}, zeroinitializer")
        bits = out.let(f"zext i{count} {out.let(f'bitcast {flags} {mask} to i{count}')} to i32")
        out.jump_unless(out.let(f"icmp ne i32 {bits}, 0"), end)
        with out.when(self.is_lockless(out)):
            with out.each_bit(bits) as n:
                source, target = (out.let(f"getelementptr {element}, ptr {x}, i32 {n}") for x in (sums, line))
                update(out, dtype, "add", target, dtype.size, [out.let(f"load {element}, ptr {source}")])
            out.jump(end)
        name, where = f"{suffix(dtype, count)}.p0", (("ptr", line), ("i32", str(dtype.size)), (flags, mask))
        with self.holding(out, line):
            old = out.intrinsic(f"masked.load.{name}", kind, *where, (kind, "zeroinitializer"))
            new = out.let(f"{adds(dtype)} {kind} {old}, {held}")
            out.intrinsic(f"masked.store.{name}", "void", (kind, new), *where)
        out.start(end)

    def print_flush(self, out: Writer) -> str:
        """Adds an entry's sums to their line, and to the start of the next."""
        size = self.dtype.size
        step = min(memory.LINE, _MOST_AT_ONCE * size)
        for start in range(0, _SUMS, step):
            with out.scope():
                line, sums = (memory.moved(out, x, start) for x in ("%line", "%sums"))
                self._flush_part(out, line, sums, min(step, _SUMS - start) // size)
        out.do("ret void")
        return f"internal void @flush_{self.name}(ptr %table, ptr %line, ptr %sums)"

    def _flush_all(self, out: Writer, tags: str, sums: str, count: str) -> None:
        with _counting(out, count) as number:
            line = out.let(f"load ptr, ptr {(tag := item(out, tags, 8, number))}")
            with out.when(out.let(f"icmp ne ptr {line}, null")):
                own = item(out, sums, _SUMS, number)
                out.do(f"call void @flush_{self.name}(ptr %table, ptr {line}, ptr {own})")
                out.do(f"store ptr null, ptr {tag}")

    def print_close(self, out: Writer) -> str:
        tags, entries = _get(out, _TAGS), _get(out, _ENTRIES)
        self._flush_all(out, tags, _sums(out, tags, entries), entries)
        queue, sums = (memory.moved(out, "%table", x) for x in (_QUEUE_TAGS, _QUEUE_SUMS))
        self._flush_all(out, queue, sums, str(_QUEUED))
        with out.when(out.let(f"icmp eq i64 {entries}, {_LARGE}")):
            out.external("free", "void", ("ptr", tags))
        out.do("ret void")
        return f"internal void @close_{self.name}(ptr %table) noinline"

    def print_grow(self, out: Writer) -> str:
        """It never tries again, even if there is no memory. Sums are zeroed only as a line takes them."""
        _set(out, _CREDIT, str(-(2**62)))
        tags = out.external("malloc", "ptr", ("i64", str((_LARGE + 2) * (8 + _SUMS))))
        with out.when(out.let(f"icmp ne ptr {tags}, null")):
            out.do(f"call void @close_{self.name}(ptr %table)")
            memory.zero(out, tags, 8 * (_LARGE + 2))
            _set(out, _TAGS, tags)
            _set(out, _ENTRIES, str(_LARGE))
        out.do("ret void")
        return f"internal void @grow_{self.name}(ptr %table) noinline"

    def _sample(self, out: Writer) -> None:
        mixed = out.let(f"mul i64 {out.let('ptrtoint ptr %line to i64')}, {0x9E3779B97F4A7C15 >> 6}")
        number = out.let(f"lshr i64 {mixed}, {65 - _LARGE.bit_length()}")
        with out.when(out.let(f"icmp ult i64 {number}, {_SAMPLED}"), rarely=True):
            tag, credit = item(out, memory.moved(out, "%table", _SAMPLE), 8, number), _get(out, _CREDIT)
            is_hit = out.let(f"icmp eq ptr {out.let(f'load ptr, ptr {tag}')}, %line")
            loss = out.let(f"sext i1 {out.let(f'icmp sgt i64 {credit}, 0')} to i64")
            _set(
                out,
                _CREDIT,
                out.let(f"add i64 {credit}, {out.let(f'select i1 {is_hit}, i64 1, i64 {loss}')}"),
            )
            out.do(f"store ptr %line, ptr {tag}")

    def print_miss(self, out: Writer) -> str:
        """Gives an entry to a new line."""
        self._sample(out)
        is_small = out.let(f"zext i1 {out.let(f'icmp eq i64 {_get(out, _ENTRIES)}, {_SMALL}')} to i64")
        _set(out, _WASTE, out.let(f"add i64 {_get(out, _WASTE)}, {is_small}"))
        _set(out, _MISSES, misses := out.let(f"add i64 {_get(out, _MISSES)}, 1"))
        turn, old = out.let(f"and i64 {misses}, {_QUEUED - 1}"), out.let("load ptr, ptr %tag")
        tag = item(out, memory.moved(out, "%table", _QUEUE_TAGS), 8, turn)
        sums = item(out, memory.moved(out, "%table", _QUEUE_SUMS), _SUMS, turn)
        self.prefetch(out, old, nearest=True)
        with out.when(out.let(f"icmp ne ptr {(line := out.let(f'load ptr, ptr {tag}'))}, null")):
            out.do(f"call void @flush_{self.name}(ptr %table, ptr {line}, ptr {sums})")
        out.intrinsic(
            "memcpy.p0.p0.i64", "void", ("ptr", sums), ("ptr", "%sums"), ("i64", str(_SUMS)), ("i1", "false")
        )
        memory.zero(out, "%sums", _SUMS)
        out.do(f"store ptr {old}, ptr {tag}")
        out.do("store ptr %line, ptr %tag")
        out.do("ret void")
        return f"internal void @miss_{self.name}(ptr %table, ptr %tag, ptr %line, ptr %sums) noinline"


def adds(dtype: DType) -> str:
    return "fadd" if dtype.is_float else "add"
