"""What owns device memory: it goes back when the owner is destroyed or dropped."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from typing import Any

from snodes.errors import OutOfMemoryError
from snodes.layout.pool import COUNTER_BYTES, Buffer
from snodes.layout.tree import Layout
from snodes.runtime import pools
from snodes.runtime.session import HOLDERS, LOCK, Session, session


def when_dropped(owner: Any, release: Callable[..., None], *arguments: Any) -> Callable[[], Any]:
    """Calls `release` once: when the result is called, or else when nothing refers to `owner`."""
    finalizer = weakref.finalize(owner, release, *arguments)
    finalizer.atexit = False
    HOLDERS.add(owner)
    return finalizer


def release_buffers(*buffers: Buffer) -> None:
    with LOCK:
        if Session.current:
            Session.current.memory.release(*buffers)


def _release_tree(layout: Layout) -> None:
    with LOCK:
        if layout.sealed and Session.current:
            for pool in layout.pools:
                pools.close_pool(Session.current, pool)
            release_buffers(layout.counters, *(top.home.data for top in layout.root.children))
        layout.sealed = False
        layout.programs.clear()


def _destroy_tree(layout: Layout) -> None:
    _release_tree(layout)
    layout.destroyed = True


class Tree:
    """The owner of a layout. Each of the tree's fields and nodes refers to it."""

    _numbers = itertools.count()

    def __init__(self, is_private: bool = False) -> None:
        self.layout, self.is_private, self.number = Layout(self), is_private, next(self._numbers)
        self._destroy = when_dropped(self, _destroy_tree, self.layout)

    def destroy(self) -> None:
        """Gives the tree's memory back. Its fields cannot be used afterwards."""
        self._destroy()

    def allocate(self) -> None:
        layout = self.layout
        with LOCK:
            here = session()
            if layout.sealed:
                return
            layout.arrange()
            layout.sealed = True
            try:
                for level in [*layout.root.children, *(pool.level for pool in layout.pools)]:
                    size = level.cell_bytes if level.pooled else level.container_bytes()
                    if size > here.backend.total_memory:
                        raise OutOfMemoryError(
                            f"a {level.kind} node needs {size:,} bytes in one piece, and the device has "
                            f"{here.backend.total_memory:,}; split it with a `pointer` node"
                        )
                for top in layout.root.children:
                    here.memory.allocate(top.home.data, top.container_bytes())
                here.memory.allocate(layout.counters, COUNTER_BYTES * len(layout.pools))
                for pool in layout.pools:
                    pools.open_pool(here, pool)
            except BaseException:
                _release_tree(layout)
                raise
