"""Watches a step run, and once it has done the same twice, replays it."""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from snodes.errors import ArgumentError, CaptureError, KernelSyntaxError
from snodes.frontend.guards import fingerprint
from snodes.frontend.warn import warn
from snodes.ir.builder import building
from snodes.runtime.device import Device, Source
from snodes.runtime.program import Inputs, Program
from snodes.runtime.replay import Replay
from snodes.runtime.session import LOCK, session
from snodes.runtime.surroundings import Surroundings

_MOST_TRIALS = 3
"""The first run of a step may differ from the others, as when it is the first to use a tree."""


class _Noted(NamedTuple):
    program: Program
    inputs: Inputs
    source: Source | None


class Recording:
    """Runs a step, and notes its calls. With `may_read`, what it reads back is known to go unused."""

    def __init__(self, device: Device, step: Callable[[], object], may_read: bool = False) -> None:
        self.device, self._may_read, began = device, may_read, time.perf_counter()
        self.calls: list[_Noted] = []
        device.recorder = self
        try:
            step()
        finally:
            device.recorder = None
        self._seconds = time.perf_counter() - began

    def note(self, program: Program, inputs: Inputs, source: Source | None) -> None:
        self.calls.append(_Noted(program, tuple(inputs), source))

    def refuse(self, doing: str) -> None:
        if not self._may_read:
            after = f", after calling `{self.calls[-1].program.name}`" if self.calls else ""
            raise CaptureError(f"this step {doing}{after}, so it cannot be replayed; do that between runs")

    @cached_property
    def _distinct(self) -> list[_Noted]:
        return list({(call.program, call.inputs): call for call in self.calls}.values())

    def is_current(self) -> bool:
        """Whether the same calls would make the same launches now."""
        for program, _, source in self._distinct:
            if not (program.is_usable() and (source is None or source.is_current())):
                return False
        return True

    def reaches(self, array: Any) -> bool:
        """Whether its kernels may use the memory of another library's array."""
        memory = self.device.memory
        if not isinstance(array, np.ndarray):
            return self._shares_memory()
        start = array.ctypes.data
        return any(memory.holds(lent, start) for lent in list(memory.loans)) or any(
            start <= x < start + array.nbytes for call in self._distinct for x in call.inputs
        )

    def _shares_memory(self) -> bool:
        return bool(self.device.memory.loans) or any(x.source and x.source.borrows for x in self._distinct)

    @cached_property
    def _replay(self) -> Replay:
        return Replay(self.device, [(call.program, call.inputs) for call in self.calls], self._seconds)

    def replay(self, times: int) -> None:
        self.device.memory.wait_for_borrowers()
        try:
            self._replay.run(times)
        finally:
            if self._shares_memory():
                self.device.queue.settle_if_needed()
                self.device.backend.wait()


def _difference(first: Sequence[_Noted], second: Sequence[_Noted]) -> str | None:
    for a, b in zip(first, second, strict=False):
        name = a.program.name
        if name != b.program.name:
            return f"it calls `{name}` one time and `{b.program.name}` the next"
        if a.program is not b.program or fingerprint(a.inputs, []) != fingerprint(b.inputs, []):
            what = a.source.what_differs(b.source) if a.source and b.source else None
            return f"{what or 'what it works on'} changes from one call of `{name}` to the next"
    if extra := [*first[len(second) :], *second[len(first) :]]:
        return f"it calls `{extra[0].program.name}` only sometimes"
    return None


class _Trial(NamedTuple):
    """A real call of the step, and how it left things."""

    number: int
    recording: Recording
    surroundings: Surroundings
    is_replayable: bool
    obstacle: str | None


class Captured:
    def __init__(self, step: Callable[[], object]) -> None:
        self._step, self._has_warned = step, False
        self._latest: _Trial | None = None

    def __call__(self, times: int = 1) -> None:
        """Runs the step so many times."""
        if building():
            raise KernelSyntaxError("only Python can run a captured step")
        if not hasattr(times, "__index__") or (times := operator.index(times)) < 0:
            raise ArgumentError(f"a step runs a whole number of times, from 0, not {times!r}")
        with LOCK:
            if (device := session()).recorder:  # It is a part of a longer step.
                for _ in range(times):
                    self._step()
                return
            if not self._is_current(device):
                self._latest = None
            while times and not (self._latest and self._latest.is_replayable):
                self._try(device)
                times -= 1
            if self._latest and times:
                self._latest.recording.replay(times)
            elif self._latest and self._latest.number >= _MOST_TRIALS:
                self._warn_once(self._latest.obstacle)

    def _is_current(self, device: Device) -> bool:
        """Whether nothing that the step depends on has changed since its latest call."""
        if (latest := self._latest) is None or latest.recording.device is not device:
            return False
        return latest.surroundings.are_unchanged() and latest.recording.is_current()

    def _try(self, device: Device) -> None:
        before, self._latest = self._latest, None
        recording, number = Recording(device, self._step), before.number + 1 if before else 1
        difference = before and _difference(before.recording.calls, recording.calls)
        obstacle = before.surroundings.obstacle() if before else None
        if difference and number >= _MOST_TRIALS:
            cause = f". The step {obstacle}" if obstacle else ""
            raise CaptureError(
                f"this step cannot be replayed: {difference}{cause}. Values that change belong in fields"
            )
        is_replayable = number > 1 and not difference and not obstacle
        self._latest = _Trial(
            number, recording, Surroundings(self._step, recording.reaches), is_replayable, obstacle
        )

    def _warn_once(self, obstacle: str | None) -> None:
        if obstacle and not self._has_warned:
            self._has_warned = True
            warn(f"this step {obstacle}, so it runs as a plain loop. Values that change belong in fields")


def capture(step: Callable[[], Any]) -> Callable[..., None]:
    """Gives `run`, such that `run(n)` does what `n` calls of `step` would, with no Python between launches.

    The first two or three are real calls. They must make the same calls of kernels, with the same arguments,
    and read nothing back.
    """
    if not callable(step):
        raise ArgumentError(f"`capture` takes a function with no arguments, not {step!r}")
    return Captured(step)
