"""How much of the machine this process may use, inside a container too."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")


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


def total_memory() -> int:
    limit = _least(
        "memory",
        lambda group: _number(group / "memory.max"),
        lambda group: _number(group / "memory.limit_in_bytes"),
    )
    return int(min(limit, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")))


def _cores() -> int:
    quota = _least(
        "cpu",
        lambda group: _number(group / "cpu.max") / _number(group / "cpu.max", 1),
        lambda group: _number(group / "cpu.cfs_quota_us") / _number(group / "cpu.cfs_period_us"),
    )
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(quota, allowed))


def count_threads(asked: int | None) -> int:
    """One a core, or fewer. There are more only if both `asked` and `NUMBA_NUM_THREADS` say so."""
    cores, setting = _cores(), os.environ.get("NUMBA_NUM_THREADS", "").strip()
    return max(min(asked or cores, int(setting) if setting.isdecimal() else cores), 1)
