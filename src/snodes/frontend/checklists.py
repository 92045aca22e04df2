"""Runs a kernel's checks before each of its calls, faster than a loop over them can.

Once they have run often enough, they are printed as one Python expression, with a clause for each:

    ((x := owner0.gravity) is same3 or accepts3(x)) and ((x := read4()) is same4() and x is not None or ...
"""

from __future__ import annotations

import keyword
from collections.abc import Callable
from functools import partial
from typing import Any

from snodes.frontend.guards import Check, all_hold
from snodes.frontend.holding import is_strong

RUNS_BEFORE_PRINTING = 32


def attribute_of(held: Callable[[], Any], name: str, *default: Any) -> Any:
    """A check that reads a `partial` of this needs no call."""
    return getattr(held(), name, *default)


class Checklist:
    def __init__(self, checks: list[Check]) -> None:
        self.checks, self._runs = checks, 0

    def hold(self) -> bool:
        """As `all_hold`."""
        self._runs += 1
        if self._runs == RUNS_BEFORE_PRINTING:
            vars(self)["hold"] = _printed(self.checks)
        return all_hold(self.checks)


def _printed(checks: list[Check]) -> Callable[[], bool]:
    names: dict[str, Any] = {}
    owners: dict[int, str] = {}

    def named(thing: Any) -> str:
        names[name := f"n{len(names)}"] = thing
        return name

    def reading(read: Any) -> str:
        if type(read) is not partial or read.func is not attribute_of:
            return f"{named(read)}()"
        held, name, *default = read.args
        owner = owners.get(id(held)) or f"(owner{len(owners)} := {named(held)}())"
        owners.setdefault(id(held), f"owner{len(owners)}")
        if default or not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name):
            return f"getattr({owner}, {', '.join(map(named, (name, *default)))})"
        return f"{owner}.{name}"

    clauses = ["True"]
    for check in checks:
        same = named(check.held()) if is_strong(check.held) else f"{named(check.held)}() and x is not None"
        clauses.append(f"((x := {reading(check.read)}) is {same} or {named(check.accepts)}(x))")
    exec(f"def hold():\n try: return {' and '.join(clauses)}\n except Exception: return False", names)
    return names.pop("hold")  # type: ignore[no-any-return]
