"""Small programs that race on purpose. A back end must give what one CPU thread gives."""

import platform
import time
from collections.abc import Callable, Iterator
from importlib import metadata
from typing import Any

import numpy as np

import snodes as sn
from snodes.runtime.session import session

# Kernels take our types as annotations, which mypy cannot read.
# mypy: disable-error-code="attr-defined, untyped-decorator, index, no-untyped-call"


def activation(size: int) -> list[Any]:
    results = []
    for top in (lambda: sn.root.pointer(sn.i, 64), lambda: sn.root.hash(sn.i)):
        x = sn.field(sn.i32)
        low = top().pointer(sn.i, 8)
        low.bitmasked(sn.i, 4).place(x)

        @sn.kernel
        def crowd(x: sn.template) -> None:
            for n in range(size):
                if n % 64 >= 32 or n % 128 < 64:  # Some wavefronts contend in their upper half alone.
                    x[n // 3 % 2048] += 1

        for _ in range(2):
            crowd(x)
            results += [*x.to_coo(), low.active_count()]
            low.parent().deactivate_all()
    return results


def deactivation(size: int) -> list[Any]:
    x = sn.field(sn.i32)
    top = sn.root.pointer(sn.i, 32)
    top.pointer(sn.i, 4).dense(sn.i, 4).place(x)

    @sn.kernel
    def cycle() -> None:
        for n in range(size):
            x[n % 512] += 1
        for n in range(size):
            sn.deactivate(top, n * 2 % 32)

    cycle()
    cycle()
    return list(x.to_coo())


def atomics(size: int) -> list[Any]:
    fields = [sn.field(dtype, shape=(3, 5)) for dtype in (sn.i8, sn.u16, sn.i32, sn.i64, sn.f32, sn.f64)]

    @sn.kernel
    def combine() -> None:
        for n in range(size):
            for x in sn.static(fields):
                x[0, n % 5] += n % 3
                sn.atomic_max(x[1, n % 5], n % 101)
                sn.atomic_min(x[2, n % 5], -(n % 99))

    combine()
    return [x.to_numpy() for x in fields]


def reductions(size: int) -> list[Any]:
    @sn.kernel
    def summarise() -> tuple[int, float]:
        odd, highest = 0, 0.0
        for n in range(size):
            sn.atomic_max(highest, float(n % 1000))
            odd += n % 2
        return odd, highest

    return list(summarise())


def lists(size: int) -> list[Any]:
    x = sn.field(sn.i32)
    sn.root.pointer(sn.i, 7).dynamic(sn.j, 2**24, 8).place(x)

    @sn.kernel
    def gather() -> None:
        for n in range(size):
            x[n % 7].append(n)

    gather()
    coords, values = x.to_coo()
    return [coords, values[np.lexsort((values, coords[:, 0]))]]


def bins(size: int) -> list[Any]:
    x, crowd = sn.Vector.field(3, sn.f32, shape=size), sn.field(sn.i32, shape=size)
    x.from_numpy(np.random.default_rng(0).uniform(2, 2 + (size / 4) ** (1 / 3), (size, 3)))
    grid = sn.Vector.field(4, sn.f32)
    sn.root.pointer(sn.ijk, 64).dense(sn.ijk, 4).place(grid)
    groups = sn.Bins(x, 1.0, grid=grid, carry=(crowd,))

    @sn.kernel
    def exchange() -> None:
        for _, cell in groups:
            for d in sn.static(sn.grouped(sn.ndrange(2, 2, 2))):
                grid[cell + d] += [1, d.x, d.y, d.z]
        for p, cell in groups:
            crowd[p] = int(grid[cell].x + grid[cell - 1].y)
            for _ in groups.near(cell):
                crowd[p] += 1

    groups.update()
    exchange()
    return [*grid.to_coo(), crowd.to_numpy()[np.lexsort(x.to_numpy().T)]]


def growth(size: int) -> list[Any]:
    x, calls = sn.field(sn.i32), sn.field(sn.i32, shape=size)
    sn.root.pointer(sn.i, 2**12).pointer(sn.i, 2**12).place(x)

    @sn.kernel
    def spread() -> None:
        for n in calls:
            calls[n] += 1
            for k in range(2 + n % 2):
                x[3 * n + k] += n

    spread()
    return [*x.to_coo(), calls.to_numpy()]


def errors(size: int) -> list[Any]:
    x = sn.field(sn.i32, shape=size)

    @sn.kernel
    def overrun() -> None:
        for n in x:
            x[n + 1] = 1
        x[0] = 1

    try:
        overrun()
        sn.sync()
    except sn.OutOfRangeError as error:
        return [str(error), x.to_numpy()]
    return []


CHECKS = (activation, deactivation, atomics, reductions, lists, bins, growth, errors)


def agrees(check: Callable[[int], list[Any]], size: int, **options: Any) -> bool:
    """`options` are those of `init`."""
    sn.init(sn.cpu, cpu_max_num_threads=1)
    expected = check(size)
    sn.init(enable_fallback=False, memory_limit=1 << 31, **options)
    found = check(size)
    return len(found) == len(expected) and all(map(np.array_equal, found, expected))


def report(size: int, **options: Any) -> Iterator[tuple[str, bool]]:
    """Lines to show, each with whether all is well."""
    sn.init(enable_fallback=False, **options)
    backend = session().backend
    yield ", ".join(f"{name} {metadata.version(name)}" for name in ("numpy", "numba")), True
    yield f"snodes {sn.__version__}, Python {platform.python_version()}, {platform.platform()}", True
    yield f"{session().arch}: {backend.description}; {backend.identity[:60]}; {size:,} threads", True
    for check in CHECKS:
        began = time.perf_counter()
        try:
            outcome = "ok" if agrees(check, size, **options) else "FAILED: the results differ from the CPU's"
        except sn.SnodesError as error:
            outcome = f"FAILED: {error}"
        yield f"{check.__name__:<14}{time.perf_counter() - began:5.1f} s  {outcome}", outcome == "ok"
