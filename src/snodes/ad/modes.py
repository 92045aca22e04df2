"""What the device hands its work to while derivatives are being taken."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from snodes.ad.arrays import Arrays, Lent
from snodes.ad.entries import Call, Clear, Entry, LocalsOfCall, Replaced, Walk
from snodes.ad.flow import LOCALS
from snodes.ad.kernels import Differentiable, Tasks
from snodes.ad.recording import Recording
from snodes.ad.snapshots import Store
from snodes.ad.sorts import Sort
from snodes.errors import GradientError
from snodes.frontend.assignment import assign, load
from snodes.layout.level import Level
from snodes.layout.storage import Place
from snodes.runtime.arguments import NdarrayType, Packing
from snodes.runtime.compiled import Routines
from snodes.runtime.device import Device
from snodes.runtime.ndarray import Ndarray
from snodes.runtime.trees import tree_of

_ASSIGNING = Routines("ndarray")


class Mode:
    """It is the device's `tape`. It is its `recorder` too, so that no write goes a quicker way."""

    compiled, calls = Differentiable, Call

    def __init__(self, device: Device, user: Any = None) -> None:
        self.device, self.user, self.store = device, user, Store(device)
        self.arrays, self.stops = Arrays(self.store), False
        self.argument = self.arrays.argument

    @contextmanager
    def entered(self) -> Iterator[None]:
        device = self.device
        if device.recorder and not device.tape:
            device.recorder.refuse("takes derivatives")
        outer, device.tape, device.recorder = (device.tape, device.recorder), self, self
        try:
            yield
        finally:
            device.tape, device.recorder = outer

    def note(self, *_: Any) -> None:
        pass

    refuse = note

    def add(self, entry: Entry) -> None:
        raise NotImplementedError

    def call(self, tasks: Tasks, given: Sequence[Any], packing: Packing, is_users: bool) -> None:
        arrays = self.arrays.of_call(given, packing, tasks.arrays_read if is_users else None)
        queue = self.device.queue
        overlaps = any(
            a.start < b.stop and b.start < a.stop
            for (_, a), (_, b) in itertools.combinations(packing.arrays, 2)
        )
        queue.draw = (queue.draw + tasks.draws) % 2**64
        values, trees = dict(zip(tasks.inputs, packing.inputs, strict=True)), tasks.trees()
        for piece in tasks.pieces(overlaps):
            entry = self.calls(self.device, piece, values, arrays, queue.draw, self.stops, trees)
            entry.is_users = is_users
            self.add(entry)

    def clear(self, level: Level) -> None:
        self.add(Clear(self.device, level))

    def sort(self, *given: Any) -> None:
        self.add(Sort(*given))

    def follows(self, array: Ndarray) -> bool:
        return array in self.arrays.owners and not array._is_derivative

    def assign(
        self, array: Ndarray, source: Any, key: Sequence[int] | None = None, scalar: int | None = None
    ) -> None:
        """Stores an array in an ndarray, or one element in all of it or at `key`, or one scalar of that."""

        def body(into: Any, given: Any, *at: Any) -> None:
            if key is not None:
                element = into[list(at)]
                assign(element if scalar is None else element.entries[scalar], given)
                return
            with into._iterate(parallel=True) as (indices, _):
                assign(into[indices], load(given[indices]) if is_whole else given)

        is_whole, kind = isinstance(source, Ndarray), NdarrayType(array._element, len(array.shape))
        given = kind if is_whole else array._computed if scalar is None else array.dtype.computed
        name = "assign", repr(array._element), len(array.shape), is_whole, key is None, scalar
        _ASSIGNING.run(name, body, (kind, array), (given, source), *((int, x) for x in key or ()))

    def run_replaced(self, function: Callable[[], Any], gradient: Callable[[], Any] | None) -> Any:
        return function()

    def repeat(self, step: Callable[[], Any], n: int) -> None:
        for _ in range(n):
            step()


class Forward(Mode):
    def __init__(self, device: Device, user: Any, varied: Iterable[Hashable]) -> None:
        super().__init__(device, user)
        self.walk = Walk(self.store, set(varied))

    def add(self, entry: Entry) -> None:
        entry.run_with_duals(self.walk)


def _is_wanted(thing: Hashable) -> bool:
    if isinstance(thing, Place):
        return thing in tree_of(thing.level.layout).wanted
    return isinstance(thing, Ndarray) and thing._needs_grad


class Reverse(Mode):
    is_bare = False

    def __init__(self, device: Device, user: Any = None, saves_all: bool = False) -> None:
        super().__init__(device, user)
        self.recording = Recording(self.store, saves_all=saves_all)
        self._replaced: list[Entry] | None = None

    def add(self, entry: Entry) -> None:
        if self._replaced is not None:
            self._replaced.append(entry)
        if isinstance(entry, Sort):
            self.recording.add_sort(entry, self._replaced is None)
        else:
            self.recording.add(entry, self._replaced is None)

    def repeat(self, step: Callable[[], Any], n: int) -> None:
        recording = self.recording
        outer, before, recording.recomputes = recording.recomputes, recording.weight, True
        try:
            for done in range(1, n + 1):
                step()
                if not outer:
                    recording.foreseen = before + (recording.weight - before) * n // done
        finally:
            self.recording.recomputes = outer

    def run_replaced(self, function: Callable[[], Any], gradient: Callable[[], Any] | None) -> Any:
        if self._replaced is not None:
            return function()
        if gradient is None:
            raise GradientError("this function is `grad_replaced`, and no other is the `grad_for` it")
        self._replaced = parts = list[Entry]()
        try:
            return function()
        finally:
            self._replaced = None
            self.recording.add(Replaced(parts, partial(_run_and_undo, gradient)))

    def _active(self, seeds: Iterable[Hashable]) -> set[Hashable]:
        """A thing is active if a seed depends on it, and it is either wanted or written.

        A field that is neither is a constant, and will say so if it is asked for its gradient.
        """
        feeds: dict[Hashable, set[Hashable]] = {}
        for entry in {each.likeness: each for each in self.recording.entries()}.values():
            for output, inputs in entry.feeds():
                feeds.setdefault(output, set()).update(inputs)
        tensors = {x._whole for x in self.arrays.tensors.values() if x.tensor.requires_grad}
        useful, pending = set[Hashable](), [*seeds, *(x for x in feeds if x in tensors or _is_wanted(x))]
        while pending:
            if (thing := pending.pop()) not in useful:
                useful.add(thing)
                pending += feeds.get(thing, ())
        active = {x for x in useful if x in feeds or x in tensors or _is_wanted(x)}
        for thing in useful - active:
            if isinstance(thing, Place):
                tree_of(thing.level.layout).passed_over.add(thing)
            elif isinstance(thing, Ndarray) and not isinstance(thing, Lent):
                thing._was_passed_over = True
        return active

    def back(self, seeds: Iterable[Hashable] = ()) -> None:
        """Takes the gradients back to the start, and leaves all else as it is."""
        store, recording = self.store, self.recording
        with self.device.off_tape():
            self.device.sync()
            if LOCALS["grad"] in self.device.memory.sizes:  # An earlier tape may have raised half way.
                self.device.zero(LOCALS["grad"])
            top, end = store.top, store.save(recording.restored())
            try:
                recording.back(Walk(store, self._active(seeds), self.is_bare))
                self.device.sync()
            finally:
                store.restore(end)
                store.top = top

    def was_last_set_by_python(self, thing: Hashable) -> bool:
        for entry in reversed(list(self.recording.entries())):
            for output, inputs in entry.feeds():
                if output is thing:
                    return not (entry.is_users or inputs)
        return False

    def undo(self) -> None:
        """For one that `saves_all`."""
        for item in reversed(self.recording.items):
            self.store.restore(item.saved[::-1])
        self.store.close()


class Bare(Reverse):
    """For `kernel.grad`."""

    is_bare, calls = True, LocalsOfCall


def _run_and_undo(gradient: Callable[[], Any], walk: Walk) -> None:
    """A user's gradient may run kernels forwards again, and must not disturb what the tape has restored."""
    mode = Reverse(walk.store.device, saves_all=True)
    try:
        with mode.entered():
            gradient()
    finally:
        mode.undo()
        walk.following.clear()
