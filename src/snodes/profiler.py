"""Where time and memory go. Kernel times need `init(kernel_profiler=True)`, which makes every call wait."""

import statistics
from typing import NamedTuple

from snodes.errors import RunError
from snodes.runtime import pools
from snodes.runtime.session import HOLDERS, LOCK, session
from snodes.runtime.trees import Tree

__all__ = [
    "clear_kernel_profiler_info",
    "get_kernel_profiler_total_time",
    "print_kernel_profiler_info",
    "print_memory_profiler_info",
    "query_kernel_profiler_info",
]


class _Times(NamedTuple):
    """A number of calls, and their times in milliseconds."""

    counter: int
    min: float
    avg: float
    max: float


def _print_table(title: str, headings: list[str], rows: list[list[str]]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(*headings, title=title)
    for row in rows:
        table.add_row(*row)
    Console(markup=False).print(table)


def _timings() -> dict[str, list[float]]:
    timings = session().queue.timings
    if timings is None:
        raise RunError("kernels are timed only after `init(kernel_profiler=True)`")
    return timings


def query_kernel_profiler_info(name: str) -> _Times:
    """The `counter`, `min`, `avg` and `max` of a kernel's calls, in milliseconds."""
    times = [1e3 * seconds for seconds in _timings().get(name, [])]
    return (
        _Times(len(times), min(times), statistics.fmean(times), max(times)) if times else _Times(0, 0, 0, 0)
    )


def get_kernel_profiler_total_time() -> float:
    """Seconds in all kernels."""
    return sum(map(sum, _timings().values()))


def clear_kernel_profiler_info() -> None:
    """Forgets the times so far."""
    (session().queue.timings or {}).clear()


def print_kernel_profiler_info(mode: str = "count") -> None:
    """A table of kernels, the costliest first."""
    if session().queue.timings is None:
        print("No kernel was timed. Use `init(kernel_profiler=True)`.")
        return
    rows = []
    for name, times in sorted(_timings().items(), key=lambda item: -sum(item[1])):
        count, *summary = query_kernel_profiler_info(name)
        rows.append([name, str(count), *(f"{ms:.3f}" for ms in (1e3 * sum(times), *summary))])
    _print_table("Kernel times, ms", ["kernel", "calls", "total", "min", "mean", "max"], rows)


def print_memory_profiler_info() -> None:
    """A table of each tree's fixed memory and pools."""
    rows = []
    with LOCK:
        session().sync()
        layouts = [tree.layout for tree in HOLDERS if isinstance(tree, Tree) and tree.layout.sealed]
        for number, layout in enumerate(layouts):
            rows += [
                [str(number), str(top), "", f"{session().memory.sizes[top.home.data]:,}"]
                for top in layout.root.children
            ]
            for pool in layout.pools:
                live = pools.live_blocks(session(), pool)
                path = " > ".join(map(str, pool.level.path))
                rows.append(
                    [str(number), path, f"{live:,}", f"{live * (pool.block_bytes + pool.header_bytes):,}"]
                )
    _print_table("Memory in use", ["tree", "node", "live blocks", "bytes"], rows)
