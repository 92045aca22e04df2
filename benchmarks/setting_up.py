"""Times a whole script as its pools grow by themselves, and then with `capacity=` given for each.

    python setting_up.py SCRIPT [ARGUMENT ...]

Prints one JSON line: the seconds of each, without compilation. The capacities are those of a first run.
"""

import contextlib
import json
import runpy
import sys
import time
from unittest import mock

import snodes as sn
from snodes.runtime.pools import Pools
from snodes.runtime.trace import Trace

ROUNDS = 2


def timed(script, capacities):
    """Gives the seconds from `init` on, and the capacity of each pool in the order of their opening."""
    clock, reached, given = {"compiling": 0.0}, {}, iter(capacities)
    init, span, open_pool, set_capacity = sn.init, Trace.span, Pools.open, Pools._set_capacity

    def cached_init(**options):
        init(**options | {"offline_cache": True})
        clock["began"] = time.perf_counter()

    @contextlib.contextmanager
    def timed_span(trace, kind, name, **details):
        began, before = time.perf_counter(), clock["compiling"]
        with span(trace, kind, name, **details) as found:
            yield found
        if kind == "compile":
            clock["compiling"] = before + time.perf_counter() - began

    def reserving(pools, pool):
        pool.level.reserve = next(given, 0)
        open_pool(pools, pool)

    def noting(pools, pool, blocks):
        reached[pool] = blocks or reached[pool]
        set_capacity(pools, pool, blocks)

    with (
        mock.patch.object(sn, "init", cached_init),
        mock.patch.object(Trace, "span", timed_span),
        mock.patch.multiple(Pools, open=reserving, _set_capacity=noting),
        contextlib.redirect_stdout(sys.stderr),
    ):
        runpy.run_path(script, run_name="__main__")
        sn.sync()
        seconds = time.perf_counter() - clock["began"] - clock["compiling"]
        sn.reset()
    return seconds, list(reached.values())


def main():
    del sys.argv[0]
    _, capacities = timed(sys.argv[0], ())
    rounds = [[timed(sys.argv[0], given)[0] for given in ((), capacities)] for _ in range(ROUNDS)]
    print(json.dumps(dict(zip(["growing_s", "reserved_s"], map(min, *rounds), strict=True))))


if __name__ == "__main__":
    main()
