"""Keeps what the runtime needs to know of a compiled kernel, so that a later run skips the passes.

A *plan* is a list of launches without their tasks' bodies. It names each field, pool and argument by its
position in a `Digest`. Whoever asks for a body after all, as `source()` does, has the passes run then.
"""

from __future__ import annotations

import copyreg
import dataclasses
import io
import pickle
import sys
from collections.abc import Callable
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

from snodes.errors import SnodesError
from snodes.ir.nodes import LOOPS, Block, Op, Parameter, Task
from snodes.ir.types import DType
from snodes.layout.status import Message
from snodes.passes.launches import Launch, LaunchList
from snodes.runtime.digests import Digest, is_ours

Planner = Callable[[], LaunchList]
"""Runs the passes."""


class Plan(NamedTuple):
    launches: LaunchList
    used: list[Parameter]
    """The parameters that its tasks read."""
    groups: list[list[Op]]
    """For each task, the loops that are worth sharing out. Only their bounds may be looked at."""
    code: str
    """The key of its machine code."""
    applied: frozenset[str]
    """The optimisations that changed it."""


class _LateTask(Task):
    def __init__(self, facts: dict[str, Any], planner: Planner, number: int) -> None:
        vars(self).update(facts)
        self._planner, self._number = planner, number

    @cached_property
    def body(self) -> Block:  # type: ignore[override]
        return self._planner().launches[self._number].task.body


def _is_plain(thing: Any) -> bool:
    """Whether an entry may name this. Making one of these runs none of the library's code, nor any other."""
    if isinstance(thing, type):
        return is_ours(thing) and issubclass(thing, tuple | Op | Message | SnodesError)
    return type(thing) is DType


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, digest: Digest) -> None:
        super().__init__(file, protocol=5)
        self._positions = {id(x): n for n, x in enumerate(digest.objects) if not isinstance(x, tuple)}

    def persistent_id(self, thing: Any) -> int | None:
        return self._positions.get(id(thing))

    def reducer_override(self, thing: Any) -> Any:
        if type(thing) is Op:  # It keeps what bounds are worked out from.
            kept = {name: getattr(thing, name) for name in ("code", "type", "low", "high", "pure")}
            kept["attr"] = thing.attr if thing.code in ("param", "const") else None
            if thing.pure or thing.code in LOOPS:
                kept["args"] = thing.args
            return vars(copyreg)["__newobj__"], (Op,), (None, kept)
        if _is_plain(thing) or _is_plain(type(thing)):
            return NotImplemented
        raise pickle.PicklingError(f"a plan cannot hold {thing!r}")


class _Reader(pickle.Unpickler):
    def __init__(self, entry: bytes, digest: Digest) -> None:
        super().__init__(io.BytesIO(entry))
        self._objects = digest.objects

    def persistent_load(self, position: Any) -> Any:
        return self._objects[position]

    def find_class(self, module: str, name: str) -> Any:
        if not (module in sys.modules and _is_plain(found := vars(sys.modules[module]).get(name))):
            raise pickle.UnpicklingError(f"a plan cannot hold {module}.{name}")
        return found


def _facts(record: Any, *left_out: str) -> dict[str, Any]:
    return {x.name: getattr(record, x.name) for x in dataclasses.fields(record) if x.name not in left_out}


def write(plan: Plan, digest: Digest) -> bytes | None:
    """None if it refers to something that a later run could not find."""
    launches = [
        (_facts(x.task, "body"), dict(x.takes), bool(x.rehearsal), _facts(x, "task", "takes", "rehearsal"))
        for x in plan.launches.launches
    ]
    try:
        _Writer(file := io.BytesIO(), digest).dump((launches, _facts(plan.launches, "launches"), plan[1:]))
    except (pickle.PicklingError, RecursionError):
        return None
    return file.getvalue()


def read(entry: bytes, digest: Digest, planner: Planner) -> Plan | None:
    """None if the entry is not a plan."""

    def rehearse(number: int) -> Planner:
        return lambda: planner().launches[number].rehearsal()  # type: ignore[misc]

    try:
        rows, others, rest = _Reader(entry, digest).load()
        launches = [
            Launch(
                task=_LateTask(task, planner, number),
                takes=MappingProxyType(takes),
                rehearsal=rehearse(number) if has_rehearsal else None,
                **facts,
            )
            for number, (task, takes, has_rehearsal, facts) in enumerate(rows)
        ]
        return Plan(LaunchList(tuple(launches), **others), *rest)
    except Exception:  # Bytes that are no pickle can raise nearly anything.
        return None
