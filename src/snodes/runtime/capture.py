"""Watches a step run, and once it has done the same twice, replays it."""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from snodes.errors import ArgumentError, CaptureError, KernelSyntaxError
from snodes.frontend.guards import MISSING, Check, Guard, all_hold, fingerprint
from snodes.frontend.reach import Reach
from snodes.ir.builder import building
from snodes.runtime.device import Device, Source
from snodes.runtime.program import Inputs, Program
from snodes.runtime.replay import Replay
from snodes.runtime.session import LOCK, session

_MOST_TRIALS = 3
"""The first run of a step may differ from the others, as when it is the first to use a tree."""


class _Noted(NamedTuple):
    program: Program
    inputs: Inputs
    source: Source | None


class _Recording:
    def __init__(self) -> None:
        self.calls: list[_Noted] = []

    def note(self, program: Program, inputs: Inputs, source: Source | None) -> None:
        self.calls.append(_Noted(program, tuple(inputs), source))

    def refuse(self, doing: str) -> None:
        after = f", after calling `{self.calls[-1].program.name}`" if self.calls else ""
        raise CaptureError(f"this step {doing}{after}, so it cannot be replayed; do that between runs")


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


def _guards_on(step: Callable[[], object]) -> list[Check]:
    """On the names that the step's own Python may read."""
    reach = Reach([step])
    readers: list[Callable[[], Any]] = [
        *reach.variables.values(),
        *(partial(getattr, x, name, MISSING) for x, name in reach.attributes),
    ]
    return [Guard(None, read, read()) for read in readers]


class Captured:
    def __init__(self, step: Callable[[], object]) -> None:
        self._step = step
        self._forget(None)

    def _forget(self, device: Device | None) -> None:
        self._device, self._trials = device, 0
        self._latest, self._guards = _Recording(), list[Check]()
        self._replay: Replay | None = None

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
            if self._device is not device or not self._is_current():
                self._forget(device)
            while times and self._replay is None:
                self._try(device)
                times -= 1
            if times and self._replay:
                self._run(device, self._replay, times)

    def _is_current(self) -> bool:
        """Whether the step would make the same calls now."""
        return all_hold(self._guards) and all(
            call.program.is_usable() and (call.source is None or call.source.is_current())
            for call in self._latest.calls
        )

    def _try(self, device: Device) -> None:
        before, trials, recording, began = self._latest, self._trials + 1, _Recording(), time.perf_counter()
        self._forget(device)
        device.recorder = recording
        try:
            self._step()
        finally:
            device.recorder = None
        difference = _difference(before.calls, recording.calls)
        if difference and trials == _MOST_TRIALS:
            raise CaptureError(
                f"this step cannot be replayed: {difference}. Values that change belong in fields"
            )
        self._latest, self._trials, self._guards = recording, trials, _guards_on(self._step)
        if trials > 1 and not difference:
            calls = [(call.program, call.inputs) for call in recording.calls]
            self._replay = Replay(device, calls, time.perf_counter() - began)

    def _run(self, device: Device, replay: Replay, times: int) -> None:
        device.memory.wait_for_borrowers()
        try:
            replay.run(times)
        finally:
            if device.memory.loans or any(call.source and call.source.borrows for call in self._latest.calls):
                device.queue.settle_if_needed()
                device.backend.wait()


def capture(step: Callable[[], Any]) -> Callable[..., None]:
    """Gives `run`, such that `run(n)` does what `n` calls of `step` would, with no Python between launches.

    The first two or three are real calls. They must make the same calls of kernels, with the same arguments,
    and read nothing back.
    """
    if not callable(step):
        raise ArgumentError(f"`capture` takes a function with no arguments, not {step!r}")
    return Captured(step)
