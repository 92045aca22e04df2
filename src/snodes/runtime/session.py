"""Opens a device, which is the one in use from `init` until `reset`."""

from __future__ import annotations

import atexit
import contextlib
import enum
import importlib
import operator
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Iterable
from typing import Any, Protocol

from snodes.errors import ArgumentError, BackendError, MissingExtraError, RunError
from snodes.frontend.scalars import as_dtype
from snodes.host import cache_folder
from snodes.ir.optimisations import Optimisations
from snodes.ir.types import Defaults, f32, f64, i32, i64
from snodes.layout.status import Message
from snodes.runtime.backend import Backend
from snodes.runtime.device import Device, Options
from snodes.runtime.logs import set_logging_level

LOCK = threading.RLock()
"""Held while anything compiles, launches or moves memory."""


class Arch(enum.StrEnum):
    cpu = "cpu"
    gpu = "gpu"
    hip = "hip"
    cuda = "cuda"


_OTHER_NAMES = {"amdgpu": "hip", "x64": "cpu", "arm64": "cpu", "x86_64": "cpu"}
GRAPHICS = ("vulkan", "metal", "opengl", "gles", "dx11", "dx12")
"""Taichi's back ends that use a graphics driver. Each means the best of ours that is present."""


class Usual:
    """What `init` does unless it is told otherwise."""

    fast_math = forgives_strays = False


class Holder(Protocol):
    def destroy(self) -> None: ...


HOLDERS: weakref.WeakSet[Holder] = weakref.WeakSet()
"""Everything whose memory `reset` takes back."""


def session() -> Device:
    """The device in use. Without `init`, that is the CPU."""
    if Device.current is None:
        with LOCK:
            if Device.current is None:
                init()
    assert Device.current is not None
    return Device.current


def _arches(chosen: Any) -> list[Arch]:
    if isinstance(chosen, list | tuple):
        return [arch for each in chosen for arch in _arches(each)]
    name = str(chosen).strip().lower()
    name = _OTHER_NAMES.get(name, name)
    if name in GRAPHICS:
        return [Arch.hip, Arch.cuda, Arch.cpu]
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


def count_devices(arch: Any, may_be_overridden: bool = True) -> int:
    """How many GPUs `init` would choose among."""
    for each in _chosen(arch) if may_be_overridden else _arches(arch):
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
    non_finite: str | None = None,
    disable_optimisations: str | Iterable[str] = (),
    fast_math: bool | None = None,
    log_level: str | None = None,
    **ignored: Any,
) -> None:
    """Starts afresh. `SNODES_ARCH` overrides `arch`, and `memory_limit` caps the pools, in bytes."""
    real, integer = as_dtype(default_fp or f32), as_dtype(default_ip or i32)
    if real not in (f32, f64) or integer not in (i32, i64):
        raise ArgumentError("`default_fp` must be f32 or f64, and `default_ip` i32 or i64")._also(
            AssertionError
        )
    threads, limit = (
        _positive("cpu_max_num_threads", cpu_max_num_threads),
        _positive("memory_limit", memory_limit),
    )
    seed, arches = operator.index(random_seed), _chosen(arch)
    if not isinstance(device, int) or device < 0:
        raise ArgumentError(f"`device` must be a GPU's number, from 0, not {device!r}")
    optimisations = Optimisations(
        os.environ.get("SNODES_DISABLE_OPTIMISATIONS") or disable_optimisations,
        Usual.fast_math if fast_math is None else bool(fast_math),
    )
    if (non_finite := non_finite or ("warn" if debug else "ignore")) not in ("warn", "error", "ignore"):
        raise ArgumentError(f'`non_finite` must be "warn", "error" or "ignore", not {non_finite!r}')
    cache, forgives = cache_folder() if offline_cache else None, Usual.forgives_strays and not debug
    options = Options(
        cache, bool(debug), non_finite, limit, seed, bool(kernel_profiler), optimisations, forgives
    )
    if log_level is not None:
        set_logging_level(log_level)
    if ignored:
        warnings.warn(f"these options of `init` have no effect in snodes: {', '.join(ignored)}", stacklevel=2)
    with LOCK:
        opened = open_backend(arches, threads, device, enable_fallback)
        if Device.current:
            reset()
        Optimisations.current, Defaults.real, Defaults.integer = optimisations, real, integer
        Message.forgives_strays = forgives
        Device.current = Device(*opened, options)
        if not Device.current.backend.schedule.converts_halves:
            optimisations.disabled |= {"halves"}


def sync() -> None:
    """Waits for every kernel, and raises the first error that one of them met."""
    with LOCK:
        if Device.current:
            with Device.current.trace.wait("sync"):
                Device.current.sync()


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
        if Device.current:
            Device.current.memory.close()
        Device.current, Defaults.real, Defaults.integer = None, f32, i32
