"""Where time and memory go. Times need `init(kernel_profiler=True)`, which makes every launch wait."""

import json
import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from snodes.errors import NotOfferedError, RunError
from snodes.fields.field import Field
from snodes.layout.level import Level
from snodes.layout.storage import Place, places_in
from snodes.runtime.pools import bytes_a_block, path_of
from snodes.runtime.session import HOLDERS, LOCK, session
from snodes.runtime.trace import Event, Kind, users_frame
from snodes.runtime.trees import Tree

__all__ = [
    "clear_kernel_profiler_info",
    "get_kernel_profiler_total_time",
    "print_kernel_profiler_info",
    "print_memory_profiler_info",
    "query_kernel_profiler_info",
    "save_trace",
]


class _Times(NamedTuple):
    """A number of calls, and their times in milliseconds."""

    counter: int
    min: float
    avg: float
    max: float


def _print_table(
    title: str, words: Sequence[str], numbers: Sequence[str], rows: Iterable[Sequence[str]]
) -> None:
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Column, Table

    columns = [Column(x, overflow="fold") for x in words] + [
        Column(x, justify="right", no_wrap=True) for x in numbers
    ]
    table = Table(*columns, title=title, title_justify="left", box=SIMPLE_HEAD, collapse_padding=True)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 160
    console.print(table if table.row_count else f"{title}: none\n")


def _events() -> list[Event]:
    if not (trace := session().trace).is_on:
        raise RunError("kernels are timed only after `init(kernel_profiler=True)`")
    return trace.events


def _grouped(kind: Kind, key: Callable[[Event], Hashable]) -> list[list[Event]]:
    groups = defaultdict(list)
    for event in _events():
        if event.kind == kind:
            groups[key(event)].append(event)
    return list(groups.values())


def _seconds(events: Iterable[Event]) -> list[float]:
    return [event.details.get("on_device", event.seconds) for event in events]


def _costliest_first(groups: list[list[Event]]) -> list[list[Event]]:
    return sorted(groups, key=lambda events: -sum(_seconds(events)))


def _ms(*seconds: float) -> list[str]:
    return [f"{1e3 * each:,.3f}" for each in seconds]


def _summary(events: Sequence[Event]) -> list[str]:
    times = _seconds(events)
    return [f"{len(times):,}", *_ms(sum(times), min(times), statistics.fmean(times), max(times))]


def _where(event: Event) -> str:
    return f"{Path(event.details['file']).name}:{event.details['line']}" if "file" in event.details else ""


def query_kernel_profiler_info(name: str) -> _Times:
    """The `counter`, `min`, `avg` and `max` of a kernel's calls, in milliseconds."""
    times = [1e3 * x for x in _seconds(event for event in _events() if event[:2] == ("call", name))]
    return (
        _Times(len(times), min(times), statistics.fmean(times), max(times)) if times else _Times(0, 0, 0, 0)
    )


def get_kernel_profiler_total_time() -> float:
    """Seconds in all kernels."""
    return sum(_seconds(event for event in _events() if event.kind == "call"))


def clear_kernel_profiler_info() -> None:
    """Forgets the times so far."""
    session().trace.events.clear()


def _kernel_rows() -> Iterator[list[str]]:
    loops = _grouped("loop", lambda event: (event.details["kernel"], event.details["number"], event.name))
    for calls in _costliest_first(_grouped("call", lambda event: event.name)):
        yield [calls[0].name, "", *_summary(calls)]
        for runs in loops:
            if runs[0].details["kernel"] == calls[0].name:
                yield [f"  {runs[0].name.partition(': ')[0]}", _where(runs[0]), *_summary(runs)]


def _compile_rows() -> Iterator[list[str]]:
    for events in _costliest_first(_grouped("compile", lambda event: event.name)):
        stages = [
            [x for x in events if x.details["stage"] == stage]
            for stage in ("front end", "passes", "machine code")
        ]
        cached = sum(x.details.get("cached", False) for x in events)
        yield [
            events[0].name,
            str(len(stages[0] or stages[2])),
            str(cached),
            *_ms(*(sum(_seconds(x)) for x in stages)),
        ]


def print_kernel_profiler_info(mode: str = "count") -> None:
    """Tables of kernels with their loops, of compilations, of waits, and of the pools that grew."""
    if not session().trace.is_on:
        print("No kernel was timed. Use `init(kernel_profiler=True)`.")
        return
    _print_table(
        "Kernel times, ms",
        ["kernel and loops", "where"],
        ["calls", "total", "min", "mean", "max"],
        _kernel_rows(),
    )
    stages = ["times", "from the cache", "front end", "passes", "machine code"]
    _print_table("Compile times, ms", ["kernel"], stages, _compile_rows())
    waits = (
        [
            x[0].name,
            _where(x[0]),
            f"{len(x):,}",
            f"{sum(each.details['bytes'] for each in x):,}",
            *_ms(sum(_seconds(x))),
        ]
        for x in _costliest_first(_grouped("wait", lambda event: (event.name, _where(event))))
    )
    _print_table("Waits for the device", ["for", "where"], ["times", "bytes", "ms"], waits)
    growths = (
        [
            x[0].name,
            str(len(x)),
            f"{x[0].details['from']:,}",
            f"{x[-1].details['to']:,}",
            *_ms(sum(_seconds(x))),
        ]
        for x in _costliest_first(_grouped("growth", lambda event: event.details["pool"]))
    )
    _print_table("Pool growth", ["node"], ["times", "from blocks", "to blocks", "ms"], growths)


def save_trace(path: str | os.PathLike[str]) -> None:
    """Writes every event so far in Chrome's JSON trace format, which Perfetto opens."""
    events = sorted(_events(), key=lambda event: (event.start, -event.seconds))
    rows: list[dict[str, Any]] = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": name}}
        for track, name in ((1, "host"), (2, str(session().arch)))
    ]
    for kind, name, start, seconds, details in events:
        label = (
            f"{details['kernel']}: {name}"
            if kind == "loop"
            else name
            if kind == "call"
            else f"{kind}: {name}"
        )
        times = {"ts": 1e6 * (start - events[0].start), "dur": 1e6 * seconds}
        rows.append(
            {"ph": "X", "cat": kind, "name": label, "pid": 1, "tid": 1 + (kind == "loop"), "args": details}
            | times
        )
    Path(path).write_text(json.dumps({"traceEvents": rows, "displayTimeUnit": "ms"}), "utf-8")


def _names_in_use() -> dict[Place, str]:
    """Few fields are given a `name=`, so the others get the one by which the caller knows them."""
    frame, found = users_frame(), dict[Place, str]()
    known = list((frame.f_globals | frame.f_locals).items())
    for prefix, owner in list(known):
        if not isinstance(owner, type | Field) and type(owner).__dictoffset__ and not prefix.startswith("__"):
            known += [(f"{prefix}.{name}", x) for name, x in vars(owner).items() if isinstance(x, Field)]
    for name, field in reversed(known):
        if isinstance(field, Field):
            found |= {each.place: name for each in field._components if each.node}
    return found


def _fields_with(level: Level, names: dict[Place, str]) -> str:
    """Those whose values lie in the same blocks as this level's cells."""
    places = places_in(*(each for each in level.below() if each.region is level.region))
    return ", ".join(dict.fromkeys(names.get(x, "unnamed") if x.name == "field" else x.name for x in places))


def print_memory_profiler_info() -> None:
    """A table of each tree's fixed memory and pools, with the fields in them."""
    rows, names = [], _names_in_use()
    with LOCK:
        (device := session()).before_reading()
        trees = sorted(
            (x for x in HOLDERS if isinstance(x, Tree) and x.layout.sealed), key=lambda x: x.number
        )
        for number, tree in enumerate(trees):
            sizes = device.memory.sizes
            for top in tree.layout.root.children:
                fields, size = "" if top.pooled else _fields_with(top, names), f"{sizes[top.home.data]:,}"
                rows.append([str(number), str(top), fields, "", size, size])
            for pool in tree.layout.pools:
                live, fields = device.pools.counters(pool).taken, _fields_with(pool.level, names)
                numbers = live, live * bytes_a_block(pool), sizes[pool.data] + sizes[pool.headers]
                fields = "the library's own" if tree.is_private else fields
                rows.append([str(number), path_of(pool), fields, *(f"{x:,}" for x in numbers)])
    _print_table("Memory in use", ["tree", "node", "fields"], ["live blocks", "bytes", "bytes held"], rows)


def __getattr__(name: str) -> object:
    raise NotOfferedError.for_name("the module `snodes.profiler`", name)
