"""What owns device memory: it goes back when the owner is destroyed or dropped."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from typing import Any

from snodes.layout.buffers import Buffer
from snodes.layout.level import Level
from snodes.layout.lifetime import Lifetime
from snodes.layout.tree import TreeLayout
from snodes.runtime.device import Device
from snodes.runtime.session import HOLDERS, LOCK, session


def when_dropped(owner: Any, release: Callable[..., None], *arguments: Any) -> Callable[[], Any]:
    """Calls `release` once: when the result is called, or else when nothing refers to `owner`."""
    finalizer = weakref.finalize(owner, release, *arguments)
    finalizer.atexit = False
    HOLDERS.add(owner)
    return finalizer


def release_buffers(*buffers: Buffer) -> None:
    with LOCK:
        if Device.current:
            Device.current.release(*buffers)


def _release_tree(layout: TreeLayout) -> None:
    with LOCK:
        if layout.sealed and Device.current:
            Device.current.close_tree(layout)
        layout.sealed = False


def _destroy_tree(layout: TreeLayout) -> None:
    _release_tree(layout)
    layout.destroyed = True


class Tree:
    """The owner of a layout. Each of the tree's fields and nodes refers to it."""

    _numbers = itertools.count()

    def __init__(self, is_private: bool = False) -> None:
        self.layout, self.is_private, self.number = TreeLayout(self), is_private, next(self._numbers)
        self._destroy = when_dropped(self, _destroy_tree, self.layout)
        self.twins: dict[tuple[Level, str], Any] = {}
        """What holds each level's derivatives. See `fields/derivatives.py`."""
        self.wanted: set[object] = set()
        """The places whose gradients are wanted."""
        self.passed_over: set[object] = set()
        """Those that the last tape's loss depends on, but that it took for constants."""

    def destroy(self) -> None:
        """Gives the tree's memory back. Its fields cannot be used afterwards."""
        with LOCK:
            if Device.current:
                Device.current.queue.settle_if_needed()
            self._destroy()
            for twin in self.twins.values():
                twin.tree.destroy()

    def allocate(self) -> None:
        layout = self.layout
        with LOCK:
            here = session()
            if layout.sealed:
                return
            layout.arrange()
            layout.sealed = True
            try:
                here.open_tree(layout)
            except BaseException:
                _release_tree(layout)
                raise


def tree_of(layout: Lifetime) -> Tree:
    layout.check_alive()
    assert isinstance(layout.owner, Tree)
    return layout.owner
