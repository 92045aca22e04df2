"""A lock for each cache line, under which one atomic serves all the sums that go to that line.

A lock is a byte, and lines that are 16 MiB apart share one. They exclude only each other, so every addition
that a task makes to a field goes under them, or none does. A thread that runs alone has null for its locks.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from snodes import host
from snodes_cpu import memory
from snodes_cpu.writer import Writer

COUNT = 1 << 18
AFTER_COUNTER = 128
"""How many bytes past the counter that threads share the locks start."""
_SPINS = 1024
"""After so many, the holder has most likely lost its core."""


def of_task(out: Writer) -> str:
    locks, is_shared = memory.moved(out, "%counter", AFTER_COUNTER), out.let("icmp sgt i64 %threads, 1")
    return out.let(f"select i1 {is_shared}, ptr {locks}, ptr null")


def _lock(out: Writer, locks: str, address: str) -> str:
    line = out.pure(f"udiv i64 {out.pure(f'ptrtoint ptr {address} to i64')}, {memory.LINE}")
    return out.pure(f"getelementptr i8, ptr {locks}, i64 {out.pure(f'and i64 {line}, {COUNT - 1}')}")


def prefetch(out: Writer, locks: str, address: str) -> None:
    memory.prefetch(out, _lock(out, locks, address), nearest=True, to_write=True)


def _was_taken(out: Writer, lock: str) -> str:
    return out.let(f"icmp ne i8 {out.let(f'atomicrmw xchg ptr {lock}, i8 1 acquire')}, 0")


@contextmanager
def holding(out: Writer, locks: str, address: str) -> Iterator[None]:
    lock, is_shared = _lock(out, locks, address), out.let(f"icmp ne ptr {locks}, null")
    with out.when(is_shared), out.when(_was_taken(out, lock), rarely=True):
        out.do(f"call void @wait_for_lock(ptr {lock})")
    yield
    with out.when(is_shared):
        out.do(f"store atomic i8 0, ptr {lock} release, align 1")


def print_wait(out: Writer) -> str:
    """Returns with the lock taken."""
    spins, again = out.stack("i32"), out.label()
    out.do(f"store i32 0, ptr {spins}")
    out.start(again)
    count = out.let(f"add i32 {out.let(f'load i32, ptr {spins}')}, 1")
    out.do(f"store i32 {count}, ptr {spins}")
    out.declare(host.RELAX_DECLARATION)
    out.do(host.RELAX)
    with out.when(out.let(f"icmp ugt i32 {count}, {_SPINS}")):
        out.external(host.yielding_call(), "i32")
    out.jump_unless(
        out.let(f"icmp eq i8 {out.let('load atomic i8, ptr %lock monotonic, align 1')}, 0"), again
    )
    out.jump_unless(out.let(f"xor i1 {_was_taken(out, '%lock')}, true"), again)
    out.do("ret void")
    return "internal void @wait_for_lock(ptr %lock) noinline"
