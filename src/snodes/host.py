"""All that depends on the operating system or the processor: Linux, macOS or Windows, on x86-64 or Arm.

First come the machine's limits, then memory and files, and last what generated code needs, as LLVM text.
"""

from __future__ import annotations

import contextlib
import ctypes
import math
import mmap
import os
import platform
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple

if sys.platform != "win32":
    import fcntl
    import resource

SYSTEM = sys.platform
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_PROCESS, _KERNEL = Path("/proc/self"), Path("/proc")


def has_display() -> bool:
    return SYSTEM in ("win32", "darwin") or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


# Limits


def _lines(name: str) -> list[str]:
    try:
        return os.fsdecode((_PROCESS / name).read_bytes()).splitlines()
    except OSError:  # Only Linux has control groups.
        return []


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group, and of each group above it that can be seen."""
    paths = {}
    for line in _lines("cgroup"):
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(",") or not controllers:
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines("mountinfo"):
        fields = line.split(" ")
        root, mount, kind, options = fields[3], fields[4], fields[-3], fields[-1].split(",")
        if kind in paths and (kind == "cgroup2" or controller in options):
            below = paths[kind].relative_to(root) if paths[kind].is_relative_to(root) else PurePosixPath()
            yield from (Path(mount, each) for each in (below, *below.parents))


def _least(controller: str, *readers: Callable[[Path], float]) -> float:
    """The tightest limit. Where there is none, a file is missing, or holds "max" or -1."""
    limits = [math.inf]
    for group in _groups(controller):
        for read in readers:
            with contextlib.suppress(OSError, ValueError):
                limits.append(read(group))
    return min(limit for limit in limits if limit > 0)


def _number(path: Path, column: int = 0) -> int:
    return int(path.read_text().split(" ")[column])


def _commit_limit() -> float:
    """Under Linux's strict accounting, memory counts from when it is reserved, and against this."""
    with contextlib.suppress(OSError):
        if _number(_KERNEL / "sys/vm/overcommit_memory") == 2:
            return 1024 * int((_KERNEL / "meminfo").read_text().partition("CommitLimit:")[2].split()[0])
    return math.inf


def physical_memory() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # A MEMORYSTATUSEX, which starts with its size.
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def total_memory() -> int:
    """What this process may use, inside a container too."""
    limit = _least(
        "memory",
        lambda group: _number(group / "memory.max"),
        lambda group: _number(group / "memory.limit_in_bytes"),
    )
    if sys.platform != "win32" and (space := resource.getrlimit(resource.RLIMIT_AS)[0]) > 0:
        limit = min(limit, space)
    return int(min(limit, _commit_limit(), physical_memory()))


def allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _cores() -> int:
    quota = _least(
        "cpu",
        lambda group: _number(group / "cpu.max") / _number(group / "cpu.max", 1),
        lambda group: _number(group / "cpu.cfs_quota_us") / _number(group / "cpu.cfs_period_us"),
    )
    allowed = len(allowed_cores())
    return math.ceil(min(quota, allowed))


def count_threads(asked: int | None) -> int:
    """One a core, or fewer. There are more only if both `asked` and `NUMBA_NUM_THREADS` say so."""
    cores, setting = _cores(), os.environ.get("NUMBA_NUM_THREADS", "").strip()
    return max(min(asked or cores, int(setting) if setting.isdecimal() else cores), 1)


def give_way() -> None:
    """Offers this thread's core to whatever else can run."""
    os.sched_yield() if sys.platform != "win32" else time.sleep(0)


# Memory

_NO_RESERVE, _HUGE_PAGE = 0x4000, 2 << 20


def reserves_freely() -> bool:
    """Whether memory costs nothing until it is touched, and `remap` changes its size with no copy.

    Windows charges for all that is reserved, as Linux does under strict accounting. macOS cannot remap.
    """
    return SYSTEM == "linux" and _commit_limit() == math.inf


def keep_heap(size: int) -> None:
    """Has the C library keep so many freed bytes, or a frame's NumPy arrays may fault on each page anew.

    glibc keeps twice the largest block that it has seen freed. This one is never touched.
    """
    bytes(size // 2)


def _whole_pages(size: int) -> int:
    """Linux aligns a mapping for huge pages only if it is a whole number of them."""
    return size + -size % _HUGE_PAGE if size > 2 * _HUGE_PAGE else size


def _advise(memory: mmap.mmap) -> mmap.mmap:
    if len(memory) > 2 * _HUGE_PAGE and sys.platform == "linux":
        with contextlib.suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def reserve(size: int) -> mmap.mmap:
    """Zeros."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE * (SYSTEM == "linux")
    return _advise(mmap.mmap(-1, _whole_pages(size), flags=flags))


def remap(memory: mmap.mmap, size: int) -> None:
    memory.resize(_whole_pages(size))
    _advise(memory)


def on_fork(before: Callable[[], None], parent: Callable[[], None], child: Callable[[], None]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(before=before, after_in_parent=parent, after_in_child=child)


# Files


def cache_folder() -> Path:
    if chosen := os.environ.get("SNODES_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    usual = {"win32": os.environ.get("LOCALAPPDATA", "~/AppData/Local"), "darwin": "~/Library/Caches"}
    return Path(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual.get(SYSTEM, "~/.cache")), "snodes"
    )


def hold(file: BinaryIO) -> None:
    """Keeps `remove_unless_held` from an open file. On Windows, being open does that."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # Where a file system has no locks, nothing is ever removed.
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def remove_unless_held(path: Path) -> None:
    with contextlib.suppress(OSError):
        if sys.platform != "win32":
            with path.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        path.unlink()


def rename_held(file: BinaryIO, target: Path) -> None:
    if sys.platform == "win32":
        file.close()
    os.replace(file.name, target)


def mapped_files(name: str) -> set[Path]:
    """The libraries in this process whose names start so, as far as the system tells."""
    paths = (Path(line.split(maxsplit=5)[-1]) for line in _lines("maps") if name in line)
    return {path for path in paths if path.name.startswith(name)}


# Generated code

LANES = 8
"""One register of AVX2. LLVM makes two of it for Arm's NEON, which hides their latency."""
WIDEST_ATOMIC = 16
"""In bytes. x86-64 has CMPXCHG16B, and Arm has CASP or else a pair of exclusive accesses."""


class FloatMode(NamedTuple):
    """LLVM text that starts to flush denormals, and that stops. It may use a word at `%mode`."""

    declarations: tuple[str, ...]
    enter: tuple[str, ...]
    leave: tuple[str, ...]


def float_mode() -> FloatMode:
    if IS_X86:
        return FloatMode(
            ("declare void @llvm.x86.sse.stmxcsr(ptr)", "declare void @llvm.x86.sse.ldmxcsr(ptr)"),
            (
                "call void @llvm.x86.sse.stmxcsr(ptr %mode)",
                "%usual = load i32, ptr %mode",
                f"%flushing = or i32 %usual, {0x8040}",
                "store i32 %flushing, ptr %mode",
                "call void @llvm.x86.sse.ldmxcsr(ptr %mode)",
            ),
            ("store i32 %usual, ptr %mode", "call void @llvm.x86.sse.ldmxcsr(ptr %mode)"),
        )
    return FloatMode(
        ("declare i64 @llvm.aarch64.get.fpcr()", "declare void @llvm.aarch64.set.fpcr(i64)"),
        (
            "%usual = call i64 @llvm.aarch64.get.fpcr()",
            f"%flushing = or i64 %usual, {1 << 24}",
            "call void @llvm.aarch64.set.fpcr(i64 %flushing)",
        ),
        ("call void @llvm.aarch64.set.fpcr(i64 %usual)",),
    )


def function_attributes() -> str:
    """A task's tiles are on its stack, so it touches each page in turn, lest it step over the guard page.

    On Windows LLVM does that unasked, through `__chkstk`. A few 512-bit instructions would slow all others.
    """
    widths = ' "prefer-vector-width"="256" "min-legal-vector-width"="256"' * IS_X86
    return "nounwind" + widths + ' "probe-stack"="inline-asm"' * (SYSTEM != "win32")


def machine_options() -> tuple[str, dict[str, str]]:
    """What to add to LLVM's triple, and its options. Its loader takes ELF on Windows too.

    The loader may put constants more than 2 GiB from their code, so the small code model will not do.
    """
    is_static = IS_X86 and SYSTEM != "darwin"
    return "-elf" * (SYSTEM == "win32"), {"reloc": "static" if is_static else "default", "codemodel": "large"}


def address_of_function(name: str) -> int | None:
    """In the system's own libraries, where LLVM would not look or might find another's."""
    if sys.platform == "win32":
        for library in (ctypes.cdll.ucrtbase, ctypes.windll.kernel32, ctypes.windll.ntdll):
            if function := getattr(library, name, None):
                return ctypes.cast(function, ctypes.c_void_p).value
    return None


def yielding_call() -> str:
    """The name of `i32 ()` that does what `give_way` does."""
    return "SwitchToThread" if SYSTEM == "win32" else "sched_yield"


_POSIX_WAITS = """
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)
declare i32 @clock_gettime(i32, ptr)
declare i32 @usleep(i32)

define internal i64 @nanoseconds(i32 %clock) {
  %time = alloca [2 x i64]
  %second_word = getelementptr i64, ptr %time, i32 1
  call i32 @clock_gettime(i32 %clock, ptr %time)
  %seconds = load i64, ptr %time
  %rest = load i64, ptr %second_word
  %whole = mul i64 %seconds, 1000000000
  %sum = add i64 %whole, %rest
  ret i64 %sum
}
"""
_WINDOWS_WAITS = """
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeConditionVariable(ptr)
declare i32 @QueryPerformanceCounter(ptr)
declare i32 @QueryPerformanceFrequency(ptr)
declare void @Sleep(i32)

define internal i64 @nanoseconds() {
  %word = alloca i64
  call i32 @QueryPerformanceFrequency(ptr %word)
  %rate = load i64, ptr %word
  call i32 @QueryPerformanceCounter(ptr %word)
  %ticks = load i64, ptr %word
  %seconds = udiv i64 %ticks, %rate
  %left = urem i64 %ticks, %rate
  %whole = mul i64 %seconds, 1000000000
  %scaled = mul i64 %left, 1000000000
  %rest = udiv i64 %scaled, %rate
  %sum = add i64 %whole, %rest
  ret i64 %sum
}
"""


class Waits(NamedTuple):
    """LLVM text for threads that wait. A `%mutex` and a `%condition` each start as 64 bytes of zeros."""

    declarations: str
    prepare: str
    lock: str
    unlock: str
    wait: str
    signal: str
    now: str
    """In nanoseconds."""
    time_on_core: str
    """Of this thread. Windows counts it too coarsely, so there a thread never seems to have lost its core."""
    doze: str
    """For 2 ms."""


_HINT = "llvm.x86.sse2.pause()" if IS_X86 else "llvm.aarch64.hint(i32 1)"
RELAX, RELAX_DECLARATION = f"call void @{_HINT}", f"declare void @{_HINT.replace(' 1', '')}"
"""Tells the processor that a loop is only waiting."""


def waits() -> Waits:
    if SYSTEM == "win32":
        return Waits(
            declarations=_WINDOWS_WAITS + RELAX_DECLARATION,
            prepare="",
            lock="call void @AcquireSRWLockExclusive(ptr %mutex)",
            unlock="call void @ReleaseSRWLockExclusive(ptr %mutex)",
            wait="call i32 @SleepConditionVariableSRW(ptr %condition, ptr %mutex, i32 -1, i32 0)",
            signal="call void @WakeConditionVariable(ptr %condition)",
            now="call i64 @nanoseconds()",
            time_on_core="call i64 @nanoseconds()",
            doze="call void @Sleep(i32 2)",
        )
    monotonic, of_thread = (6, 16) if SYSTEM == "darwin" else (1, 3)
    return Waits(
        declarations=_POSIX_WAITS + RELAX_DECLARATION,
        prepare="call i32 @pthread_mutex_init(ptr %mutex, ptr null)\n"
        "call i32 @pthread_cond_init(ptr %condition, ptr null)",
        lock="call i32 @pthread_mutex_lock(ptr %mutex)",
        unlock="call i32 @pthread_mutex_unlock(ptr %mutex)",
        wait="call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)",
        signal="call i32 @pthread_cond_signal(ptr %condition)",
        now=f"call i64 @nanoseconds(i32 {monotonic})",
        time_on_core=f"call i64 @nanoseconds(i32 {of_thread})",
        doze="call i32 @usleep(i32 2000)",
    )
