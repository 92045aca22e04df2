"""Turns tasks into a module on the device, through the disk cache."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path

from snodes.ir.nodes import Parameter, Task
from snodes.runtime.backend import Backend
from snodes.runtime.cache import Cache

_RECENT_MODULES = 256


class Linker:
    def __init__(self, backend: Backend, folder: Path | None) -> None:
        self._backend, self._cache = backend, Cache(backend, folder)
        self._modules: OrderedDict[str, object] = OrderedDict()

    @property
    def compilations(self) -> int:
        return self._cache.misses

    def link(self, tasks: Sequence[Task], slots: Sequence[Parameter]) -> object:
        source = self._backend.source(tasks, slots)
        key = self._cache.key(source)
        module = self._modules.pop(key, None) or self._backend.load(self._cache.compile(source))
        self._modules[key] = module
        if len(self._modules) > _RECENT_MODULES:
            self._modules.popitem(last=False)
        return module
