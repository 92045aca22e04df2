"""Turns IR into a module on the device, through the disk cache."""

from __future__ import annotations

import functools
import sys
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from snodes.ir.nodes import Parameter, Task, parameters, walk
from snodes.ir.optimisations import Optimisations
from snodes.ir.types import Defaults
from snodes.layout import status
from snodes.passes.launches import LaunchList
from snodes.runtime import digests, plans
from snodes.runtime.backend import Backend
from snodes.runtime.cache import Cache
from snodes.runtime.digests import Digest
from snodes.runtime.plans import Plan, Planner
from snodes.runtime.progress import compiling
from snodes.runtime.trace import Trace

_RECENT_MODULES = 256
_COMMON = [each for each in vars(status).values() if isinstance(each, Parameter)]
"""The parameters that the passes add to any kernel."""


@dataclass(frozen=True)
class Keyed:
    """A planner whose plan may be kept on disk."""

    planner: Planner
    digest: Digest

    def __call__(self) -> LaunchList:
        return self.planner()


def slots(changing: Sequence[Parameter], used: Sequence[Parameter]) -> list[Parameter]:
    """The order of a program's arguments."""
    return [*changing, *(each for each in used if each not in changing)]


class Linker:
    def __init__(self, backend: Backend, folder: Path | None, trace: Trace) -> None:
        self._backend, self._cache, self._trace = backend, Cache(backend, folder), trace
        self._modules: OrderedDict[str, object] = OrderedDict()

    @property
    def compilations(self) -> int:
        return self._cache.misses

    def keyed(self, planner: functools.partial[LaunchList], *more: Any) -> Planner:
        """The planner must depend only on its arguments and on `more`. It then runs at most once."""
        backend = self._backend
        once: Planner = functools.cache(planner)
        if not self._cache.is_on:
            return once
        library = [digests.of_package(name) for name in ("snodes", type(backend).__module__.split(".")[0])]
        switches = {
            name: sorted(x) if isinstance(x, set | frozenset) else x
            for name, x in vars(Optimisations.current).items()
            if name != "applied"
        }
        setting = sys.version, library, backend.identity, switches, Defaults.integer, Defaults.real
        digest = None if None in library else digests.of_objects(setting, _COMMON, more, planner)
        return once if digest is None else Keyed(once, digest)

    def build(self, name: str, planner: Planner, changing: Sequence[Parameter]) -> tuple[Plan, object]:
        """A program's plan and its module. The `changing` parameters come first among its arguments."""
        with compiling(name):
            if not isinstance(planner, Keyed):
                return self._build(name, planner, changing)
            if (found := self._recall(name, planner)) is None:
                found = self._build(name, planner, changing)
                if entry := plans.write(found[0], planner.digest):
                    self._cache.store(planner.digest.text, entry)
            return _with_keyed_rehearsals(found[0], planner.digest), found[1]

    def _recall(self, name: str, keyed: Keyed) -> tuple[Plan, object] | None:
        entry = self._cache.find(keyed.digest.text)
        if not (entry and (plan := plans.read(entry, keyed.digest, keyed.planner))):
            return None
        with self._trace.span("compile", name, stage="machine code") as details:
            module = self._module(plan.code)
            details["cached"] = module is not None
        Optimisations.current.applied |= plan.applied
        return None if module is None else (plan, module)

    def _build(self, name: str, planner: Planner, changing: Sequence[Parameter]) -> tuple[Plan, object]:
        switches = Optimisations.current
        earlier, switches.applied = switches.applied, set()
        try:
            with self._trace.span("compile", name, stage="passes"):
                tasks = (launches := planner()).tasks
            used = parameters([op for task in tasks for op in task.body])
            with self._trace.span("compile", name, stage="machine code") as details:
                before = self.compilations
                code, module = self._link(tasks, slots(changing, used))
                details["cached"] = self.compilations == before
            groups = [
                [op for op in walk(task.body) if op.code == "groups"]
                if self._backend.shares_out(task)
                else []
                for task in tasks
            ]
            return Plan(launches, used, groups, code, frozenset(switches.applied)), module
        finally:
            switches.applied |= earlier

    def link(self, tasks: Sequence[Task], slots: Sequence[Parameter]) -> object:
        return self._link(tasks, slots)[1]

    def _link(self, tasks: Sequence[Task], slots: Sequence[Parameter]) -> tuple[str, object]:
        source = self._backend.source(tasks, slots)
        key = self._cache.key(source)
        return key, self._module(key, source)

    def _module(self, key: str, source: str | None = None) -> object | None:
        """Without its source, only one that has been compiled before."""
        if (module := self._modules.pop(key, None)) is None:
            if (binary := self._cache.find(key) if source is None else self._cache.compile(source)) is None:
                return None
            module = self._backend.load(binary)
        self._modules[key] = module
        if len(self._modules) > _RECENT_MODULES:
            self._modules.popitem(last=False)
        return module


def _with_keyed_rehearsals(plan: Plan, digest: Digest) -> Plan:
    """A rehearsal follows from the same things as its kernel."""
    launches = tuple(
        replace(x, rehearsal=Keyed(x.rehearsal, digest._replace(text=f"{digest.text}-{n}")))
        if x.rehearsal
        else x
        for n, x in enumerate(plan.launches.launches)
    )
    return plan._replace(launches=replace(plan.launches, launches=launches))
