"""The back end in use and everything that belongs to it, from `init` until `reset`."""

from __future__ import annotations

import atexit
import contextlib
import enum
import importlib
import math
import operator
import os
import sys
import threading
import warnings
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from snodes.errors import ArgumentError, BackendError, MissingExtraError, RunError
from snodes.frontend.scalars import as_dtype
from snodes.ir.nodes import Parameter, Task
from snodes.ir.optimisations import Optimisations
from snodes.ir.types import Defaults, f32, f64, i32, i64
from snodes.layout.pool import Buffer
from snodes.layout.status import LOG, STATUS, STATUS_BYTES
from snodes.runtime.backend import Arguments, Backend, Executable
from snodes.runtime.cache import Cache, default_folder
from snodes.runtime.memory import Memory
from snodes.runtime.reports import Reports

LOCK = threading.RLock()
"""Held while anything compiles, launches or moves memory."""
_RECENT_MODULES = 256


class Arch(enum.StrEnum):
    cpu = "cpu"
    gpu = "gpu"
    hip = "hip"
    cuda = "cuda"


_OTHER_NAMES = {"amdgpu": "hip", "x64": "cpu", "arm64": "cpu"}


class Holder(Protocol):
    def destroy(self) -> None: ...


HOLDERS: weakref.WeakSet[Holder] = weakref.WeakSet()
"""Everything whose memory `reset` takes back."""


class Session:
    current: Session | None = None

    def __init__(self, arch: Arch, backend: Backend, cache: Path | None) -> None:
        self.arch, self.backend = arch, backend
        self.debug = False
        self.optimisations = Optimisations()
        self.memory_limit: int | None = None
        self.timings: defaultdict[str, list[float]] | None = None
        """With `kernel_profiler`, the seconds that each call took."""
        self.clock, self.draw = 1, 0
        self.unchecked = False
        """Whether something has been launched since errors were last collected."""
        self._cache = Cache(backend, cache)
        self._modules: OrderedDict[str, object] = OrderedDict()
        self.memory = Memory(backend, self.link)
        self.spare = Buffer("spare")
        """Room for a copy of what a task may write."""
        self.memory.allocate(STATUS, STATUS_BYTES)
        self.reports = Reports(backend)

    def link(self, tasks: Sequence[Task], slots: Sequence[Parameter], arguments: Arguments) -> Executable:
        source = self.backend.source(tasks, slots)
        key = self._cache.key(source)
        module = self._modules.pop(key, None) or self.backend.load(self._cache.compile(source))
        self._modules[key] = module
        if len(self._modules) > _RECENT_MODULES:
            self._modules.popitem(last=False)
        return self.backend.bind(module, tasks, arguments)

    def collect(self, results: int = 0) -> NDArray[Any]:
        self.unchecked = False
        try:
            return self.reports.collect(results)
        except RunError:  # Clears that were queued behind the error did nothing.
            for pool in self.memory.pools:
                pool.occupancy = math.inf
            raise

    def sync(self) -> None:
        self.memory.wait_for_borrowers()
        if self.unchecked:
            self.collect()

    def upload(self, address: int, array: NDArray[Any]) -> None:
        self.sync()
        if array.size:
            self.backend.upload(address, array)
            self.memory.wait_for_borrowers()

    def download(self, address: int, array: NDArray[Any]) -> None:
        self.sync()
        if array.size:
            self.backend.download(address, array)


def session() -> Session:
    if Session.current is None:
        with LOCK:
            if Session.current is None:
                init()
    assert Session.current is not None
    return Session.current


def _arches(chosen: Any) -> list[Arch]:
    if isinstance(chosen, list | tuple):
        return [arch for each in chosen for arch in _arches(each)]
    name = str(chosen).strip().lower()
    name = _OTHER_NAMES.get(name, name)
    if name not in list(Arch):
        raise ArgumentError(f"{chosen!r} is not an arch; choose from {', '.join(Arch)}")
    return [Arch.hip, Arch.cuda] if name == Arch.gpu else [Arch(name)]


def open_backend(
    arches: list[Arch], threads: int | None, device: int, fall_back: bool
) -> tuple[Arch, Backend]:
    reasons = []
    for arch in arches:
        try:
            return arch, importlib.import_module("snodes_cpu" if arch == Arch.cpu else "snodes_gpu").create(
                arch, threads, device
            )
        except (BackendError, MissingExtraError) as error:
            reasons.append(f"{arch}: {error}")
    if not fall_back or Arch.cpu in arches:
        raise BackendError("no GPU can be used. " + " ".join(reasons))
    warnings.warn("using the CPU, because no GPU can be used. " + " ".join(reasons), stacklevel=3)
    return open_backend([Arch.cpu], threads, 0, False)


def _chosen(arch: Any) -> list[Arch]:
    return _arches(os.environ.get("SNODES_ARCH") or arch or Arch.cpu)


def count_devices(arch: Any) -> int:
    """How many GPUs `init` would choose among."""
    for each in _chosen(arch):
        with contextlib.suppress(MissingExtraError, RuntimeError):
            return (
                0 if each == Arch.cpu else int(importlib.import_module(f"snodes_gpu.{each}").count_devices())
            )
    return 0


def _positive(name: str, number: Any) -> int | None:
    if number is not None and not (isinstance(number, float | int) and 1 <= number < 2**63):
        raise ArgumentError(f"`{name}` must be a positive number, not {number!r}")
    return None if number is None else int(number)


def init(
    arch: Any = None,
    default_fp: Any = None,
    default_ip: Any = None,
    *,
    debug: bool = False,
    random_seed: int = 0,
    offline_cache: bool = True,
    enable_fallback: bool = True,
    cpu_max_num_threads: int | None = None,
    kernel_profiler: bool = False,
    memory_limit: int | None = None,
    device: int = 0,
    disable_optimisations: str | Iterable[str] = (),
    **ignored: Any,
) -> None:
    """Starts afresh. `SNODES_ARCH` overrides `arch`, and `memory_limit` caps the pools, in bytes."""
    real, integer = as_dtype(default_fp or f32), as_dtype(default_ip or i32)
    if real not in (f32, f64) or integer not in (i32, i64):
        raise ArgumentError("`default_fp` must be f32 or f64, and `default_ip` i32 or i64")
    threads, limit = (
        _positive("cpu_max_num_threads", cpu_max_num_threads),
        _positive("memory_limit", memory_limit),
    )
    seed, arches = operator.index(random_seed), _chosen(arch)
    if not isinstance(device, int) or device < 0:
        raise ArgumentError(f"`device` must be a GPU's number, from 0, not {device!r}")
    optimisations = Optimisations(os.environ.get("SNODES_DISABLE_OPTIMISATIONS") or disable_optimisations)
    if ignored:
        warnings.warn(f"these options of `init` have no effect in snodes: {', '.join(ignored)}", stacklevel=2)
    with LOCK:
        opened = open_backend(arches, threads, device, enable_fallback)
        if Session.current:
            reset()
        new = Session(*opened, default_folder() if offline_cache else None)
        new.debug, new.memory_limit, new.draw = bool(debug), limit, seed * 0x9E3779B97F4A7C15 % 2**64
        new.optimisations = Optimisations.current = optimisations
        new.timings = defaultdict(list) if kernel_profiler else None
        Session.current, Defaults.real, Defaults.integer = new, real, integer


def sync() -> None:
    """Waits for every kernel, and raises the first error that one of them met."""
    with LOCK:
        if Session.current:
            Session.current.sync()


@atexit.register
def _report_last_error() -> None:
    try:
        sync()
    except RunError as error:
        print(f"snodes: an error was never collected, {error}", file=sys.stderr)


def reset() -> None:
    """Destroys every field and array, and gives their memory back."""
    with LOCK:
        _report_last_error()
        for holder in list(HOLDERS):
            holder.destroy()
        if Session.current:
            Session.current.memory.release(STATUS, LOG, Session.current.spare)
            Session.current.memory.epoch += 1
        Session.current, Defaults.real, Defaults.integer = None, f32, i32
