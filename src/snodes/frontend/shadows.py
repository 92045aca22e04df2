"""A loop variable with the name of an earlier local. As in Python, the name keeps the loop's last value."""

from __future__ import annotations

import ast
from typing import Any

from snodes.errors import KernelSyntaxError
from snodes.frontend.assignment import Outcomes, assign, declare, load, scalars_of
from snodes.frontend.liveness import bound
from snodes.frontend.references import Local
from snodes.frontend.source import Source, is_template


class Shadows:
    """`start` before a loop whose last turn is not known yet, `note` in each turn, and `finish` after it."""

    def __init__(self, source: Source, scopes: list[dict[str, Any]], loop: ast.For) -> None:
        self._source, self._scopes, self._loop = source, scopes, loop
        self._homes = {name: scope for scope in scopes for name in bound(loop.target) if name in scope}
        self.names = sorted(name for name in self._homes if name in source.read_later[loop].after_loop)
        """Those that anything reads after the loop. The others cost nothing."""
        self._outcomes: dict[str, Outcomes] = {}
        self._latest: dict[str, Any] = {}

    def start(self) -> None:
        for name in self.names:
            self._outcomes[name] = outcomes = Outcomes()
            if scalars_of(old := self._homes[name][name]):
                outcomes.offer(load(old))

    def note(self, turn: dict[str, Any]) -> None:
        self._latest = {name: turn[name] for name in self.names}
        for name, outcomes in self._outcomes.items():
            outcomes.offer(turn[name])

    def finish(self) -> None:
        for name, latest in self._latest.items():
            home, last = self._homes[name], self._outcomes[name].result() if self._outcomes else latest
            if self._can_hold(name, last):
                assign(home[name], last)
            elif home is self._scopes[-1] or name not in self._source.read_later[self._loop].after_block:
                is_variable = self._outcomes or any(isinstance(x, Local) for x in scalars_of(home[name]))
                self._scopes[-1][name] = declare(last) if is_variable else last
            else:
                raise self.refusal(
                    f"the earlier `{name}` is an index, an argument or shared by parallel turns", name
                )

    def _can_hold(self, name: str, new: Any) -> bool:
        home = self._homes[name]
        if home is self._scopes[0] and is_template(self._source.annotation(name)):
            return False  # It is the caller's variable.
        held = scalars_of(home[name])
        return 0 < len(held) == len(scalars_of(new)) and all(
            isinstance(x, Local) and not x.is_contended for x in held
        )

    def refusal(self, reason: str, name: str = "") -> KernelSyntaxError:
        return KernelSyntaxError(
            f"`{name or self.names[0]}` is read after this loop, where Python would give it the loop's last "
            f"value, but {reason}; give the loop's variable a name of its own"
        )
